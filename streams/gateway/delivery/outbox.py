"""Which events may be sent now, under Tap's rules. No I/O, and time is an argument.

Order holds per DID. A live event is a barrier: it goes out when all before it are acked, and
nothing follows until it is acked too. Other events may be in flight together.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from streams.consumer.offsets import Span


@dataclass(slots=True, eq=False)
class Envelope:
    """What is sent and acked as one: an event, or with acks off, a run of events."""

    id: int
    partition: int
    start: int  # it covers the offsets from `start` up to, but not including, `end`
    end: int
    written_at: float
    lane: bytes  # order holds among the parcels of one lane
    barrier: bool
    data: bytes
    events: int = 1
    first_sent: float | None = None
    last_sent: float = 0
    sends: int = 0
    holder: object = None
    done: bool = False


@dataclass(slots=True)
class _OrderingKey:
    released: int = 0  # parcels that are ready or in flight
    blocked: bool = False  # whether the one released is a barrier
    waiting: deque[Envelope] | None = None  # made on demand: most lanes never need one


@dataclass(slots=True)
class _AckWindow:
    parcels: dict[int, Envelope] = field(default_factory=dict)  # by id, oldest first
    lanes: dict[bytes, _OrderingKey] = field(default_factory=dict)
    events: int = 0
    bytes: int = 0


def event_id(partition: int, offset: int, partitions: int) -> int:
    """The same on every delivery and on every replica, and never zero."""
    return offset * partitions + partition + 1


class Outbox:
    """Every parcel that awaits an ack. Acked ones take no room, however old the oldest is."""

    def __init__(self, max_events: int, max_bytes: int) -> None:
        self._max_events = max_events
        self._max_bytes = max_bytes
        self._windows: dict[int, _AckWindow] = {}
        self._ready: deque[Envelope] = deque()
        self._sent: dict[int, Envelope] = {}  # sent at least once, longest ago first

    @property
    def unacked(self) -> int:
        return sum(window.events for window in self._windows.values())

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def in_flight(self) -> int:
        return sum(parcel.holder is not None for parcel in self._sent.values())

    def has_room(self, partition: int) -> bool:
        window = self._windows.get(partition)
        return not window or (window.events < self._max_events and window.bytes < self._max_bytes)

    def add(self, parcel: Envelope) -> None:
        """Take the next parcel of a partition."""
        window = self._windows.get(parcel.partition)
        if window is None:
            window = self._windows[parcel.partition] = _AckWindow()
        window.parcels[parcel.id] = parcel
        window.events += parcel.events
        window.bytes += len(parcel.data)
        lane = window.lanes.get(parcel.lane)
        if lane is None:
            lane = window.lanes[parcel.lane] = _OrderingKey()
        if not lane.waiting and self._release(lane, parcel):
            return
        if lane.waiting is None:
            lane.waiting = deque()
        lane.waiting.append(parcel)

    def take(self, holder: object, count: int, size: int, now: float) -> list[Envelope]:
        """Hand `holder` up to `count` parcels to send, stopping once they come to `size` bytes."""
        taken: list[Envelope] = []
        while self._ready and len(taken) < count and size > 0:
            parcel = self._ready.popleft()
            if parcel.done:
                continue
            parcel.holder, parcel.last_sent = holder, now
            parcel.sends += 1
            if parcel.first_sent is None:
                parcel.first_sent = now
            self._sent.pop(parcel.id, None)
            self._sent[parcel.id] = parcel
            size -= len(parcel.data)
            taken.append(parcel)
        return taken

    def ack(self, parcel_id: int) -> None:
        """Finish a parcel. The id of one that is done, or was never sent, changes nothing."""
        parcel = self._sent.pop(parcel_id, None)
        if parcel is None:
            return
        parcel.done = True
        window = self._windows[parcel.partition]
        del window.parcels[parcel_id]
        window.events -= parcel.events
        window.bytes -= len(parcel.data)
        lane = window.lanes[parcel.lane]
        lane.released -= 1
        lane.blocked = False
        while lane.waiting and self._release(lane, lane.waiting[0]):
            lane.waiting.popleft()
        if not lane.released:
            del window.lanes[parcel.lane]

    def resend(self, parcels: list[Envelope]) -> None:
        """Put parcels that are in flight back at the head of the queue, in order."""
        for parcel in sorted(parcels, key=lambda parcel: parcel.id, reverse=True):
            if parcel.holder is not None and not parcel.done:
                parcel.holder = None
                self._ready.appendleft(parcel)

    def held_by(self, holder: object) -> list[Envelope]:
        return [parcel for parcel in self._sent.values() if parcel.holder is holder]

    def sent_before(self, time: float) -> list[Envelope]:
        return [parcel for parcel in self._sent.values() if parcel.last_sent < time]

    def oldest_wait(self, now: float) -> float:
        """How long ago the oldest parcel that has no ack was first sent."""
        times = (each.first_sent for each in self._sent.values() if each.first_sent is not None)
        return now - min(times, default=now)

    def unfinished(self, partition: int) -> Iterator[Span]:
        if window := self._windows.get(partition):
            for parcel in window.parcels.values():
                yield Span(parcel.start, parcel.end, parcel.written_at)

    def forget(self) -> None:
        """Drop everything: the partitions are no longer ours."""
        for parcel in self._sent.values():
            parcel.done = True
        self._windows.clear()
        self._ready.clear()
        self._sent.clear()

    def _release(self, lane: _OrderingKey, parcel: Envelope) -> bool:
        if lane.blocked or (parcel.barrier and lane.released):
            return False
        lane.released += 1
        lane.blocked = parcel.barrier
        self._ready.append(parcel)
        return True
