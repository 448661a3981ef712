"""Records and accounts. An account is named by its DID or its verified handle."""

from typing import NamedTuple

from streams.database.engines.session import SqlSession
from streams.database.queries.pages import select
from streams.messages import INVALID_HANDLE

MAX_PAGE_CHARACTERS = 4 << 20
_SMALL = MAX_PAGE_CHARACTERS // 100  # a record that is larger is read by itself
_JSON = "coalesce(verbatim, CAST(record AS TEXT))"


class ActiveAccount(NamedTuple):
    did: str
    handle: str


class StoredRecord(NamedTuple):
    uri: str
    cid: str
    json: str


def account(session: SqlSession, name: str) -> ActiveAccount | None:
    column, name = ("did", name) if name.startswith("did:") else ("handle", name.lower())
    if name == INVALID_HANDLE:
        return None
    # While a handle changes hands, two accounts may have it.
    found = session.rows(
        f"SELECT did, handle, active FROM accounts WHERE {column} = ? "
        "ORDER BY indexed_at DESC LIMIT 1",
        (name,),
    )
    return next((ActiveAccount(did, h or INVALID_HANDLE) for did, h, on in found if on), None)


def record(session: SqlSession, name: str, collection: str, rkey: str) -> StoredRecord | None:
    """None also for a record that cannot be decoded."""
    owner = account(session, name)
    return _record(session, f"at://{owner.did}/{collection}/{rkey}") if owner else None


def records(
    session: SqlSession, name: str, collection: str, *, after: str, ascending: bool, limit: int
) -> list[StoredRecord] | None:
    """In the order of their keys, up to about `MAX_PAGE_CHARACTERS`. None for no such account."""
    if not (owner := account(session, name)):
        return None
    prefix = f"at://{owner.did}/{collection}/"
    low, high = prefix, prefix + "\x7f"
    if after:
        low, high = (prefix + after, high) if ascending else (low, prefix + after)
    order = "ORDER BY uri" if ascending else "ORDER BY uri DESC"
    found = select(
        session,
        f"uri, cid, CASE WHEN length(json) <= {_SMALL} THEN json END",
        f"FROM (SELECT uri, cid, {_JSON} AS json FROM records "
        f"WHERE uri > ? AND uri < ? AND record IS NOT NULL {order} LIMIT ?) page {order} LIMIT ?",
        (low, high, limit, limit),
    )
    page: list[StoredRecord] = []
    size = 0
    for uri, cid, json in found:
        if each := StoredRecord(uri, cid, json) if json else _record(session, uri):
            page.append(each)
            size += len(each.json)
        if size > MAX_PAGE_CHARACTERS:
            break
    return page


def _record(session: SqlSession, uri: str) -> StoredRecord | None:
    found = session.rows(
        f"SELECT uri, cid, {_JSON} FROM records WHERE uri = ? AND record IS NOT NULL", (uri,)
    )
    return StoredRecord(*found[0]) if found else None
