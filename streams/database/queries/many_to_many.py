"""What else the records that link to a subject link to, at another path.

The writer keeps such pairs, and their counts. What it leaves out is joined here, at a cost that
grows with the links concerned: those of wide records, and pairs within one path. So are the links
of given DIDs, by which pairs have no index. Pages go by the other subject's id.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from streams.database.engines.session import SqlSession
from streams.database.links import normal_target
from streams.database.queries.backlinks import LinksTo, of_dids, totals
from streams.database.queries.pages import marks, select

PairPlace = tuple[int, str, int]  # the other subject's id, the DID, and the record's id

_SUBJECT = "(SELECT target FROM standpipe_targets WHERE id = other_id)"
_PAIR = f"other_id, did, record_id, (SELECT rkey FROM records WHERE id = record_id), {_SUBJECT}"
_PAIR_ORDER = "ORDER BY other_id, did, record_id LIMIT ?"


class PairFilter(NamedTuple):
    links: LinksTo
    other_path: str
    dids: Collection[str] = ()  # only records of these
    other_subjects: Collection[str] = ()  # only these


class LinkPair(NamedTuple):
    place: PairPlace
    did: str
    rkey: str
    other_subject: str


class PairCount(NamedTuple):
    other_id: int
    other_subject: str
    links: int
    dids: int


class _Plan(NamedTuple):
    target: int
    others: list[int]  # empty for all
    kept: bool  # whether the writer's pairs are part of the answer
    joined: str  # a subquery for the rest
    joined_parameters: Sequence[object]


def pairs(
    session: SqlSession, wanted: PairFilter, *, after: PairPlace | None, limit: int
) -> list[LinkPair]:
    if not (plan := _plan(session, wanted)):
        return []
    after = after or (-1, "", -1)
    beyond = "(other_id, did, record_id) > (?, ?, ?)"
    rest = f"FROM {plan.joined} WHERE {beyond} {_PAIR_ORDER}"
    found = [*select(session, _PAIR, rest, (*plan.joined_parameters, *after, limit))]

    def add_kept(where: str, parameters: Sequence[object]) -> None:
        rest = f"FROM standpipe_pairs WHERE target_id = ? AND path = ? AND {where} {_PAIR_ORDER}"
        own = plan.target, wanted.other_path
        found.extend(select(session, _PAIR, rest, (*own, *parameters, limit)))

    if plan.kept and not plan.others:
        add_kept(beyond, after)
    elif plan.kept:  # no index is searched by a list and a row at once
        if after[0] in plan.others:
            add_kept("other_id = ? AND (did, record_id) > (?, ?)", after)
        if later := [other for other in plan.others if other > after[0]]:
            add_kept(f"other_id IN ({marks(later)})", later)
    return sorted(LinkPair((o, did, r), did, *more) for o, did, r, *more in found)[:limit]


def counts(
    session: SqlSession, wanted: PairFilter, *, after: int | None, limit: int
) -> list[PairCount]:
    if not (plan := _plan(session, wanted)):
        return []
    after = -1 if after is None else after
    own = (plan.target, wanted.other_path) if plan.kept else ()
    # A DID that has both kinds of record must count once.
    uncounted = (
        "CASE WHEN (SELECT 1 FROM standpipe_pairs p WHERE p.target_id = ? AND p.path = ? "
        "AND p.other_id = joined.other_id AND p.did = joined.did LIMIT 1) IS NULL THEN did END"
    )
    found: list[Sequence[Any]] = []
    found += select(
        session,
        f"other_id, {_SUBJECT}, count(*), count(DISTINCT {uncounted if plan.kept else 'did'})",
        f"FROM {plan.joined} WHERE other_id > ? GROUP BY other_id ORDER BY other_id LIMIT ?",
        (*own, *plan.joined_parameters, after, limit),
    )
    later = [other for other in plan.others if other > after]
    if plan.kept and (later or not plan.others):
        where = f"other_id IN ({marks(later)})" if later else "other_id > ?"
        found += select(
            session,
            f"other_id, {_SUBJECT}, total, dids",
            "FROM standpipe_pair_counts "
            f"WHERE target_id = ? AND path = ? AND {where} AND total > 0 ORDER BY other_id LIMIT ?",
            (*own, *(later or [after]), limit),
        )
    sums: dict[int, PairCount] = {}
    for other, subject, links, dids in found:
        before = sums.get(other, PairCount(other, subject, 0, 0))
        sums[other] = PairCount(other, subject, before.links + links, before.dids + dids)
    return sorted(sums.values())[:limit]


def _plan(session: SqlSession, wanted: PairFilter) -> _Plan | None:
    """None if nothing can match."""
    target, total, _ = totals(session, wanted.links)
    if target is None or not total:
        return None
    others = _other_ids(session, wanted)
    if wanted.other_subjects and not others:
        return None
    kept = not wanted.dids and wanted.other_path != wanted.links.path
    if wanted.dids:
        links = of_dids(wanted.dids)
    else:
        # The LIMIT keeps each engine from choosing its index by the conditions around it.
        which = "wide = TRUE" if kept else "active = TRUE"
        links = (
            "(SELECT record_id, did, active FROM standpipe_links "
            f"WHERE target_id = ? AND {which} LIMIT {2**62})"
        )
    # Subqueries, and a `+ 0`, leave only one way to join: from the subject's links outward.
    joined = (
        f"(SELECT o.target_id + 0 AS other_id, l.did, l.record_id FROM {links} l "
        "CROSS JOIN standpipe_links o WHERE o.record_id = l.record_id AND l.active "
        "AND (SELECT path FROM standpipe_targets WHERE id = o.target_id) = ?"
        + (f" AND o.target_id + 0 IN ({marks(others)})" if others else "")
        + ") joined"
    )
    return _Plan(target, others, kept, joined, (target, *wanted.dids, wanted.other_path, *others))


def _other_ids(session: SqlSession, wanted: PairFilter) -> list[int]:
    if not (subjects := set(map(normal_target, wanted.other_subjects))):
        return []
    found = select(
        session,
        "id",
        "FROM standpipe_targets "
        f"WHERE target IN ({marks(subjects)}) AND collection = ? AND path = ? LIMIT ?",
        (*subjects, wanted.links.collection, wanted.other_path, len(subjects)),
    )
    return [number for (number,) in found]
