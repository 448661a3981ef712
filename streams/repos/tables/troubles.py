"""The repos whose records do not all reach `events`, by what keeps them and since when.

Each repo's entry says where it is counted, so the counts stay true even if a worker that does not
keep this index has changed the repo.
"""

from collections.abc import Iterator

from streams.repos.model.repo import Repo
from streams.runtime.api.rows import SEP, Counters, KeySet, Keyspace, stamp, unstamp
from streams.runtime.api.step import Step, Table

FAILED = "failed-"  # and the cause
NO_HISTORY = "no-history"
DAMAGED = "damaged"
HOST_WAIT = "host-wait"
RETRYING = "retrying"

BY_REPO = Keyspace("trouble")
_IN_ORDER = KeySet("troubled")
_COUNTS = Counters("troubles")


def trouble_of(repo: Repo) -> str:
    """The repo's worst trouble and the time that it began, or the empty string."""
    retry = repo.retry
    if retry and repo.live_only:
        kind = NO_HISTORY
    elif retry and repo.failed:
        kind = FAILED + retry.cause
    elif not repo.tracked:
        return ""
    elif repo.damage:
        return DAMAGED + SEP + stamp(repo.damaged_since)
    elif retry is None:
        return ""
    elif not retry.host:
        kind = RETRYING
    elif repo.rev or repo.pinned or repo.signal:
        kind = HOST_WAIT
    else:
        return ""  # a crawl names many repos on hosts that are long dead
    return kind + SEP + stamp(retry.since)


def filed_as(table: Table, did: str) -> str:
    return (table.get(BY_REPO.key(did)) or b"")[1:].decode()


def file(step: Step, repo: Repo) -> None:
    """Bring a repo's entry in line with its row."""
    key = BY_REPO.key(repo.did)
    old, new = filed_as(step, repo.did), trouble_of(repo)
    if old == new:
        return
    if old:
        step.delete(key)
        _IN_ORDER.delete(step, old + SEP + repo.did)
        _COUNTS.add(step, old.partition(SEP)[0], -1)
    if new:
        step.put(key, b"\1" + new.encode())
        _IN_ORDER.add(step, new + SEP + repo.did)
        _COUNTS.add(step, new.partition(SEP)[0], 1)


def summary(table: Table) -> Iterator[tuple[str, int, float, str]]:
    """Each trouble, how many repos have it, and the time and DID of the first."""
    for kind, count in _COUNTS.all(table).items():
        _, since, did = _IN_ORDER.names(table, kind + SEP, limit=1)[0].split(SEP)
        yield kind, count, unstamp(since), did
