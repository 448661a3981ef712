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
    """What is sent and acked as one: an event, or with acks off, consecutive events."""

    id: int
    partition: int
    start: int  # it covers the offsets from `start` up to, but not including, `end`
    end: int
    written_at: float
    ordering_key: bytes  # order holds among the envelopes that share one
    barrier: bool
    data: bytes
    events: int = 1
    first_sent: float | None = None
    last_sent: float = 0
    sends: int = 0
    subscriber: object = None  # the one that has it in flight
    done: bool = False


@dataclass(slots=True)
class _KeyQueue:
    released: int = 0  # envelopes that are ready or in flight
    blocked: bool = False  # whether the one released is a barrier
    waiting: deque[Envelope] | None = None  # made on demand: most keys never need one


@dataclass(slots=True)
class _AckWindow:
    envelopes: dict[int, Envelope] = field(default_factory=dict)  # by id, oldest first
    queues: dict[bytes, _KeyQueue] = field(default_factory=dict)
    events: int = 0
    bytes: int = 0


def event_id(partition: int, offset: int, partitions: int) -> int:
    """The same on every delivery and on every replica, and never zero."""
    return offset * partitions + partition + 1


class Outbox:
    """Every envelope that awaits an ack. Acked ones take no room, however old the oldest is."""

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
        return sum(envelope.subscriber is not None for envelope in self._sent.values())

    def has_room(self, partition: int) -> bool:
        window = self._windows.get(partition)
        return not window or (window.events < self._max_events and window.bytes < self._max_bytes)

    def add(self, envelope: Envelope) -> None:
        """Take the next envelope of a partition."""
        window = self._windows.get(envelope.partition)
        if window is None:
            window = self._windows[envelope.partition] = _AckWindow()
        window.envelopes[envelope.id] = envelope
        window.events += envelope.events
        window.bytes += len(envelope.data)
        queue = window.queues.get(envelope.ordering_key)
        if queue is None:
            queue = window.queues[envelope.ordering_key] = _KeyQueue()
        if not queue.waiting and self._release(queue, envelope):
            return
        if queue.waiting is None:
            queue.waiting = deque()
        queue.waiting.append(envelope)

    def take(self, subscriber: object, count: int, size: int, now: float) -> list[Envelope]:
        """Hand out up to `count` envelopes to send, stopping once they come to `size` bytes."""
        taken: list[Envelope] = []
        while self._ready and len(taken) < count and size > 0:
            envelope = self._ready.popleft()
            if envelope.done:
                continue
            envelope.subscriber, envelope.last_sent = subscriber, now
            envelope.sends += 1
            if envelope.first_sent is None:
                envelope.first_sent = now
            self._sent.pop(envelope.id, None)
            self._sent[envelope.id] = envelope
            size -= len(envelope.data)
            taken.append(envelope)
        return taken

    def ack(self, envelope_id: int) -> None:
        """Finish an envelope. The id of one that is done, or was never sent, changes nothing."""
        envelope = self._sent.pop(envelope_id, None)
        if envelope is None:
            return
        envelope.done = True
        window = self._windows[envelope.partition]
        del window.envelopes[envelope_id]
        window.events -= envelope.events
        window.bytes -= len(envelope.data)
        queue = window.queues[envelope.ordering_key]
        queue.released -= 1
        queue.blocked = False
        while queue.waiting and self._release(queue, queue.waiting[0]):
            queue.waiting.popleft()
        if not queue.released:
            del window.queues[envelope.ordering_key]

    def resend(self, envelopes: list[Envelope]) -> None:
        """Put envelopes that are in flight back before all that are ready, in order."""
        for envelope in sorted(envelopes, key=lambda envelope: envelope.id, reverse=True):
            if envelope.subscriber is not None and not envelope.done:
                envelope.subscriber = None
                self._ready.appendleft(envelope)

    def in_flight_to(self, subscriber: object) -> list[Envelope]:
        return [envelope for envelope in self._sent.values() if envelope.subscriber is subscriber]

    def sent_before(self, time: float) -> list[Envelope]:
        return [envelope for envelope in self._sent.values() if envelope.last_sent < time]

    def oldest_wait(self, now: float) -> float:
        """How long ago the oldest envelope that has no ack was first sent."""
        times = (each.first_sent for each in self._sent.values() if each.first_sent is not None)
        return now - min(times, default=now)

    def unfinished(self, partition: int) -> Iterator[Span]:
        if window := self._windows.get(partition):
            for envelope in window.envelopes.values():
                yield Span(envelope.start, envelope.end, envelope.written_at)

    def forget(self) -> None:
        """Drop everything: the partitions are no longer ours."""
        for envelope in self._sent.values():
            envelope.done = True
        self._windows.clear()
        self._ready.clear()
        self._sent.clear()

    def _release(self, queue: _KeyQueue, envelope: Envelope) -> bool:
        if queue.blocked or (envelope.barrier and queue.released):
            return False
        queue.released += 1
        queue.blocked = envelope.barrier
        self._ready.append(envelope)
        return True
