"""A host's numbered frames, and the subscribers who read them."""

from bisect import bisect_right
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
        self._trimmed_to = 0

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

    def trim(self, keep: int) -> None:
        excess = len(self.entries) - keep
        if excess > 0:
            self._trimmed_to = self.entries[excess - 1].seq
            del self.entries[:excess]

    def erase(self, did: str) -> None:
        self.entries = [entry for entry in self.entries if entry.frame.did != did]

    def reset(self) -> None:
        self.drop_subscribers()
        self.entries = []
        self.seq = self._trimmed_to = 0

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
            if announces and subscription.position < self._trimmed_to:
                text = "Requested cursor exceeded limit. Possibly missing events"
                subscription.first_message = frames.notice("OutdatedCursor", text)
        elif announces:
            subscription.fail("FutureCursor", "Cursor in the future.")
        return subscription


class Subscription:
    """One `subscribeRepos` connection."""

    def __init__(self, log: FrameLog, refusal: Answer | None = None) -> None:
        self._log = log
        self.refusal = refusal
        """The HTTP answer that came in place of an upgrade."""
        self.delay = 0.0
        self.position = log.seq
        self.first_message: bytes | None = None
        self.error: str | None = None
        """The name of the error frame that ends the stream."""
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
            room = None if limit is None else max(limit - len(messages), 0)
            for seq, frame, _ in self._log.after(self.position, room):
                messages.append(frame.numbered(seq))
                self.position = seq
            return messages

    def fail(self, error: str, message: str) -> None:
        self.error = error
        self.first_message = frames.error(error, message)

    def close(self) -> None:
        with self._log.lock:
            self.closed = True
            self._log.subscriptions.discard(self)
            self.wake()
