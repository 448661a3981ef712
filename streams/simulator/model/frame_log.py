"""A host's numbered frames, and the subscribers who read them."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from threading import RLock
from typing import NamedTuple
from weakref import WeakSet

from streams.simulator.model import frames
from streams.simulator.model.exchange import Answer
from streams.simulator.model.frames import Frame


class LogEntry(NamedTuple):
    seq: int
    frame: Frame
    time: float


class FrameLog:
    """The replay window. Past `window` frames, the oldest tenth is dropped."""

    def __init__(self, lock: RLock) -> None:
        self.lock = lock
        self.window = 200_000
        self.seq = 0
        self.entries: list[LogEntry] = []
        self.subscriptions: WeakSet[Subscription] = WeakSet()
        self.trimmed_to = 0
        self.trimmed_at = -1.0
        """The time of the newest frame that has left the window."""
        self._deferred: deque[Callable[[], None]] = deque()

    def defer(self, append: Callable[[], None]) -> None:
        """Put off appending until somebody reads, so that an unused log costs next to nothing."""
        self._deferred.append(append)
        if self.subscriptions:
            self.catch_up()
        elif len(self._deferred) > self.window:
            self._deferred.popleft()

    def catch_up(self) -> None:
        with self.lock:
            waiting, self._deferred = self._deferred, deque()
            for append in waiting:
                append()

    @property
    def frames(self) -> list[tuple[int, bytes]]:
        with self.lock:
            return [(seq, frame.numbered(seq)) for seq, frame, _ in self.entries]

    def append(self, frame: Frame, now: float) -> None:
        self.seq += 1
        self.entries.append(LogEntry(self.seq, frame, now))
        if len(self.entries) > self.window:
            self.trim(self.window - self.window // 10)
        for subscription in self.subscriptions:
            subscription.wake()

    def after(self, seq: int, limit: int | None = None) -> list[LogEntry]:
        start = bisect_right(self.entries, seq, key=attrgetter("seq"))
        return self.entries[start : None if limit is None else start + limit]

    def count_before(self, time: float) -> int:
        return bisect_left(self.entries, time, key=attrgetter("time"))

    def trim(self, keep: int) -> None:
        self.catch_up()
        excess = len(self.entries) - keep
        if excess > 0:
            self.trimmed_to, _, self.trimmed_at = self.entries[excess - 1]
            del self.entries[:excess]

    def erase(self, did: str) -> None:
        self.entries = [entry for entry in self.entries if entry.frame.did != did]

    def reset(self) -> None:
        self.catch_up()
        self.drop_subscribers()
        self.entries = []
        self.seq = self.trimmed_to = 0

    def drop_subscribers(self) -> None:
        for subscription in list(self.subscriptions):
            subscription.close()

    def subscribe(self, cursor: str | None, *, announces: bool) -> "Subscription":
        """Start after `cursor`. A PDS announces one outside the window; a relay says nothing."""
        subscription = Subscription(self)
        self.subscriptions.add(subscription)
        if cursor is None:
            return subscription
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 20):
            subscription.fail("InvalidRequest", "The cursor must be an integer.")
        elif int(cursor) <= self.seq:
            subscription.position = int(cursor)
            if announces and subscription.position < self.trimmed_to:
                text = "Requested cursor exceeded limit. Possibly missing events"
                subscription.first_message = frames.notice("OutdatedCursor", text)
        elif announces:
            subscription.fail("FutureCursor", "Cursor in the future.")
        return subscription


class Subscription:
    """One WebSocket connection; by default, to `subscribeRepos`."""

    def __init__(self, log: FrameLog, refusal: Answer | None = None) -> None:
        self._log = log
        self.refusal = refusal
        """The HTTP answer that came in place of an upgrade."""
        self.delay = 0.0
        self.position = log.seq
        self.first_message: bytes | None = None
        self.error: str | None = None
        """The reason with which the host closes the stream."""
        self.close_code = 1008
        self.text = False
        self.deflate = False
        """Whether the host accepts an offer of permessage-deflate."""
        self.protocols: tuple[str, ...] = ()
        self.pings = True
        self.waiting = False
        """Nothing is sent until the client has spoken."""
        self.closed = refusal is not None
        self.silent = False
        self.wake: Callable[[], None] = lambda: None
        """Called, on any thread, when there is something new to read or the stream is closed."""

    def read(self, limit: int | None = None) -> list[bytes]:
        """The messages that have not been read yet."""
        with self._log.lock:
            if self.closed or self.silent:
                return []
            messages = [self.first_message] if self.first_message else []
            self.first_message = None
            if self.error:
                self.close()
                return messages
            while not self.waiting and (limit is None or len(messages) < limit):
                entries = self._log.after(self.position, limit and limit - len(messages))
                if not entries:
                    break
                self.position = entries[-1].seq
                messages += (each for each in map(self.render, entries) if each is not None)
            return messages

    def render(self, entry: LogEntry) -> bytes | None:
        """The message for an entry, or None if this subscriber gets none."""
        return entry.frame.numbered(entry.seq)

    def send(self, text: str | bytes) -> None:
        """Take a text message from the client. Only a Jetstream heeds any."""

    def fail(self, error: str, message: str) -> None:
        """End with an error frame."""
        self.first_message = frames.error(error, message)
        self.end(error, self.close_code)

    def end(self, reason: str, code: int) -> None:
        self.error, self.close_code = reason, code
        self.wake()

    def close(self) -> None:
        with self._log.lock:
            self.closed = True
            self._log.subscriptions.discard(self)
            self.wake()
