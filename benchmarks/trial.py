"""The phases of a measurement: a backfill, a burst of commits, paced commits, and rest."""

import asyncio
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import TypeVar

from benchmarks import readers
from benchmarks.contenders import Contender, Service, Standpipe
from benchmarks.playback import Playback
from benchmarks.readers import Reader

C = TypeVar("C", bound=Contender)

# What a program still does this long after a phase's last event is charged to that phase.
SETTLE = 1.0


@dataclass
class Cost:
    """What some records or commits took: seconds by the clock, and of CPU by process."""

    count: int
    seconds: float
    cpu: Counter[str]

    @property
    def rate(self) -> float:
        return self.count / self.seconds

    @property
    def cpu_seconds(self) -> float:
        return sum(self.cpu.values())

    @property
    def microseconds(self) -> float:
        """Of CPU, for each."""
        return self.cpu_seconds / self.count * 1e6

    @property
    def cores(self) -> float:
        return self.cpu_seconds / self.seconds


class Trial:
    """A running contender and the reader of its events."""

    def __init__(self, contender: Contender, reader: Reader) -> None:
        self.contender = contender
        self.reader = reader
        self._playback = contender.playback

    async def backfill(self) -> Cost:
        records = sum(repo.records for repo in self._playback.repos)
        async with self.expecting(records) as cost:
            await self.contender.track_everything()
        return cost

    async def burst(self, commits: int) -> Cost:
        async with self.expecting(commits) as cost:
            self._playback.release(commits)
        return cost

    async def paced(self, commits: int, rate: float) -> tuple[Cost, list[float]]:
        """Also returns each commit's delay, from when it was due to when its event was read."""
        sent: dict[str, float] = {}
        self.reader.arrivals = arrivals = {}
        async with self.expecting(commits, settle=0) as cost:
            await self._playback.pace(commits, rate, sent)
        self.reader.arrivals = None
        return cost, [arrivals[rev] - at for rev, at in sent.items()]

    @asynccontextmanager
    async def expecting(self, events: int, settle: float = SETTLE) -> AsyncIterator[Cost]:
        """Measure from now until this many more events have come."""
        goal, cost = self.reader.count + events, Cost(events, 0, Counter())
        before, began = self.contender.meter.cpu(), time.perf_counter()
        yield cost
        cost.seconds = await self.reader.reach(goal) - began
        await asyncio.sleep(settle)
        cost.cpu = self.contender.meter.cpu() - before


async def rest(contender: Service, seconds: float) -> Cost:
    """What a contender spends while nothing happens."""
    before = contender.meter.cpu()
    await asyncio.sleep(seconds)
    return Cost(1, seconds, contender.meter.cpu() - before)


@asynccontextmanager
async def staged(make: Callable[[Path, Playback], C], playback: Playback) -> AsyncIterator[C]:
    """A contender that has a fresh folder and a network, and is not yet running."""
    with tempfile.TemporaryDirectory(prefix="standpipe-benchmark-") as folder:
        async with playback.serving():
            yield make(Path(folder), playback)


@asynccontextmanager
async def started(
    contender: Contender, *, to_topic: bool = False, keep: bool = False
) -> AsyncIterator[Trial]:
    """Run a contender until it follows the relay and its reader is attached."""
    contender.playback.subscribed.clear()
    async with contender.running():
        await asyncio.wait_for(contender.playback.subscribed.wait(), 60)
        if to_topic:
            assert isinstance(contender, Standpipe)
            reading = readers.topic(contender.broker, keep=keep)
        else:
            reading = readers.channel(contender.port, keep=keep)
        async with reading as reader:
            await asyncio.sleep(SETTLE)
            yield Trial(contender, reader)


def percentile(seconds: list[float], share: float) -> float:
    """In milliseconds, by nearest rank."""
    return sorted(seconds)[ceil(share * len(seconds)) - 1] * 1000
