"""What all hosts of a worker share: connections, prefetch places and the spool.

A request holds its slot, and a download its place, for a moment only. One that takes longer goes
on without, so however many hosts hang, the others still get their turns.
"""

import os
from collections import Counter

from streams.hosts.model.attempt import Attempt
from streams.messages import Priority
from streams.settings import HostSettings

SLOTS = 128
MOMENT = 0.25
MAX_CONNECTIONS = 4096
SMALL_EXPORT_BYTES = 1 << 20  # verified on the event loop, in about 50 ms at most
_MAX_UNSENT_BYTES = 16 << 20
_DISK_REST = 5.0


def verifier_count(settings: HostSettings) -> int:
    if settings.verifiers:
        return settings.verifiers
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


class Admission:
    def __init__(self, settings: HostSettings) -> None:
        self.places = max(settings.min_prefetch, settings.prefetch * verifier_count(settings))
        self.max_connections = MAX_CONNECTIONS
        self.repos_lags = False
        self.disk_full_until = 0.0
        self.spool_bytes = 0
        self.connections: set[Attempt] = set()
        self._spool_cap = settings.spool_bytes
        self._young: dict[Attempt, None] = {}  # oldest first
        self._placed: set[Attempt] = set()
        self._sizes: dict[Attempt, int] = {}
        self._large: set[Attempt] = set()
        self._large_by_host: Counter[str] = Counter()
        self._unsent: dict[Attempt, int] = {}
        self._unsent_bytes = 0

    @property
    def has_slot(self) -> bool:
        return len(self._young) < SLOTS and len(self.connections) < self.max_connections

    @property
    def crowded(self) -> bool:
        """Whether the connections that are left should go to hosts that have none."""
        return len(self.connections) >= self.max_connections // 2

    def pauses(self, now: float) -> dict[str, bool]:
        """Each reason for planned exports to wait, and whether it holds."""
        return {
            "disk-full": now < self.disk_full_until,
            "repos-lags": self.repos_lags,
            "spool-full": self.spool_bytes >= self._spool_cap,
        }

    def admits_export(self, priority: Priority, now: float) -> bool:
        if self.repos_lags or now < self.disk_full_until or self._unsent_bytes > _MAX_UNSENT_BYTES:
            return False
        if priority is Priority.BULK and self.spool_bytes >= self._spool_cap:
            return False
        return len(self._placed) < self._places_for(priority)

    def waits_for_verifiers(self, host: str, priority: Priority) -> bool:
        """Whether large exports are piling up, and some of them are this host's."""
        return host in self._large_by_host and len(self._large) >= self._places_for(priority)

    def start(self, call: Attempt, *, proven: bool) -> None:
        self.connections.add(call)
        self._young[call] = None
        if call.export and proven:
            self._placed.add(call)

    def age(self, now: float) -> None:
        while self._young and (call := next(iter(self._young))).started + MOMENT <= now:
            del self._young[call]
            self._placed.discard(call)
        if now >= self.disk_full_until:
            self.disk_full_until = 0

    def next_change(self) -> float | None:
        times = [self.disk_full_until] if self.disk_full_until else []
        if self._young:
            times.append(next(iter(self._young)).started + MOMENT)
        return min(times, default=None)

    def disk_full(self, now: float) -> None:
        self.disk_full_until = now + _DISK_REST

    def hang_up(self, call: Attempt) -> None:
        self.connections.discard(call)
        self._young.pop(call, None)
        self._placed.discard(call)

    def resize(self, call: Attempt, size: int) -> None:
        """Note how much of the spool an export takes."""
        self.spool_bytes += size - self._sizes.pop(call, 0)
        if size:
            self._sizes[call] = size

    def fetched(self, call: Attempt, size: int) -> None:
        self.resize(call, size)
        if size <= SMALL_EXPORT_BYTES:
            self._placed.add(call)
        else:
            self._large.add(call)
            self._large_by_host[call.host] += 1

    def verified(self, call: Attempt, page_bytes: int) -> None:
        """A small export gives up its place now, so that requests flow while its pages commit."""
        self._placed.discard(call)
        self._unsent[call] = page_bytes
        self._unsent_bytes += page_bytes

    def leave(self, call: Attempt) -> None:
        self.hang_up(call)
        self.resize(call, 0)
        self._unsent_bytes -= self._unsent.pop(call, 0)
        if call in self._large:
            self._large.remove(call)
            self._large_by_host[call.host] -= 1
            if not self._large_by_host[call.host]:
                del self._large_by_host[call.host]

    def _places_for(self, priority: Priority) -> int:
        """Awaited work has places that planned work cannot take."""
        return self.places * (1 + Priority.BULK - priority)
