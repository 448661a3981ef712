"""Makes the table say what `events` holds, and has the repos that differed fetched again."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from streams.repos.audit import topic_copy
from streams.repos.handlers.repair import correct_account, refetch
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.tracking import reconsider
from streams.repos.model.repo import REPOS
from streams.repos.model.requests import Reason
from streams.repos.tables import records
from streams.repos.tables.indexes import TOTALS
from streams.runtime.api.role import OwnTopic
from streams.runtime.api.rows import SEP, KeySet, Row, Rows
from streams.runtime.api.scans import SLICE
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer
from streams.settings import Settings
from streams.views.problems import Problem, Problems

# A step compares about this many records. A window costs as much as `_WINDOW_COST` of them.
STEP_RECORDS = 20_000
_WINDOW_COST = 50
RECOUNT = Timer("recount")


class Refetching(Row):
    """The repos that differed and are not mended yet. `after` is how far they were last checked."""

    since: float
    repos: int = 0
    after: str = ""


_REFETCHING = Rows("refetching", Refetching)
_DIFFERED = KeySet("differed")


def events_topic(settings: Settings) -> OwnTopic:
    return OwnTopic(
        "events",
        written=lambda table: TOTALS.get(table, "events") > 0,
        summarize=topic_copy.summarize,
        mend=partial(_mend_slice, settings),
    )


def _mend_slice(settings: Settings, step: Step, topic: Table, cursor: str) -> str | None:
    """The cursor is a DID, and the path up to which its records have been compared."""
    did, _, after = (cursor or SEP + records.END).partition(SEP)
    room = STEP_RECORDS
    while room > 0 and not step.full:
        if after == records.END:
            following = topic_copy.next_did(step, topic, did)
            if following is None:
                return None
            did, after = following, ""
        window, held = topic_copy.side_by_side(step, topic, did, after)
        if step.owns("events", did):
            _mend_window(settings, step, topic, window, held)
        after = window.upto
        room -= _WINDOW_COST + len(held) + len(window.entries)
    return did + SEP + after


def _mend_window(
    settings: Settings, step: Step, topic: Table, window: records.Window, held: records.Entries
) -> None:
    did = window.did
    repo, said = REPOS.get(step, did), topic_copy.announced(topic, did)
    stale = held != window.entries or bool(repo and topic_copy.lacks_synced(topic, repo))
    if not stale and said == (repo.announced if repo else ""):
        return
    with unit_of_work.edit_repo(step, settings, did, repo) as txn:
        if txn.new:
            reconsider(txn)
        correct_account(txn, said)
        if stale:
            records.replace(step, window, held)
            refetch(txn, len(held) - len(window.entries), Reason.FAULT)
    if stale and not _DIFFERED.has(step, did):
        _DIFFERED.add(step, did)
        row = _REFETCHING.get(step) or Refetching(since=step.now)
        _REFETCHING.put(step, "", row.model_copy(update={"repos": row.repos + 1}))
        RECOUNT.set(step, "", step.now)


def on_recount(step: Step, _subject: str) -> None:
    """Strike off the repos that are mended, a slice each second."""
    row = _REFETCHING.get(step)
    if row is None:
        return
    before, left = row, row.repos
    dids = _DIFFERED.names(step, after=row.after, limit=SLICE)
    for did in dids:
        repo = REPOS.get(step, did)
        if not (repo and (repo.resync or repo.purging or repo.candidate)):
            _DIFFERED.delete(step, did)
            left -= 1
    row = Refetching(since=row.since, repos=left, after=dids[-1] if len(dids) == SLICE else "")
    if not row.repos:
        _REFETCHING.delete(step, "")
        return
    if row != before:
        _REFETCHING.put(step, "", row)
    RECOUNT.set(step, "", step.now + 1)


def problems(table: Table, _params: Mapping[str, Any]) -> Problems:
    row = _REFETCHING.get(table)
    if row is None:
        return Problems(items=[])
    problem = Problem(
        kind="lost-writes",
        subject="events",
        since=row.since,
        message="Kafka has lost writes, so the topic is wrong for some repos until they have been "
        "fetched again.",
        remedy="None is needed while the count falls. `standpipe repos --queue resync` "
        "shows which still wait.",
        count=row.repos,
    )
    return Problems(items=[problem])
