"""The way from an action to the hosts' logs, on which frames are held back or go wrong."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import RLock, local
from typing import Literal, get_args

from streams.simulator.model.frames import Damage, Frame, FrameBody, render
from streams.simulator.model.hosts import Host

FrameFault = Literal["lost", "repeated", "reordered", "late", Damage]
HintFault = Literal["lost", "repeated", "altered"]

_Batch = list[tuple[Host, Frame]]
"""One message as each of its hosts will send it."""


@dataclass
class _ActiveFault:
    fault: FrameFault
    on: Host | None
    reordered: list[_Batch] = field(default_factory=list)


class _ThreadState(local):
    active: _ActiveFault | None = None
    hints: tuple[HintFault, Sequence[Host]] | None = None
    holding = False


class Publisher:
    """Callers hold the lock, except around the context managers, which bind one thread only."""

    def __init__(self, lock: RLock, clock: Callable[[], float]) -> None:
        self._lock = lock
        self._clock = clock
        self._thread = _ThreadState()
        self._late: dict[str, _Batch] = {}
        self.held: deque[_Batch] = deque()

    def publish(
        self, message: FrameBody, hosts: Sequence[Host], damage: Damage | None = None
    ) -> None:
        frame = render(message, self._clock(), damage)
        active = self._thread.active
        affected = [host for host in hosts if active and active.on in (None, host)]
        batch = [(host, frame) for host in hosts if host not in affected]
        overtaken = self._late.pop(frame.did, [])
        if active:
            batch += self._apply_fault(active, message, frame, affected)
        self._send(self._apply_hint_fault(batch) + overtaken)

    def _apply_hint_fault(self, batch: _Batch) -> _Batch:
        if self._thread.hints is None:
            return batch
        fault, jetstreams = self._thread.hints
        spared = [(host, frame) for host, frame in batch if host not in jetstreams]
        hints = [(host, frame) for host, frame in batch if host in jetstreams]
        if fault == "altered":
            return spared + [(host, replace(frame, flaw="altered")) for host, frame in hints]
        return spared + (hints * 2 if fault == "repeated" else [])

    def _apply_fault(
        self, active: _ActiveFault, message: FrameBody, frame: Frame, hosts: list[Host]
    ) -> _Batch:
        """What goes out now in place of `frame`."""
        batch = [(host, frame) for host in hosts]
        match active.fault:
            case "lost":
                pass
            case "repeated":
                return batch * 2
            case "reordered":
                active.reordered.append(batch)
            case "late":
                self._late[frame.did] = batch
            case damage:
                damaged = render(message, self._clock(), damage)
                return [(host, damaged) for host in hosts]
        return []

    def _send(self, batch: _Batch) -> None:
        if not self._thread.holding:
            self._append(batch)
        elif batch:
            self.held.append(batch)

    def _append(self, batch: _Batch) -> None:
        for host, frame in batch:
            host.receive(frame, self._clock())

    def flush(self) -> None:
        for batch in self._late.values():
            self._send(batch)
        self._late.clear()

    def release(self, count: int | None) -> int:
        count = len(self.held) if count is None else min(count, len(self.held))
        for _ in range(count):
            self._append(self.held.popleft())
        return count

    @contextmanager
    def injecting(self, fault: FrameFault, on: Host | None) -> Iterator[None]:
        require_one_of(fault, get_args(FrameFault))
        outer, active = self._thread.active, _ActiveFault(fault, on)
        self._thread.active = active
        try:
            yield
        finally:
            self._thread.active = outer
            with self._lock:
                for batch in reversed(active.reordered):
                    self._send(batch)

    @contextmanager
    def injecting_hints(self, fault: HintFault, jetstreams: Sequence[Host]) -> Iterator[None]:
        require_one_of(fault, get_args(HintFault))
        outer, self._thread.hints = self._thread.hints, (fault, jetstreams)
        try:
            yield
        finally:
            self._thread.hints = outer

    @contextmanager
    def holding(self) -> Iterator[None]:
        outer, self._thread.holding = self._thread.holding, True
        try:
            yield
        finally:
            self._thread.holding = outer


def require_one_of(choice: str, choices: Sequence[str]) -> None:
    """A misspelt fault must not pass for a fault that was survived."""
    if choice not in choices:
        raise ValueError(f"{choice!r} is not one of {', '.join(choices)}")
