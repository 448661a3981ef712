"""The way from an action to the hosts' logs, on which frames are held back or go wrong."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import RLock, local
from typing import Literal, get_args

from streams.simulator.model.frames import Damage, Frame, FrameBody, render
from streams.simulator.model.hosts import Host

FrameFault = Literal["lost", "repeated", "reordered", "late", Damage]

_Parcel = list[tuple[Host, Frame]]
"""One message as each of its hosts will send it."""


@dataclass
class _Mishap:
    fault: FrameFault
    on: Host | None
    reordered: list[_Parcel] = field(default_factory=list)


class _ThreadState(local):
    mishap: _Mishap | None = None
    holding = False


class Publisher:
    """Callers hold the lock, except around `mishap` and `holding`, which bind one thread only."""

    def __init__(self, lock: RLock, clock: Callable[[], float]) -> None:
        self._lock = lock
        self._clock = clock
        self._thread = _ThreadState()
        self._late: dict[str, _Parcel] = {}
        self.held: deque[_Parcel] = deque()

    def publish(
        self, message: FrameBody, hosts: Sequence[Host], damage: Damage | None = None
    ) -> None:
        frame = render(message, self._clock(), damage)
        mishap = self._thread.mishap
        struck = [host for host in hosts if mishap and mishap.on in (None, host)]
        parcel = [(host, frame) for host in hosts if host not in struck]
        overtaken = self._late.pop(frame.did, [])
        if mishap:
            parcel += self._strike(mishap, message, frame, struck)
        self._send(parcel + overtaken)

    def _strike(
        self, mishap: _Mishap, message: FrameBody, frame: Frame, hosts: list[Host]
    ) -> _Parcel:
        """What goes out now in place of `frame`."""
        parcel = [(host, frame) for host in hosts]
        match mishap.fault:
            case "lost":
                pass
            case "repeated":
                return parcel * 2
            case "reordered":
                mishap.reordered.append(parcel)
            case "late":
                self._late[frame.did] = parcel
            case damage:
                damaged = render(message, self._clock(), damage)
                return [(host, damaged) for host in hosts]
        return []

    def _send(self, parcel: _Parcel) -> None:
        if not self._thread.holding:
            self._append(parcel)
        elif parcel:
            self.held.append(parcel)

    def _append(self, parcel: _Parcel) -> None:
        for host, frame in parcel:
            host.log.append(frame, self._clock())

    def flush(self) -> None:
        for parcel in self._late.values():
            self._send(parcel)
        self._late.clear()

    def release(self, count: int | None) -> int:
        count = len(self.held) if count is None else min(count, len(self.held))
        for _ in range(count):
            self._append(self.held.popleft())
        return count

    @contextmanager
    def mishap(self, fault: FrameFault, on: Host | None) -> Iterator[None]:
        require_one_of(fault, get_args(FrameFault))
        outer, mishap = self._thread.mishap, _Mishap(fault, on)
        self._thread.mishap = mishap
        try:
            yield
        finally:
            self._thread.mishap = outer
            with self._lock:
                for parcel in reversed(mishap.reordered):
                    self._send(parcel)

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
