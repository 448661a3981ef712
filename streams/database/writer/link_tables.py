"""Writing links, their pairs, and the counts of both.

Writers of different partitions meet only here. Each first changes the rows of its targets, in one
order, and holds them until it commits; all else that it touches belongs to those targets.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import permutations
from operator import itemgetter
from typing import NamedTuple

from streams.database.engines.session import SqlRow, SqlSession
from streams.database.links import FoundLinks
from streams.database.schema import MAX_PAIRED_LINKS, MAX_PAIRED_PATH

_TargetKey = tuple[str, str, str]  # target, collection and path

_PART_BYTES = 16 << 20
_TARGET_KEY = {"target": "text", "collection": "text", "path": "text"}
_COUNTS = {"total": "bigint", "dids": "bigint"}
_TARGET = _TARGET_KEY | _COUNTS | {"stored": "bigint"}
_ADD_COUNTS = "DO UPDATE SET total = t.total + excluded.total, dids = t.dids + excluded.dids"
_LINK_KEY = {"record_id": "bigint", "target_id": "bigint"}
_LINK = _LINK_KEY | {"created": "bigint", "active": "boolean", "wide": "boolean", "did": "text"}
_PAIR_KEY = {"target_id": "bigint", "path": "text", "other_id": "bigint"}
_PAIR = _PAIR_KEY | {"did": "text", "record_id": "bigint"}


class RecordLinks(NamedTuple):
    record_id: int
    did: str
    collection: str
    created: int
    active: bool
    links: FoundLinks


class _TargetRow(NamedTuple):
    id: int
    stored: int


def stored(session: SqlSession, record_ids: Iterable[int]) -> Iterator[list[RecordLinks]]:
    """The links that the tables hold of these records, in parts that fit in memory."""
    part, size = [], 0
    for number, of_record in session.lookup(
        "id, size",
        "(SELECT batch.id, (SELECT sum(length(t.target) + length(t.path) + 200) "
        "FROM standpipe_links l CROSS JOIN standpipe_targets t "
        "WHERE l.record_id = batch.id AND t.id = l.target_id) AS size FROM batch) sizes",
        {"id": "bigint"},
        [(number,) for number in record_ids],
    ):
        if of_record:
            part.append(number)
            size += of_record
        if size > _PART_BYTES:
            yield _stored(session, part)
            part, size = [], 0
    if part:
        yield _stored(session, part)


def _stored(session: SqlSession, record_ids: list[int]) -> list[RecordLinks]:
    found: dict[int, RecordLinks] = {}
    for number, did, collection, created, active, path, target in session.lookup(
        "l.record_id, l.did, t.collection, l.created, l.active, t.path, t.target",
        "batch CROSS JOIN standpipe_links l CROSS JOIN standpipe_targets t "
        "WHERE l.record_id = batch.id AND t.id = l.target_id",
        {"id": "bigint"},
        [(number,) for number in record_ids],
    ):
        if number not in found:
            found[number] = RecordLinks(number, did, collection, created, bool(active), {})
        found[number].links[path, target] = None
    return list(found.values())


def replace(session: SqlSession, old: list[RecordLinks], new: list[RecordLinks]) -> None:
    """Remove `old`, which is as `stored` gave it, and add `new`."""
    if before := {each.record_id: each for each in old}:
        same = {each.record_id for each in new if before.get(each.record_id) == each}
        old, new = ([each for each in side if each.record_id not in same] for side in (old, new))
    if not (old or new):
        return
    # 1. Count as if no author of these links had another to the same target.
    deltas: dict[_TargetKey, list[int]] = {}
    left, came = _count(old, -1, deltas), _count(new, 1, deltas)
    targets = _add_to_targets(session, deltas)
    old_links, old_pairs = _rows(old, targets)
    new_links, new_pairs = _rows(new, targets)

    # 2. Remove the old links, and see who has.
    _delete(session, "standpipe_links", _LINK_KEY, [row[:2] for row in old_links])
    added = Counter(row[1] for row in new_links)
    authors = [
        (target.id, did, sign)
        for sign, group in ((1, left - came), (-1, came - left))
        for key, did in group
        if (target := targets[key]).stored > added[target.id]
    ]
    _correct_dids(session, authors)

    # 3. Add the new, and forget a target that nothing links to.
    session.insert("standpipe_links", _LINK, sorted(new_links, key=itemgetter(1)))
    _replace_pairs(session, old_pairs, new_pairs)
    unused = [(each.id,) for each in targets.values() if not each.stored]
    _delete(session, "standpipe_targets", {"id": "bigint"}, unused)


def _count(
    records: list[RecordLinks], sign: int, deltas: dict[_TargetKey, list[int]]
) -> set[tuple[_TargetKey, str]]:
    """Add to each target's `total`, `dids` and `stored`, and return who links to which."""
    authors = set()
    for _, did, collection, _, active, links in records:
        for path, target in links:
            key = target, collection, path
            if (delta := deltas.get(key)) is None:
                delta = deltas[key] = [0, 0, 0]
            delta[2] += sign
            if active:
                delta[0] += sign
                if (author := (key, did)) not in authors:
                    authors.add(author)
                    delta[1] += sign
    return authors


def _add_to_targets(
    session: SqlSession, deltas: Mapping[_TargetKey, list[int]]
) -> dict[_TargetKey, _TargetRow]:
    upsert = (
        "INSERT INTO standpipe_targets AS t ({}) SELECT * FROM batch WHERE TRUE ON CONFLICT ({}) "
        f"{_ADD_COUNTS}, stored = t.stored + excluded.stored"
    )
    keys = sorted(deltas, key="\0".join)
    if session.dialect == "sqlite":
        sql = upsert.format(", ".join(_TARGET), ", ".join(_TARGET_KEY))
        session.bulk(sql, _TARGET, [(*key, *deltas[key]) for key in keys])
        found = session.lookup(
            "batch.n, t.id, t.stored",
            f"batch CROSS JOIN standpipe_targets t WHERE {_same('t', _TARGET_KEY)}",
            {"n": "integer"} | _TARGET_KEY,
            [(n, *key) for n, key in enumerate(keys)],
        )
        return {keys[n]: _TargetRow(number, count) for n, number, count in found}
    named = {blake2b("\0".join(key).encode(), digest_size=16).hexdigest(): key for key in keys}
    columns = _TARGET | {"digest": "uuid"}
    found = session.lookup(
        "replace(digest::text, '-', ''), id, stored",
        upsert.format(", ".join(columns), "digest") + " RETURNING digest, id, stored",
        columns,
        [(*key, *deltas[key], digest) for digest, key in named.items()],
    )
    return {named[digest]: _TargetRow(number, count) for digest, number, count in found}


def _rows(
    records: list[RecordLinks], targets: Mapping[_TargetKey, _TargetRow]
) -> tuple[list[SqlRow], list[SqlRow]]:
    """The rows of `standpipe_links` and of `standpipe_pairs`."""
    link_rows: list[SqlRow] = []
    pair_rows: list[SqlRow] = []
    for number, did, collection, created, active, links in records:
        ends = [(targets[target, collection, path].id, path) for path, target in links]
        wide = False
        if len(ends) > 1:
            wide = len(ends) > MAX_PAIRED_LINKS or max(len(p) for _, p in ends) > MAX_PAIRED_PATH
            if active and not wide:
                pair_rows += [
                    (one, other_path, other, did, number)
                    for (one, path), (other, other_path) in permutations(ends, 2)
                    if path != other_path
                ]
        for target_id, _ in ends:
            link_rows.append((number, target_id, created, active, wide, did))
    return link_rows, pair_rows


def _correct_dids(session: SqlSession, authors: list[tuple[int, str, int]]) -> None:
    """Each is a target, a DID, and what to add to the count if the DID still has a link there."""
    corrections: Counter[int] = Counter()
    for target_id, sign in session.lookup(
        "batch.target_id, batch.sign",
        "batch WHERE (SELECT 1 FROM standpipe_links l WHERE l.target_id = batch.target_id "
        "AND l.did = batch.did AND l.active = TRUE ORDER BY l.target_id, l.did LIMIT 1) = 1",
        {"target_id": "bigint", "did": "text", "sign": "integer"},
        authors,
    ):
        corrections[target_id] += sign
    session.bulk(
        "UPDATE standpipe_targets AS t SET dids = t.dids + batch.n FROM batch "
        "WHERE t.id = batch.id",
        {"id": "bigint", "n": "bigint"},
        list(corrections.items()),
    )


def _replace_pairs(session: SqlSession, old: list[SqlRow], new: list[SqlRow]) -> None:
    _delete(session, "standpipe_pairs", _PAIR, old)
    totals = Counter(row[:3] for row in new)
    totals.subtract(row[:3] for row in old)
    left, came = {row[:4] for row in old}, {row[:4] for row in new}
    author = _PAIR_KEY | {"did": "text"}
    authors = list(left ^ came)
    others = session.lookup(
        "batch.n",
        f"batch WHERE (SELECT 1 FROM standpipe_pairs p WHERE {_same('p', author)} LIMIT 1) = 1",
        {"n": "integer"} | author,
        [(n, *each) for n, each in enumerate(authors)],
    )
    dids: Counter[SqlRow] = Counter()
    for each in set(authors).difference(authors[n] for (n,) in others):
        dids[each[:3]] += 1 if each in came else -1
    session.insert("standpipe_pairs", _PAIR, new)
    session.bulk(
        "INSERT INTO standpipe_pair_counts AS t SELECT * FROM batch WHERE TRUE "
        f"ON CONFLICT ({', '.join(_PAIR_KEY)}) {_ADD_COUNTS}",
        _PAIR_KEY | _COUNTS,
        [(*key, total, dids[key]) for key, total in totals.items()],
    )
    fewer = [key for key, total in totals.items() if total < 0]
    _delete(session, "standpipe_pair_counts", _PAIR_KEY, fewer, "AND total = 0")


def _delete(
    session: SqlSession, table: str, key: Mapping[str, str], rows: Sequence[SqlRow], also: str = ""
) -> None:
    sql = f"DELETE FROM {table} WHERE ({', '.join(key)}) IN (SELECT * FROM batch) {also}"
    session.bulk(sql, key, rows)


def _same(alias: str, columns: Iterable[str]) -> str:
    return " AND ".join(f"{alias}.{name} = batch.{name}" for name in columns)
