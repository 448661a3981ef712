"""The newest repos, in batches, which stand in for their timers and their states' lists.

A new repo passes through two or three states within seconds. Entering it in the list of each, and
timing deadlines that are minutes away, would take more rows than the repo leaves behind. So its
DID joins a batch instead. When the batch ends, the few that are still on their way get those rows.
"""

from collections.abc import Iterator

from streams.runtime.api.rows import SEP, Counters, Keyspace, stamp, unstamp
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer

# No batch lasts longer than this many seconds.
LIFE = 30.0
# The oldest end early when there are more, since listing a state reads the repos of them all.
MAX_BATCHES = 128
_BATCH_BYTES = 1024

NAME = "arrivals"
# A worker of format 1 passes over a subject of this timer that it does not know.
_TIMER = Timer("walk")
_BATCHES = Keyspace("arrivals")  # by when each began, and its first DID
_COUNT = Counters("arrival-batches")


def add(step: Step, did: str) -> None:
    key = step.memo.get(NAME)
    batch = step.get(key) if key else None
    if key and batch and len(batch) < _BATCH_BYTES:
        step.put(key, batch + (SEP + did).encode())
        return
    key = step.memo[NAME] = _BATCHES.key(stamp(step.now) + SEP + did)
    step.put(key, b"\1" + did.encode())
    count = _COUNT.add(step, "", 1)
    if count > MAX_BATCHES:
        _TIMER.set(step, NAME, step.now)
    elif count == 1:
        _TIMER.set(step, NAME, step.now + LIFE)


def dids(table: Table) -> list[str]:
    return [did for _, batch in _BATCHES.items(table) for did in _members(batch)]


def resume(step: Step) -> None:
    """Set the timer, which a worker of format 1 may have dropped."""
    if _COUNT.get(step):
        _TIMER.set(step, NAME, step.now)


def end_due(step: Step) -> Iterator[str]:
    """End the batches that are due or nearly so, until the step is full, and give their DIDs."""
    excess = _COUNT.get(step) - MAX_BATCHES * 3 // 4
    for number, (name, batch) in enumerate(list(_BATCHES.items(step))):
        began = unstamp(name.partition(SEP)[0])
        if number >= excess and step.now - LIFE / 2 < began <= step.now + 1:
            _TIMER.set(step, NAME, began + LIFE)
            return
        if step.full:
            _TIMER.set(step, NAME, step.now)
            return
        _BATCHES.delete(step, name)
        _COUNT.add(step, "", -1)
        yield from _members(batch)


def end_all(step: Step) -> list[str]:
    """End every batch, whatever the count says, and give their DIDs."""
    found = dids(step)
    for name, _ in list(_BATCHES.items(step)):
        _BATCHES.delete(step, name)
    _COUNT.add(step, "", -_COUNT.get(step))
    _TIMER.clear(step, NAME)
    return found


def _members(batch: bytes) -> list[str]:
    return batch[1:].decode().split(SEP)
