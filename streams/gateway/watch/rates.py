"""What only shows over time: the rates of events and of the backfill, and the delivery backlog."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from streams import metrics
from streams.consumer.group import Group, open_group
from streams.gateway.http.schemas import Backfill, Sample
from streams.gateway.worker_queries import WorkerQueries
from streams.runtime.cluster.peers import Unavailable
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.settings import Settings
from streams.views.repos import RepoTotals, State

INTERVAL = 5
_HISTORY_SECONDS = 600
_ETA_WINDOW = 60
_DONE = State.ACTIVE, State.DESYNCHRONIZED, State.NO_SIGNAL, State.FAILED
_REMAINING = State.DISCOVERED, State.PENDING, State.SYNCING


class _Snapshot(NamedTuple):
    at: float
    events: int
    done: int
    lag: float | None


class TotalsHistory:
    """The last ten minutes of totals."""

    def __init__(self) -> None:
        self._snapshots: deque[_Snapshot] = deque(maxlen=_HISTORY_SECONDS // INTERVAL + 1)

    def add(self, totals: RepoTotals, lag: float | None, now: float) -> None:
        self._snapshots.append(_Snapshot(now, totals.events, _count(totals, _DONE), lag))

    def samples(self) -> list[Sample]:
        return [
            Sample(
                at=after.at,
                events_per_second=_rate(after.events - before.events, after.at - before.at),
                lag_seconds=after.lag,
            )
            for before, after in pairwise(self._snapshots)
        ]

    def events_per_second(self, totals: RepoTotals, now: float) -> float | None:
        past = self._snapshot_at(now - INTERVAL)
        return _rate(totals.events - past.events, now - past.at) if past else None

    def backfill(self, totals: RepoTotals, listing: bool, now: float) -> Backfill:
        """Progress, with an estimate from the last minute's rate if there was any."""
        done, remaining = _count(totals, _DONE), _count(totals, _REMAINING)
        past = self._snapshot_at(now - _ETA_WINDOW)
        rate = _rate(done - past.done, now - past.at) if past else 0
        eta = remaining / rate if remaining and rate else None
        return Backfill(done=done, remaining=remaining, listing=listing, eta_seconds=eta)

    def _snapshot_at(self, time: float) -> _Snapshot | None:
        """The latest snapshot from before `time`, or else the earliest."""
        earliest = self._snapshots[0] if self._snapshots else None
        return next(
            (snapshot for snapshot in reversed(self._snapshots) if snapshot.at <= time), earliest
        )


class RateSampler:
    """Samples every few seconds, whether or not anyone asks."""

    def __init__(self, settings: Settings, workers: WorkerQueries, group: str) -> None:
        self.history = TotalsHistory()
        self.backlog: int | None = None  # None until the group has had a consumer
        self._settings = settings
        self._workers = workers
        self._group = group

    async def follow_totals(self) -> None:
        while True:
            lags: list[float] = []
            with suppress(Unavailable):
                sources = await self._workers.sources()
                lags = [each.lag_seconds for each in sources if each.lag_seconds is not None]
            try:
                self.history.add(await self._workers.totals(), max(lags, default=None), time.time())
            except Unavailable:
                await asyncio.sleep(1)
            else:
                await asyncio.sleep(INTERVAL)

    async def follow_backlog(self) -> None:
        while True:
            with suppress(*KAFKA_ERRORS):
                async with open_group(self._settings, self._group) as group:
                    while True:
                        self.backlog = await _backlog(group)
                        metrics.DELIVERY_BACKLOG.set(self.backlog or 0)
                        await asyncio.sleep(INTERVAL)
            await asyncio.sleep(INTERVAL)


async def _backlog(group: Group) -> int | None:
    if not (committed := await group.committed_offsets()):
        return None
    ends = await group.reader.ends()
    return sum(committed[n].remaining(end) if n in committed else end for n, end in ends.items())


def _count(totals: RepoTotals, states: tuple[State, ...]) -> int:
    return sum(totals.states.get(state, 0) for state in states)


def _rate(amount: int, seconds: float) -> float:
    return amount / seconds if amount > 0 and seconds > 0 else 0
