"""Which request goes next, among all hosts of the partitions that this worker owns.

It only reads the tables, does no I/O, and can be rebuilt from them at any time. Each lane that
may have something to send is in a heap, so a request costs the same with one host as with
thousands. A lane that its host holds up leaves the heap until the host has news or a time comes.

A call's life: `take`, `answered` when its connection is free, `done` when its result is committed.
"""

import math
from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import standing_of
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.hosts.scheduling.admission import Admission
from streams.hosts.scheduling.rate_limiter import (
    LiveHost,
    LiveLane,
    Rank,
    allowed_at,
    fixed_interval,
    timeout_for,
)
from streams.messages import Priority
from streams.net import throttle
from streams.net.outcomes import Outcome, Reply
from streams.runtime.api.config import stored_config
from streams.runtime.api.step import Table
from streams.scope import Activity, Config
from streams.settings import Settings

_READ_AHEAD = 16
_IDLE_SECONDS = 60.0


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.room = Admission(settings)
        self.configs: dict[int, Config] = {}
        self.on_news: Callable[[], object] = lambda: None  # `take` may now have more
        self.on_withdrawn: Callable[[Attempt], object] = lambda _call: None
        self._settings = settings
        self._tables: dict[int, Table] = {}
        self._hosts: dict[str, LiveHost] = {}
        self._news: dict[LiveHost, None] = {}
        self._recheck: dict[LiveHost, None] = {}  # may have calls that were withdrawn
        self._calls: list[tuple[Rank, int, LiveLane]] = []
        self._exports: list[tuple[Rank, int, LiveLane]] = []
        self._waiting: list[tuple[float, int, LiveLane]] = []
        self._counter = count(1)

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
            for lane in host.lanes.values():
                for call in lane.taken.values():
                    self.room.leave(call)
        self.on_news()

    def touch(self, partition: int, host: str, *, withdrawn: bool) -> None:
        if partition not in self._tables:
            return
        known = self._hosts.get(host)
        if known is None:
            known = self._hosts[host] = LiveHost(host, partition)
            known.lanes = {n: LiveLane(known, n) for n in (Lane.PROBE, Lane.CALLS, Lane.EXPORTS)}
        known.standing = None
        for lane in known.lanes.values():
            lane.ahead = None
        if withdrawn:
            self._recheck[known] = None
        self._tell(known)

    def reconfigure(self, partition: int) -> None:
        if partition in self._tables:
            self.configs[partition] = stored_config(self._tables[partition])
            for host in self._hosts.values():
                self._tell(host)

    def has_fetched(self, host: str, subject: str) -> bool:
        return host in self._hosts and subject in self._hosts[host].fetched

    def take(self, now: float) -> list[Attempt]:
        """The requests to begin now."""
        self.room.age(now)
        self._stop_withdrawn()
        while self._waiting and self._waiting[0][0] <= now:
            due, _, lane = heappop(self._waiting)
            if lane.due == due:
                lane.due = 0
                self._offer(lane)
        news, self._news = self._news, {}
        for host in news:
            for lane in host.lanes.values():
                self._offer(lane)
        calls = []
        while self.room.has_slot and (next_lane := self._pop(now)):
            if call := self._start(next_lane, now):
                calls.append(call)
                self._offer(next_lane)
        return calls

    def next_due(self) -> float | None:
        """When `take` may have more, if nothing happens before."""
        times = [self._waiting[0][0]] if self._waiting else []
        if (self._calls or self._exports) and (change := self.room.next_change()):
            times.append(change)
        return min(times, default=None)

    def answered(self, call: Attempt, outcome: Outcome) -> None:
        """The request is over. After bad news, its host gets no other until that is committed."""
        self.room.hang_up(call)
        if lane := self._lane_of(call):
            host = lane.host
            host.in_flight.discard(call)
            status = 0
            if isinstance(outcome, Reply):
                status, host.metered = outcome.status, "ratelimit-remaining" in outcome.headers
            if throttle.host_fault(outcome) or status == 429:
                host.alarms.add(call)
                host.proven = False
            elif call.export and isinstance(outcome, Reply) and status == 200:
                host.fetched.add(call.work.subject)
                self.room.fetched(call, outcome.size)
            self._tell(host)

    def observed(self, call: Attempt) -> None:
        """The request's outcome is committed, though an export may still have pages to send."""
        if (lane := self._lane_of(call)) and call in lane.unobserved:
            host = lane.host
            lane.unobserved.remove(call)
            if call not in host.in_flight and call not in host.alarms:
                host.proven = True
            host.alarms.discard(call)
            self._tell(host)

    def done(self, call: Attempt) -> None:
        """The call is over. If its work is still queued, that is taken again."""
        self.observed(call)
        self.room.leave(call)
        if lane := self._lane_of(call):
            del lane.taken[call.work.subject]
            lane.ahead = None
            lane.host.in_flight.discard(call)
            lane.host.fetched.discard(call.work.subject)
            self._tell(lane.host)

    def forget_idle(self, now: float) -> None:
        for host in list(self._hosts.values()):
            idle = now - host.last_start > _IDLE_SECONDS + fixed_interval(host, self._settings)
            if idle and not any(lane.taken or self._head(lane) for lane in host.lanes.values()):
                del self._hosts[host.name]

    def _tell(self, host: LiveHost) -> None:
        self._news[host] = None
        self.on_news()

    def _owned(self, host: LiveHost) -> bool:
        return self._hosts.get(host.name) is host

    def _lane_of(self, call: Attempt) -> LiveLane | None:
        host = self._hosts.get(call.host)
        lane = host.lanes[call.work.lane] if host else None
        return lane if lane and lane.taken.get(call.work.subject) is call else None

    def _stop_withdrawn(self) -> None:
        hosts, self._recheck = self._recheck, {}
        for host in filter(self._owned, hosts):
            table = self._tables[host.partition]
            for call in [call for lane in host.lanes.values() for call in lane.taken.values()]:
                if not call.withdrawn and queue.current(table, host.name, call.work) is None:
                    call.withdrawn = True
                    self.on_withdrawn(call)

    def _head(self, lane: LiveLane) -> Work | None:
        """The lane's first work that is not under way."""
        if not self._owned(lane.host):
            return None
        if lane.ahead is None:
            table = self._tables[lane.host.partition]
            queued = queue.first(table, lane.host.name, lane.name, len(lane.taken) + _READ_AHEAD)
            lane.ahead = deque(each for each in queued if each.subject not in lane.taken)
        return lane.ahead[0] if lane.ahead else None

    def _offer(self, lane: LiveLane) -> None:
        head = self._head(lane)
        if head is None:
            lane.rank = None
            return
        # Awaited exports go oldest first; for all else, the host that was served longest ago.
        awaited = head.kind is WorkKind.EXPORT and head.priority < Priority.BULK
        rank = (head.priority, head.queued_at if awaited else lane.turn)
        if rank != lane.rank:
            lane.rank = rank
            heap = self._exports if lane.name is Lane.EXPORTS else self._calls
            heappush(heap, (rank, next(self._counter), lane))

    def _pop(self, now: float) -> LiveLane | None:
        for heap in (self._calls, self._exports):
            while heap and (heap[0][2].rank != heap[0][0] or not self._owned(heap[0][2].host)):
                heappop(heap)
        heaps = [self._calls] if self._calls else []
        if self._exports and self.room.admits_export(self._exports[0][0][0], now):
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
        if host.standing is None:
            host.standing = standing_of(self._tables[host.partition], host.name)
        if self._held_back(lane, head):
            return None
        due = allowed_at(lane, host.standing, self._settings, now)
        if due > now:
            if due < (lane.due or math.inf):
                lane.due = due
                heappush(self._waiting, (due, next(self._counter), lane))
            return None
        lane.ahead.popleft()
        lane.ahead = lane.ahead or None
        call = Attempt(
            host.partition, host.name, head, timeout_for(head, host.standing, self._settings), now
        )
        lane.taken[head.subject] = call
        lane.unobserved.add(call)
        lane.turn = next(self._counter)
        lane.last_start = host.last_start = now
        host.in_flight.add(call)
        self.room.start(call, proven=host.proven)
        return call

    def _held_back(self, lane: LiveLane, head: Work) -> bool:
        """Whether the worker, rather than the host, holds a lane up until the host has news."""
        host = lane.host
        if host.in_flight and self.room.crowded:
            return True
        return lane.name is Lane.EXPORTS and (
            Activity.BACKFILL in self.configs[host.partition].paused
            or self.room.waits_for_verifiers(host.name, head.priority)
        )
