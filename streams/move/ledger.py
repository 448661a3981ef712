"""What was written to one partition, in little memory, to compare with what can be read back."""

from bisect import bisect_left
from collections.abc import Sequence

from streams.runtime.kafka.reader import Record

BLOCK = 1 << 14  # offsets


class Ledger:
    """For each block of offsets, how many records it has and the sum of their hashes."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: dict[int, tuple[int, int]] = {}

    def append(self, records: Sequence[Record]) -> None:
        """Note records that take the next offsets."""
        self._add(range(self.count, self.count + len(records)), records)

    def found(self, records: Sequence[Record]) -> None:
        """Note records that were read at their own offsets."""
        self._add([record.offset for record in records], records)

    def first_difference(self, found: "Ledger") -> int | None:
        """Where the first block that differs begins. One that Kafka has thinned out passes."""
        for block in sorted(self._blocks.keys() | found._blocks.keys()):
            ours, theirs = self._blocks.get(block, (0, 0)), found._blocks.get(block, (0, 0))
            if ours != theirs and theirs[0] >= ours[0]:
                return block * BLOCK
        return None

    def _add(self, offsets: Sequence[int], records: Sequence[Record]) -> None:
        self.count += len(records)
        start = 0
        while start < len(records):
            block = offsets[start] // BLOCK
            stop = bisect_left(offsets, (block + 1) * BLOCK, start)
            hashes = [
                hash((offset, each.timestamp, each.key, each.value, *each.headers))
                for offset, each in zip(offsets[start:stop], records[start:stop], strict=True)
            ]
            count, total = self._blocks.get(block, (0, 0))
            self._blocks[block] = count + len(hashes), total + sum(hashes)
            start = stop
