"""Saves a repo's row together with the lists and totals that are derived from it."""

from heapq import merge
from itertools import islice

from msgspec import Struct

from streams.messages import INVALID_HANDLE
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.requests import Reason
from streams.repos.model.states import HISTORY_LENGTH, Entered
from streams.repos.tables import arrivals, troubles
from streams.repos.tables.collections import set_listed
from streams.runtime.api.rows import SEP, Counters, KeySet, Keyspace, Rows, StructRow, stamp
from streams.runtime.api.step import Step, Table
from streams.views.repos import State

# Each name is a list's name, then what orders the list (if not the DID), then the DID.
LISTS = KeySet("list")
# The length of each state's list and each queue, and the sums "records", "held" and "events".
TOTALS = Counters("total")
# By host: new repos that are being worked on. Listings pause on these.
PENDING = Counters("pending")
# By "GROUP DID", for each tracked repo: when its group's listing last named it.
LAST_LISTED = Keyspace("mark")
UNLISTED = "-"  # the group of repos that no listing vouches for

# A repo in one of these states is not in its list for as long as it is among the arrivals.
_ON_THE_WAY = frozenset({State.DISCOVERED, State.PENDING, State.SYNCING})


class History(StructRow):
    transitions: tuple[Entered, ...] = ()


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
        repo.handle if tracked and repo.handle != INVALID_HANDLE else "",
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


def history_of(table: Table, repo: Repo) -> tuple[Entered, ...]:
    stored = HISTORIES.get(table, repo.did) or History()
    return (stored.transitions + repo.entered)[-HISTORY_LENGTH:]


def names_in(table: Table, name: str, after: str, limit: int) -> list[str]:
    """A page of a list: for each repo, what orders it there and its DID."""
    under = name + SEP
    stored = [each[len(under) :] for each in LISTS.names(table, under, under + after, limit=limit)]
    if name not in _ON_THE_WAY or not TOTALS.get(table, f"list {name}"):
        return stored
    later = sorted({did for did in arrivals.dids(table) if did > after}.difference(stored))
    repos = (REPOS.get(table, did) for did in later)
    new = (repo.did for repo in repos if repo and repo.shown_state == name)
    return list(islice(merge(stored, new), limit))


def is_arriving(table: Table, repo: Repo, before: IndexEntry) -> bool:
    """Whether a repo is new, or has been on its way ever since and its batch has yet to end."""
    if repo.state not in _ON_THE_WAY or repo.shown_state is State.FAILED:
        return False
    return before.keys.state is None or _is_left_out(table, before.keys.state, repo.did)


def add_to_its_list(step: Step, repo: Repo) -> None:
    """Its batch of arrivals has ended."""
    if _is_left_out(step, repo.shown_state, repo.did):
        LISTS.add(step, repo.shown_state + SEP + repo.did)


def _is_left_out(table: Table, name: str, did: str) -> bool:
    return name in _ON_THE_WAY and not LISTS.has(table, name + SEP + did)


def save(step: Step, repo: Repo, before: IndexEntry, why: str, *, arriving: bool) -> None:
    set_listed(step, repo, listed=repo.status is HostingStatus.ACTIVE and repo.tracked)
    now = entry_of(repo)
    if now.records != before.records:
        TOTALS.add(step, "records", now.records - before.records)
    if now.held != before.held:
        TOTALS.add(step, "held", now.held - before.held)
    if now.troubled or before.troubled:
        troubles.file(step, repo)
    if now.keys != before.keys:
        _move(step, repo, before.keys, now.keys, arriving=arriving)
        if now.keys.state is not before.keys.state:
            repo.note_entered(Entered(step.now, repo.shown_state, why))
    if repo.entered and not arriving:
        HISTORIES.put(step, repo.did, History(history_of(step, repo)))
        repo.forget_entered()
    REPOS.put(step, repo.did, repo)


def _move(step: Step, repo: Repo, old: IndexKeys, new: IndexKeys, *, arriving: bool) -> None:
    left, joined = _lists(old), _lists(new)
    for name, order in left - joined:
        if not _is_left_out(step, name, repo.did):
            LISTS.delete(step, SEP.join((name, *order, repo.did)))
        TOTALS.add(step, f"list {name}", -1)
    for name, order in joined - left:
        if not (arriving and name in _ON_THE_WAY):
            LISTS.add(step, SEP.join((name, *order, repo.did)))
        TOTALS.add(step, f"list {name}", 1)
    if arriving and old.state is None:
        arrivals.add(step, repo.did)
    if old.pending_on != new.pending_on:
        for host, amount in ((old.pending_on, -1), (new.pending_on, 1)):
            if host:
                PENDING.add(step, host, amount)
    if old.group != new.group:
        if old.group:
            LAST_LISTED.delete(step, old.group + SEP + repo.did)
        if new.group:
            note_listed(step, repo, step.now)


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
