"""Saves a repo's row together with the lists and totals that are derived from it."""

from msgspec import Struct
from pydantic import Field

from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.requests import Reason
from streams.repos.tables import troubles
from streams.repos.tables.collections import set_listed
from streams.runtime.api.rows import SEP, Counters, KeySet, Keyspace, Row, Rows, stamp
from streams.runtime.api.step import Step
from streams.views.repos import State, Transition

# Each name is a list's name, then what orders the list (if not the DID), then the DID.
LISTS = KeySet("list")
# The length of each state's list and each queue, and the sums "records", "held" and "events".
TOTALS = Counters("total")
# By host: new repos that are being worked on. Listings pause on these.
PENDING = Counters("pending")
# By "GROUP DID", for each tracked repo: when its group's listing last named it.
LAST_LISTED = Keyspace("mark")
UNLISTED = "-"  # the group of repos that no listing vouches for

HISTORY_LENGTH = 12


class History(Row):
    transitions: list[Transition] = Field(default_factory=list)


HISTORIES = Rows("history", History)


class IndexKeys(Struct, frozen=True, gc=False):
    """Where a repo appears. Empty or zero means that it does not."""

    state: State | None = None
    group: str = ""
    handle: str = ""
    pending_on: str = ""
    waiting_for: str = ""
    resync_since: float = 0
    retry_since: float = 0
    held_since: float = 0


class IndexEntry(Struct, frozen=True, gc=False):
    """What a row adds to the indexes."""

    keys: IndexKeys = IndexKeys()
    records: int = 0
    held: int = 0
    troubled: bool = False


def entry_of(repo: Repo) -> IndexEntry:
    tracked, resync, retry = repo.tracked, repo.resync, repo.retry
    new = repo.candidate or (resync is not None and resync.reason is Reason.FIRST)
    keys = IndexKeys(
        repo.shown_state,
        group_of(repo) if tracked else "",
        repo.handle if tracked else "",
        (repo.host or repo.lister) if new and retry is None else "",
        repo.job_retry.host if repo.job_retry else "",
        resync.since if resync and not new else 0,
        retry.since if retry else 0,
        repo.held_since,
    )
    return IndexEntry(keys, repo.records, repo.held, retry is not None or repo.damage != "")


def group_of(repo: Repo) -> str:
    """Whose listing a sweep relies on for this repo. One added by hand relies on none."""
    return UNLISTED if repo.pinned or not repo.lister else repo.lister


def note_listed(step: Step, repo: Repo, at: float) -> None:
    step.put(LAST_LISTED.key(group_of(repo) + SEP + repo.did), b"\1" + stamp(at).encode())


def save(step: Step, repo: Repo, before: IndexEntry, why: str) -> None:
    set_listed(step, repo, listed=repo.status is HostingStatus.ACTIVE and repo.tracked)
    REPOS.put(step, repo.did, repo)
    now = entry_of(repo)
    if now.records != before.records:
        TOTALS.add(step, "records", now.records - before.records)
    if now.held != before.held:
        TOTALS.add(step, "held", now.held - before.held)
    if now.troubled or before.troubled:
        troubles.file(step, repo)
    if now.keys != before.keys:
        _move(step, repo, before.keys, now.keys, why)


def _move(step: Step, repo: Repo, old: IndexKeys, new: IndexKeys, why: str) -> None:
    left, joined = _lists(old), _lists(new)
    for name, order in left - joined:
        LISTS.delete(step, SEP.join((name, *order, repo.did)))
        TOTALS.add(step, f"list {name}", -1)
    for name, order in joined - left:
        LISTS.add(step, SEP.join((name, *order, repo.did)))
        TOTALS.add(step, f"list {name}", 1)
    if old.pending_on != new.pending_on:
        for host, amount in ((old.pending_on, -1), (new.pending_on, 1)):
            if host:
                PENDING.add(step, host, amount)
    if old.group != new.group:
        if old.group:
            LAST_LISTED.delete(step, old.group + SEP + repo.did)
        if new.group:
            note_listed(step, repo, step.now)
    if new.state is not None and old.state is not new.state:
        history = HISTORIES.get(step, repo.did) or History()
        history.transitions.append(Transition(at=step.now, state=new.state, why=why))
        del history.transitions[:-HISTORY_LENGTH]
        HISTORIES.put(step, repo.did, history)


def _lists(keys: IndexKeys) -> set[tuple[str, tuple[str, ...]]]:
    """The lists that a repo is in, each with what orders it there."""
    lists: set[tuple[str, tuple[str, ...]]] = set()
    if keys.state:
        lists.add((keys.state.value, ()))
    if keys.group:
        lists.add(("tracked", ()))
    for name, text in (("handle", keys.handle), ("waiting", keys.waiting_for)):
        if text:
            lists.add((name, (text,)))
    for name, since in (
        ("resync", keys.resync_since),
        ("retry", keys.retry_since),
        ("held", keys.held_since),
    ):
        if since:
            lists.add((name, (stamp(since),)))
    return lists
