"""What all hosts of a worker share: connections, permits and the spool.

A request holds its request permit, and a download its prefetch permit, for a moment only. One that
takes longer goes on without, so however many hosts hang, the others still get their turns.
"""

from collections import Counter

from streams.hosts.model.attempt import Attempt
from streams.messages import Priority
from streams.settings import HostSettings
from streams.tasks import usable_cores

REQUEST_PERMITS = 128
PERMIT_SECONDS = 0.25
MAX_CONNECTIONS = 4096
SMALL_EXPORT_BYTES = 1 << 20  # verified on the event loop, in about 50 ms at most
_MAX_UNSENT_BYTES = 16 << 20
_DISK_REST = 5.0


def verifier_count(settings: HostSettings) -> int:
    return settings.verifiers or usable_cores()


class Admission:
    def __init__(self, settings: HostSettings) -> None:
        self.prefetch_permits = max(
            settings.min_prefetch, settings.prefetch * verifier_count(settings)
        )
        self.max_connections = MAX_CONNECTIONS
        self.repos_lags = False
        self.disk_full_until = 0.0
        self.disk_error = ""
        self.spool_bytes = 0
        self.paused_since: dict[str, float] = {}  # by reason
        self._paused_at: dict[str, float] = {}
        self.connections: set[Attempt] = set()
        self._spool_cap = settings.spool_bytes
        self._requesting: dict[Attempt, None] = {}  # oldest first
        self._prefetching: set[Attempt] = set()
        self._sizes: dict[Attempt, int] = {}
        self._large: set[Attempt] = set()
        self._large_by_host: Counter[str] = Counter()
        self._unsent: dict[Attempt, int] = {}
        self._unsent_bytes = 0

    @property
    def has_request_permit(self) -> bool:
        return (
            len(self._requesting) < REQUEST_PERMITS and len(self.connections) < self.max_connections
        )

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

    def time_pauses(self, now: float) -> None:
        """Keep `paused_since`. A full disk is tried again and again, which is all one pause."""
        for reason, holds in self.pauses(now).items():
            if holds:
                self.paused_since.setdefault(reason, now)
                self._paused_at[reason] = now
            elif now > self._paused_at.get(reason, 0) + _DISK_REST:
                self.paused_since.pop(reason, None)

    def admits_export(self, priority: Priority, now: float) -> bool:
        if self.repos_lags or now < self.disk_full_until or self._unsent_bytes > _MAX_UNSENT_BYTES:
            return False
        if priority is Priority.BULK and self.spool_bytes >= self._spool_cap:
            return False
        return len(self._prefetching) < self._prefetch_permits_for(priority)

    def waits_for_verifiers(self, host: str, priority: Priority) -> bool:
        """Whether large exports are piling up, and some of them are this host's."""
        return host in self._large_by_host and len(self._large) >= self._prefetch_permits_for(
            priority
        )

    def start(self, attempt: Attempt, *, proven: bool) -> None:
        self.connections.add(attempt)
        self._requesting[attempt] = None
        if attempt.export and proven:
            self._prefetching.add(attempt)

    def expire_permits(self, now: float) -> None:
        while (
            self._requesting
            and (attempt := next(iter(self._requesting))).started + PERMIT_SECONDS <= now
        ):
            del self._requesting[attempt]
            self._prefetching.discard(attempt)
        if now >= self.disk_full_until:
            self.disk_full_until = 0

    def next_change(self) -> float | None:
        times = [self.disk_full_until] if self.disk_full_until else []
        if self._requesting:
            times.append(next(iter(self._requesting)).started + PERMIT_SECONDS)
        return min(times, default=None)

    def disk_full(self, now: float, error: str = "") -> None:
        self.disk_full_until, self.disk_error = now + _DISK_REST, error
        self.time_pauses(now)

    def disconnect(self, attempt: Attempt) -> None:
        self.connections.discard(attempt)
        self._requesting.pop(attempt, None)
        self._prefetching.discard(attempt)

    def resize(self, attempt: Attempt, size: int) -> None:
        """Note how much of the spool an export takes."""
        self.spool_bytes += size - self._sizes.pop(attempt, 0)
        if size:
            self._sizes[attempt] = size

    def fetched(self, attempt: Attempt, size: int) -> None:
        self.resize(attempt, size)
        if size <= SMALL_EXPORT_BYTES:
            self._prefetching.add(attempt)
        else:
            self._large.add(attempt)
            self._large_by_host[attempt.host] += 1

    def verified(self, attempt: Attempt, page_bytes: int) -> None:
        """A small export gives up its permit now, so that requests flow while its pages commit."""
        self._prefetching.discard(attempt)
        self._unsent[attempt] = page_bytes
        self._unsent_bytes += page_bytes

    def leave(self, attempt: Attempt) -> None:
        self.disconnect(attempt)
        self.resize(attempt, 0)
        self._unsent_bytes -= self._unsent.pop(attempt, 0)
        if attempt in self._large:
            self._large.remove(attempt)
            self._large_by_host[attempt.host] -= 1
            if not self._large_by_host[attempt.host]:
                del self._large_by_host[attempt.host]

    def _prefetch_permits_for(self, priority: Priority) -> int:
        """Awaited work has permits that planned work cannot take."""
        return self.prefetch_permits * (1 + Priority.BULK - priority)
