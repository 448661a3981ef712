"""The messages of one input partition that are fetched and not yet handled."""

from collections import deque

from streams.runtime.api.step import Incoming
from streams.runtime.engine.executor import MAX_INPUTS
from streams.runtime.kafka.fetcher import FetchedBatch

MAX_BYTES = 2 << 20


class InputBuffer:
    """Steps take from the left of `messages`, and then call `taken`."""

    def __init__(self, offset: int) -> None:
        self.messages: deque[Incoming] = deque()
        self.position = self.end = offset
        self.fetched_at = 0.0
        # Set when messages were lost, for the next step to act on.
        self.offset_out_of_range = False
        self._offsets: list[int] = []
        self._size = 0
        self._complete_at = 0.0
        self._watermark = 0.0

    @property
    def offset(self) -> int:
        """The offset below which everything has been taken."""
        return self._offsets[0] if self._offsets else self.position

    @property
    def has_room(self) -> bool:
        return len(self.messages) < MAX_INPUTS and self._size < MAX_BYTES

    def accept(self, batch: FetchedBatch) -> None:
        if batch.start != self.position:
            return
        self.messages += batch.messages
        self._offsets += batch.offsets
        self._size += sum([len(message.value or b"") for message in batch.messages])
        self.position, self.end, self.fetched_at = batch.position, batch.end, batch.at
        self.offset_out_of_range |= batch.offset_out_of_range
        if batch.complete:
            self._complete_at = batch.at

    def taken(self) -> None:
        if count := len(self._offsets) - len(self.messages):
            del self._offsets[:count]
            self._size = sum([len(message.value or b"") for message in self.messages])

    def watermark(self) -> float:
        """The time before which every message has been taken."""
        known = self._complete_at
        if self.messages:
            known = min(self.messages[0].time, self.fetched_at)  # a producer's clock may be fast
        self._watermark = max(self._watermark, known)
        return self._watermark

    def lag(self, now: float) -> float:
        """The age of the oldest message not yet taken."""
        if self.messages:
            return max(now - self.messages[0].time, 0)
        return now - self._watermark if self.position < self.end and self._watermark else 0
