"""The chunks that the live reader took last, for clients that are a little behind."""

from collections.abc import Mapping

from streams.consumer.transactions import Boundary
from streams.gateway.subscribe.messages import Chunk
from streams.runtime.kafka.reader import Offsets

RECENT_BYTES = 32 << 20


class RecentChunks:
    """Everything between the offsets `starts` and `ends`, numbered in the order of sending."""

    def __init__(self, start: Mapping[int, Boundary]) -> None:
        self.starts: Offsets = {number: at.offset for number, at in start.items()}
        self.ends: Offsets = dict(self.starts)
        self.next = 0  # the number of the next to be added
        self.last_us = 0
        self._chunks: dict[int, Chunk] = {}
        self._size = 0
        self._lacks_until = max(at.time for at in start.values())  # the latest commit not held

    def add(self, chunk: Chunk) -> None:
        self._chunks[self.next] = chunk
        self.next += 1
        self.ends[chunk.partition], self.last_us = chunk.end, chunk.last_us
        self._size += chunk.size
        while self._size > RECENT_BYTES:
            oldest = self._chunks.pop(self.next - len(self._chunks))
            self._size -= oldest.size
            self.starts[oldest.partition] = oldest.end
            self._lacks_until = max(self._lacks_until, oldest.committed_at)

    def get(self, number: int) -> Chunk | None:
        return self._chunks.get(number)

    def offsets_since(self, time: int) -> Offsets | None:
        """Where the commits from `time` on begin, unless some may be older than what is held."""
        if time <= self._lacks_until:
            return None
        offsets = dict(self.ends)
        for chunk in reversed(self._chunks.values()):
            if chunk.committed_at >= time:
                offsets[chunk.partition] = chunk.start
        return offsets

    def reaches(self, offsets: Offsets) -> bool:
        return all(offsets[number] >= start for number, start in self.starts.items())

    def first_after(self, offsets: Offsets) -> int:
        """The number of the first chunk that lies beyond `offsets`, which it must reach."""
        lacking = {number for number, end in self.ends.items() if offsets[number] < end}
        number = self.next
        while lacking:
            number -= 1
            chunk = self._chunks[number]
            if chunk.start <= offsets[chunk.partition]:
                lacking.discard(chunk.partition)
        return number
