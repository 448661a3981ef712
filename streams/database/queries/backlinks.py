"""Who links to a subject. A page costs the same however many do, and however deep it is."""

from collections.abc import Collection
from typing import NamedTuple

from streams.database.engines.session import SqlSession
from streams.database.links import normal_target
from streams.database.queries.pages import marks, select


class LinksTo(NamedTuple):
    """The links to one subject, from one path of one collection's records."""

    subject: str
    collection: str
    path: str


class LinkTotals(NamedTuple):
    id: int | None  # in `standpipe_targets`, which has no row where there are no links
    links: int
    dids: int


class Backlink(NamedTuple):
    place: tuple[int, int]  # when the record was created, and its id
    did: str
    rkey: str


def totals(session: SqlSession, links: LinksTo) -> LinkTotals:
    found = session.rows(
        "SELECT id, total, dids FROM standpipe_targets "
        "WHERE target = ? AND collection = ? AND path = ?",
        (normal_target(links.subject), links.collection, links.path),
    )
    return LinkTotals(*found[0]) if found else LinkTotals(None, 0, 0)


def of_dids(dids: Collection[str]) -> str:
    """A subquery for some DIDs' links, which takes the target's id and then the DIDs.

    Its order and LIMIT keep it on the index by DID, whatever order the query around it has.
    """
    return (
        "(SELECT created, record_id, did, TRUE AS active FROM standpipe_links "
        f"WHERE target_id = ? AND active = TRUE AND did IN ({marks(dids)}) "
        f"ORDER BY did, created LIMIT {2**62})"
    )


def backlinks(
    session: SqlSession,
    links: LinksTo,
    *,
    dids: Collection[str],
    after: tuple[int, int] | None,
    oldest_first: bool,
    limit: int,
) -> tuple[int, list[Backlink]]:
    """How many there are, and a page. With `dids`, it costs as much as they have links."""
    target, total, _ = totals(session, links)
    if not total:
        return 0, []
    if dids:
        among = f"{of_dids(dids)} theirs WHERE TRUE"
        [(total,)] = session.rows(f"SELECT count(*) FROM {among}", (target, *dids))
    else:
        among = "standpipe_links WHERE target_id = ? AND active = TRUE"
    beyond, way = (">", "ASC") if oldest_first else ("<", "DESC")
    if after:
        among += f" AND (created, record_id) {beyond} (?, ?)"
    found = select(
        session,
        "created, record_id, did, (SELECT rkey FROM records WHERE id = record_id)",
        f"FROM {among} ORDER BY created {way}, record_id {way} LIMIT ?",
        (target, *dids, *(after or ()), limit),
    )
    return total, [Backlink((created, number), did, rkey) for created, number, did, rkey in found]


def linking_dids(
    session: SqlSession, links: LinksTo, *, after: str, limit: int
) -> tuple[int, list[str]]:
    """How many there are, and a page in their order. It leaps over each one's further links."""
    target, _, total = totals(session, links)
    if not total:
        return 0, []
    following = (
        "(SELECT l.did FROM standpipe_links l "
        "WHERE l.target_id = ? AND l.active = TRUE AND l.did > {} ORDER BY l.did LIMIT 1)"
    )
    found = select(
        session,
        "did",
        f"FROM (WITH RECURSIVE leaps(did) AS (SELECT {following.format('?')} UNION ALL "
        f"SELECT {following.format('leaps.did')} FROM leaps WHERE leaps.did IS NOT NULL) "
        "SELECT did FROM leaps WHERE did IS NOT NULL LIMIT ?) page LIMIT ?",
        (target, after, target, limit, limit),
    )
    return total, [did for (did,) in found]
