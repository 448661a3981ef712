"""Writing changes to `records` and `accounts`, inside the caller's transaction.

The caller holds the offsets of the partitions concerned, so nobody else writes these DIDs' rows.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from streams.database.engines.session import SqlRow, SqlSession
from streams.database.writer import link_tables
from streams.database.writer.changes import Changes, NewAccount, NewRecord
from streams.database.writer.link_tables import RecordLinks

_RECORD = {
    "id": "bigint",
    "uri": "text",
    "did": "text",
    "collection": "text",
    "rkey": "text",
    "cid": "text",
    "rev": "text",
    "record": "jsonb",
    "verbatim": "text",
    "invalid": "text",
    "indexed_at": "timestamptz",
    "generation": "integer",
}
_UPDATE_RECORD = (
    "UPDATE records SET "
    + ", ".join(f"{name} = batch.{name}" for name in list(_RECORD)[5:])
    + " FROM batch WHERE records.id = batch.id"
)
_ACCOUNT = {
    "did": "text",
    "handle": "text",
    "status": "text",
    "active": "boolean",
    "indexed_at": "timestamptz",
    "generation": "integer",
}
_UPSERT_ACCOUNT = (
    f"INSERT INTO accounts ({', '.join(_ACCOUNT)}) SELECT * FROM batch WHERE TRUE "
    "ON CONFLICT (did) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in list(_ACCOUNT)[1:])
)
_PAGE = 5000
_ESCAPE = re.compile(r"\\(?:(u0000)|.)")


def apply(
    session: SqlSession, changes: Changes, generation: int = 1, *, refilling: bool = False
) -> None:
    """While `refilling`, old events pass again, so none of them shows an account that is hidden."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    written = {uri: record for uri, record in changes.records.items() if record}
    dids = {record.did for record in written.values()}
    active = _write_accounts(session, changes.accounts, dids, (now, generation), refilling)

    uris = list(changes.records)
    found = session.lookup(
        "batch.n, r.id",
        "batch CROSS JOIN records r WHERE r.uri = batch.uri",
        {"n": "integer", "uri": "text"},
        list(enumerate(uris)),
    )
    ids = {uris[n]: number for n, number in found}
    old_links: list[RecordLinks] = []
    for part in link_tables.stored(session, ids.values()):  # nearly always one, or none
        link_tables.replace(session, old_links, [])
        old_links = part
    _delete(session, [number for uri, number in ids.items() if uri not in written])
    updated = {uri: record for uri, record in written.items() if uri in ids}
    created = {uri: record for uri, record in written.items() if uri not in ids}
    ids.update(zip(created, session.new_ids("records", len(created)), strict=True))
    session.bulk(_UPDATE_RECORD, _RECORD, _rows(session, updated, ids, now, generation))
    session.insert("records", _RECORD, _rows(session, created, ids, now, generation))

    new_links = [
        RecordLinks(ids[uri], r.did, r.collection, r.created, active[r.did], r.links)
        for uri, r in written.items()
        if r.links
    ]
    link_tables.replace(session, old_links, new_links)


def remove_records(session: SqlSession, ids: Sequence[int]) -> None:
    for old in link_tables.stored(session, ids):
        link_tables.replace(session, old, [])
    _delete(session, ids)


def show_links(session: SqlSession, did: str, active: bool) -> None:
    """Have an account's links count, or no longer."""
    after = f"at://{did}/"
    while page := session.rows(
        f"SELECT id, uri FROM records WHERE uri > ? AND uri < ? ORDER BY uri LIMIT {_PAGE}",
        (after, f"at://{did}0"),
    ):
        for old in link_tables.stored(session, (number for number, _ in page)):
            link_tables.replace(session, old, [each._replace(active=active) for each in old])
        after = page[-1][1]


def _write_accounts(
    session: SqlSession,
    announced: Mapping[str, NewAccount],
    authors: set[str],
    stamp: tuple[str, int],
    refilling: bool,
) -> dict[str, bool]:
    """Give every author a row, and return whether each is active."""
    found = session.lookup(
        "a.did, a.active",
        "batch CROSS JOIN accounts a WHERE a.did = batch.did",
        {"did": "text"},
        [(did,) for did in authors | announced.keys()],
    )
    active = {did: bool(flag) for did, flag in found}
    rows: list[SqlRow] = []
    for did, account in announced.items():
        before = active.get(did)
        active[did] = account.is_active and not (refilling and before is False)
        rows.append((did, account.handle, account.status, active[did], *stamp))
        if before not in (None, active[did]):
            show_links(session, did, active[did])
    for did in authors - active.keys():
        active[did] = True
        rows.append((did, None, "active", True, *stamp))
    session.bulk(_UPSERT_ACCOUNT, _ACCOUNT, rows)
    return active


def _delete(session: SqlSession, ids: Iterable[int]) -> None:
    sql = "DELETE FROM records WHERE id IN (SELECT id FROM batch)"
    session.bulk(sql, {"id": "bigint"}, [(number,) for number in ids])


def _rows(
    session: SqlSession,
    records: Mapping[str, NewRecord],
    ids: Mapping[str, int],
    now: str,
    generation: int,
) -> list[SqlRow]:
    rows: list[SqlRow] = []
    is_jsonb = session.dialect == "postgres"
    for uri, r in records.items():
        text, verbatim = r.json, None
        # jsonb refuses NUL, and spells numbers in its own way.
        if is_jsonb and text and (r.has_odd_number or "\\u0000" in text):
            text, verbatim = _ESCAPE.sub(lambda m: "\\ufffd" if m[1] else m[0], text), text
        name = (ids[uri], uri, r.did, r.collection, r.rkey)
        rows.append((*name, r.cid, r.rev, text, verbatim, r.invalid, now, generation))
    return rows
