"""Which request goes next, among all hosts of the partitions that this worker owns.

It only reads the tables, does no I/O, and can be rebuilt from them at any time. Each lane that
may have something to send is in a heap, so a request costs the same with one host as with
thousands. A lane that its host holds up leaves the heap until the host has news or a time comes.

An attempt's life: `take`, `answered` when its connection is free, `done` when it is committed.
"""

import math
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import HostState, host_state_of
from streams.hosts.model.methods import Way
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.hosts.scheduling.admission import Admission
from streams.hosts.scheduling.open_reads import OpenReads
from streams.hosts.scheduling.rate_limiter import (
    LiveHost,
    LiveLane,
    Rank,
    allowed_at,
    fixed_interval,
    has_room,
    timeout_for,
)
from streams.messages import Priority
from streams.net import throttle
from streams.net.outcomes import Outcome, Reply
from streams.net.proxies import is_proxy_fault
from streams.net.rate_limits import is_429
from streams.runtime.api.config import stored_config
from streams.runtime.api.step import Table
from streams.scope import Activity, Config
from streams.settings import Settings

_READ_AHEAD = 16
_IDLE_SECONDS = 60.0
_REQUESTS_IN_A_ROW = 32
_MANY_READS = 1024  # with more under way, a busy lane begins no other


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.admission = Admission(settings)
        self.configs: dict[int, Config] = {}
        self.wake: Callable[[], object] = lambda: None  # `take` may now have more
        self.on_withdrawn: Callable[[Attempt], object] = lambda _attempt: None
        self._settings = settings
        self._tables: dict[int, Table] = {}
        self._hosts: dict[str, LiveHost] = {}
        self._changed: dict[LiveHost, None] = {}
        self._recheck: dict[LiveHost, None] = {}  # may have attempts that were withdrawn
        self._small: list[tuple[Rank, int, LiveLane]] = []
        self._exports: list[tuple[Rank, int, LiveLane]] = []
        self._waiting: list[tuple[float, int, LiveLane]] = []
        self._counter = count(1)
        self._reads = OpenReads(settings)

    def open(self, partition: int, table: Table) -> None:
        self.close(partition)
        self._tables[partition] = table
        self.configs[partition] = stored_config(table)
        for host in queue.BY_HOST.all(table):
            self.touch(partition, host, withdrawn=False)

    def close(self, partition: int) -> None:
        self._tables.pop(partition, None)
        self.configs.pop(partition, None)
        for host in [host for host in self._hosts.values() if host.partition == partition]:
            del self._hosts[host.name]
            self._reads.close_all(host)
            for lane in host.lanes.values():
                for attempt in lane.taken.values():
                    self.admission.leave(attempt)
        self.wake()

    def touch(self, partition: int, host: str, *, withdrawn: bool) -> None:
        if partition not in self._tables:
            return
        known = self._hosts.get(host)
        if known is None:
            known = self._hosts[host] = LiveHost(host, partition)
            known.lanes = {n: LiveLane(known, n) for n in (Lane.PROBE, *queue.JOB_LANES)}
        known.state = None
        for lane in known.lanes.values():
            lane.ahead = None
        if withdrawn:
            self._recheck[known] = None
        self._mark_changed(known)

    def reconfigure(self, partition: int) -> None:
        if partition in self._tables:
            self.configs[partition] = stored_config(self._tables[partition])
            for host in self._hosts.values():
                self._mark_changed(host)

    def has_fetched(self, host: str, subject: str) -> bool:
        return host in self._hosts and subject in self._hosts[host].fetched

    def take(self, now: float) -> list[Attempt]:
        """The requests to begin now."""
        self.admission.expire_permits(now)
        self._stop_withdrawn()
        while self._waiting and self._waiting[0][0] <= now:
            due, _, lane = heappop(self._waiting)
            if lane.due == due:
                lane.due = 0
                self._offer(lane)
        changed, self._changed = self._changed, {}
        for host in changed:
            for lane in host.lanes.values():
                self._offer(lane)
        attempts = []
        while self.admission.has_request_permit and (next_lane := self._pop(now)):
            if attempt := self._start(next_lane, now):
                attempts.append(attempt)
                self._offer(next_lane)
        return attempts

    def next_due(self) -> float | None:
        """When `take` may have more, if nothing happens before."""
        times = [self._waiting[0][0]] if self._waiting else []
        if (self._small or self._exports) and (change := self.admission.next_change()):
            times.append(change)
        return min(times, default=None)

    def go_on(self, attempt: Attempt, reply: Reply, now: float) -> bool:
        """Turn an attempt to its read's next request, if that may follow at once.

        A walk that waited for a checkpoint after each request would be outrun by a busy repo.
        """
        lane, query = self._lane_of(attempt), attempt.read and attempt.read.query
        if (
            not (lane and query)
            or attempt.withdrawn
            or len(attempt.earlier) + 1 >= _REQUESTS_IN_A_ROW
        ):
            return False
        state = host_state_of(self._tables[attempt.partition], attempt.host)
        if not has_room(lane.host, state, reply, self._settings, now):
            return False
        attempt.earlier.append((attempt.method, reply.status))
        attempt.method, attempt.url = query
        attempt.timeout = timeout_for(attempt.work, attempt.method, state, self._settings)
        return True

    def answered(self, attempt: Attempt, outcome: Outcome) -> None:
        """The request is over. After bad news, its host gets no other until that is committed."""
        self.admission.disconnect(attempt)
        if lane := self._lane_of(attempt):
            host = lane.host
            host.in_flight.discard(attempt)
            if isinstance(outcome, Reply):
                host.metered = "ratelimit-remaining" in outcome.headers
            if throttle.host_fault(outcome) or is_429(outcome):
                host.uncommitted_faults.add(attempt)
                host.proven = False
            elif is_proxy_fault(outcome):
                host.proxy_pause = attempt.started + self._settings.ban_delay
            elif attempt.export and isinstance(outcome, Reply) and outcome.status == 200:
                host.fetched.add(attempt.work.subject)
                self.admission.fetched(attempt, outcome.size)
            self._mark_changed(host)

    def observed(self, attempt: Attempt) -> None:
        """The request's outcome is committed, though an export may still have pages to send."""
        if (lane := self._lane_of(attempt)) and attempt in lane.unobserved:
            host = lane.host
            lane.unobserved.remove(attempt)
            host.spending[attempt.export] -= 1
            if attempt not in host.in_flight and attempt not in host.uncommitted_faults:
                host.proven = True
            host.uncommitted_faults.discard(attempt)
            self._mark_changed(host)

    def done(self, attempt: Attempt) -> None:
        """The attempt is over. If its work is still queued, that is taken again."""
        self.observed(attempt)
        self.admission.leave(attempt)
        if lane := self._lane_of(attempt):
            del lane.taken[attempt.work.subject]
            lane.ahead = None
            self._reads.review(lane.host, self._tables[attempt.partition], attempt.work.subject)
            lane.host.in_flight.discard(attempt)
            lane.host.fetched.discard(attempt.work.subject)
            self._mark_changed(lane.host)

    def forget_idle(self, now: float) -> None:
        for host in list(self._hosts.values()):
            idle = now - host.last_start > _IDLE_SECONDS + fixed_interval(host, self._settings)
            if idle and not any(lane.taken or self._head(lane) for lane in host.lanes.values()):
                del self._hosts[host.name]

    def _mark_changed(self, host: LiveHost) -> None:
        self._changed[host] = None
        self.wake()

    def _owned(self, host: LiveHost) -> bool:
        return self._hosts.get(host.name) is host

    def _lane_of(self, attempt: Attempt) -> LiveLane | None:
        host = self._hosts.get(attempt.host)
        lane = host.lanes[attempt.work.lane] if host else None
        return lane if lane and lane.taken.get(attempt.work.subject) is attempt else None

    def _stop_withdrawn(self) -> None:
        hosts, self._recheck = self._recheck, {}
        for host in filter(self._owned, hosts):
            table = self._tables[host.partition]
            for attempt in [
                attempt for lane in host.lanes.values() for attempt in lane.taken.values()
            ]:
                if not attempt.withdrawn and queue.current(table, host.name, attempt.work) is None:
                    attempt.withdrawn = True
                    self.on_withdrawn(attempt)
            for subject, read in list(host.reads.items()):
                if subject not in host.lanes[read.work.lane].taken:
                    self._reads.review(host, table, subject)

    def _head(self, lane: LiveLane) -> Work | None:
        """The lane's first work that is not under way."""
        if not self._owned(lane.host):
            return None
        if lane.ahead is None:
            table = self._tables[lane.host.partition]
            limit = len(lane.taken) + _READ_AHEAD
            lane.ahead = deque(queue.first(table, lane.host.name, lane.name, limit, lane.taken))
        return lane.ahead[0] if lane.ahead else None

    def _offer(self, lane: LiveLane) -> None:
        head = self._head(lane)
        if head is None:
            lane.rank = None
            return
        # Awaited exports go oldest first; for all else, the host that was served longest ago.
        awaited = head.kind is WorkKind.EXPORT and head.priority < Priority.BULK
        rank = (
            Priority.HAND if head.urgent else head.priority,
            head.queued_at if awaited else lane.turn,
        )
        if rank != lane.rank:
            lane.rank = rank
            heap = self._exports if lane.name is Lane.EXPORTS else self._small
            heappush(heap, (rank, next(self._counter), lane))

    def _pop(self, now: float) -> LiveLane | None:
        for heap in (self._small, self._exports):
            while heap and (heap[0][2].rank != heap[0][0] or not self._owned(heap[0][2].host)):
                heappop(heap)
        heaps = [self._small] if self._small else []
        if self._exports and self.admission.admits_export(self._exports[0][0][0], now):
            heaps.append(self._exports)
        if not heaps:
            return None
        lane = heappop(min(heaps, key=lambda heap: (heap[0][0][0], heap[0][2].turn)))[2]
        lane.rank = None
        return lane

    def _start(self, lane: LiveLane, now: float) -> Attempt | None:
        host, head = lane.host, self._head(lane)
        if head is None or lane.ahead is None:
            return None
        if host.state is None:
            host.state = host_state_of(self._tables[host.partition], host.name)
        if self._held_back(lane, head):
            return None
        way = self._way(host, host.state, head, now)
        due = allowed_at(lane, host.state, self._settings, now, export=way is Way.EXPORT)
        if due > now:
            if due < (lane.due or math.inf):
                lane.due = due
                heappush(self._waiting, (due, next(self._counter), lane))
            return None
        lane.ahead.popleft()
        lane.ahead = lane.ahead or None
        attempt = self._attempt(host, host.state, head, way, now)
        host.spending[attempt.export] += 1
        host.last_spent[attempt.export] = now
        lane.taken[head.subject] = attempt
        lane.unobserved.add(attempt)
        lane.turn = next(self._counter)
        lane.last_start = host.last_start = now
        host.in_flight.add(attempt)
        self.admission.start(attempt, proven=host.proven)
        return attempt

    def _way(self, host: LiveHost, state: HostState, work: Work, now: float) -> Way | None:
        if work.way is None and work.subject in host.reads:
            return Way.RANGES
        ways = work.ways(self.configs[host.partition].backfill, state.lacking(now))
        return work.way or next(iter(ways), None)

    def _attempt(
        self, host: LiveHost, state: HostState, work: Work, way: Way | None, now: float
    ) -> Attempt:
        read = None
        if way is Way.RANGES:
            read = self._reads.open(host, state, work, self.configs[host.partition].backfill, now)
        method, url = (read and read.query) or (work.method(way), work.url_at(host.name, way))
        timeout = timeout_for(work, method, state, self._settings)
        return Attempt(host.partition, host.name, work, way, method, url, timeout, now, read)

    def _held_back(self, lane: LiveLane, head: Work) -> bool:
        """Whether the worker, rather than the host, holds a lane up until the host has news."""
        host = lane.host
        config = self.configs[host.partition]
        if head.urgent:
            return False
        if host.in_flight and self.admission.crowded:
            return True
        if config.jetstreams and len(host.in_flight) >= max(self._settings.host_concurrency - 1, 1):
            return True  # the last connection is kept for hints
        if lane.taken and self._reads.count >= _MANY_READS and head.subject not in host.reads:
            return True
        return lane.name is Lane.EXPORTS and (
            Activity.BACKFILL in config.paused
            or self.admission.waits_for_verifiers(host.name, head.priority)
        )
