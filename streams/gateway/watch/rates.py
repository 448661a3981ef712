"""What only shows over time: the rates of events and of the backfill."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

from streams.gateway.http.schemas import Backfill, Sample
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
        self._snapshots: deque[_Snapshot] = deque()

    def add(self, totals: RepoTotals, lag: float | None, now: float) -> None:
        """Keep at most one snapshot an `INTERVAL`."""
        snapshots = self._snapshots
        if not snapshots or now - snapshots[-1].at >= INTERVAL:
            snapshots.append(_Snapshot(now, totals.events, _count(totals, _DONE), lag))
        while snapshots[0].at < now - _HISTORY_SECONDS:
            snapshots.popleft()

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
        return Backfill(
            done=done,
            remaining=remaining,
            listing=listing,
            eta_seconds=eta,
            synced=_count(totals, (State.ACTIVE,)),
            waiting=_count(totals, (*_REMAINING, State.DESYNCHRONIZED)),
            failed=_count(totals, (State.FAILED,)),
        )

    def _snapshot_at(self, time: float) -> _Snapshot | None:
        """The latest snapshot from before `time`, or else the earliest."""
        earliest = self._snapshots[0] if self._snapshots else None
        return next(
            (snapshot for snapshot in reversed(self._snapshots) if snapshot.at <= time), earliest
        )


def _count(totals: RepoTotals, states: tuple[State, ...]) -> int:
    return sum(totals.states.get(state, 0) for state in states)


def _rate(amount: int, seconds: float) -> float:
    return amount / seconds if amount > 0 and seconds > 0 else 0
