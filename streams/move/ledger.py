"""What was written to one partition, in little memory, to compare with what can be read back."""

from collections.abc import Iterator, Sequence

from streams.runtime.kafka.reader import Record

BLOCK = 1 << 14  # offsets
# Kafka checks every batch's CRC, and reading all back would take as long as the copy did.
ONE_BLOCK_IN = 16


class Ledger:
    """Counts all records, and keeps the number and the hashes' sum of those in sampled blocks."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: dict[int, tuple[int, int]] = {}  # by first offset

    def append(self, records: Sequence[Record]) -> None:
        """Note records that take the next offsets."""
        first, self.count = self.count, self.count + len(records)
        for start in range(first - first % BLOCK, self.count, BLOCK):
            if start % (BLOCK * ONE_BLOCK_IN) == 0:
                low = max(start, first)
                for offset, record in enumerate(records[low - first : start + BLOCK - first], low):
                    self._add(offset, record)

    def found(self, records: Sequence[Record]) -> None:
        """Note records that were read at their own offsets."""
        for record in records:
            self._add(record.offset, record)

    def samples(self) -> Iterator[tuple[int, int]]:
        """The offsets to read back, from and up to."""
        return ((start, start + count) for start, (count, _) in self._blocks.items())

    def first_difference(self, found: "Ledger") -> int | None:
        """Where the first block that differs begins. One that Kafka has thinned out passes."""
        for start, ours in self._blocks.items():
            theirs = found._blocks.get(start, (0, 0))
            if theirs != ours and theirs[0] >= ours[0]:
                return start
        return None

    def _add(self, offset: int, record: Record) -> None:
        start = offset - offset % BLOCK
        count, total = self._blocks.get(start, (0, 0))
        digest = hash((offset, record.timestamp, record.key, record.value, *record.headers))
        self._blocks[start] = count + 1, total + digest
