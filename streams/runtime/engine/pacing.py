"""How often steps are filled: at once after a quiet spell, and otherwise as often as is cheap.

Live work is committed after every fill, so this sets its delay and the cost of staying current.
"""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# How many partitions can each make a transaction every commit interval, on about half a core.
_AFFORDABLE = 4
# The same for shared transactions, in the units of `_shared_interval`.
_SHARED_UNITS = 24
_LONGEST = 3  # commit intervals


def _shared_interval(commit_interval: float, partitions: int) -> float:
    """A transaction is taken to cost ten units, and one more for each partition that it covers."""
    return commit_interval * min((10 + partitions) / _SHARED_UNITS, _LONGEST)


def send_interval(commit_interval: float, partitions: int) -> float:
    """Between sends with no transaction, to a topic of so many partitions.

    It is a little longer than its reader's interval, so what has waited here does not wait again.
    """
    return 1.25 * _shared_interval(commit_interval, max(partitions, _AFFORDABLE))


class Pacer:
    """Gives turns to one partition, or to all of a worker's at the same moments."""

    def __init__(self, commit_interval: float) -> None:
        self.interval = commit_interval
        self.shared = False  # whether those who have a turn together make one transaction
        self._commit_interval = commit_interval
        self._due = -math.inf
        self._last = -math.inf
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._holds = 0

    def own(self, partitions: int, *, shared: bool) -> None:
        """Never more transactions than one for each partition in a commit interval."""
        interval, self.shared = self._commit_interval, shared
        if shared:
            self.interval = max(_shared_interval(interval, partitions), interval / partitions)
        else:
            self.interval = interval * min(max(partitions / _AFFORDABLE, 1), _LONGEST)

    def next_within(self, seconds: float) -> None:
        """The last turn was cheaper than a transaction."""
        self._due = self._last + seconds

    async def turn(self) -> None:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._schedule()
        await turn

    @contextmanager
    def held(self) -> Iterator[None]:
        """Give no turn during a block."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._schedule()

    def _schedule(self) -> None:
        if self._waiting and not (self._timer or self._holds):
            wait = max(self._due - time.monotonic(), 0)
            self._timer = asyncio.get_running_loop().call_later(wait, self._release)

    def _release(self) -> None:
        self._timer = None
        if self._holds:
            return
        self._last = time.monotonic()
        self._due = self._last + self.interval
        waiting, self._waiting = self._waiting, []
        for turn in waiting:
            if not turn.cancelled():
                turn.set_result(None)
