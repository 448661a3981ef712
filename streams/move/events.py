"""The events, shared out among other partitions, and where their readers go on. No Kafka here."""

from collections.abc import Mapping, Sequence

from streams.consumer.events import did_of
from streams.move.rules import Resize
from streams.runtime.kafka.reader import Record


class EventRouter:
    """Takes the records in the order in which they are written to topics that were empty.

    `groups` has each consumer group's first unfinished offset, by old partition.
    """

    def __init__(self, resize: Resize, groups: Mapping[str, Sequence[int]]) -> None:
        self.ends = [0] * resize.new
        self._resize = resize
        self._groups = groups
        self._read = [0] * resize.old
        self._resume: dict[str, dict[int, int]] = {name: {} for name in groups}

    def route(self, records: Sequence[Record]) -> list[list[Record]]:
        """The records of each new partition."""
        shares: list[list[Record]] = [[] for _ in self.ends]
        read, owner = self._read, self._resize.owner
        repo, share = b"", shares[0]
        for record in records:
            key = record.key or b""
            if not (repo and key.startswith(repo)):  # a backfill has long runs of one DID
                did = did_of(key)
                repo, share = b"at://%b/" % did, shares[owner(did)]
            share.append(record)
            read[record.partition] = record.offset + 1

        for name, committed in self._groups.items():
            if any(map(int.__lt__, committed, read)):
                self._find_unfinished(shares, committed, self._resume[name])
        self.ends = [end + len(share) for end, share in zip(self.ends, shares, strict=True)]
        return shares

    def offsets_of(self, group: str) -> list[int]:
        """In each new partition, the first record that the group had not finished, or the end."""
        return [self._resume[group].get(number, end) for number, end in enumerate(self.ends)]

    def _find_unfinished(
        self, shares: list[list[Record]], committed: Sequence[int], found: dict[int, int]
    ) -> None:
        for number, share in enumerate(shares):
            if number not in found:
                for index, record in enumerate(share):
                    if record.offset >= committed[record.partition]:
                        found[number] = self.ends[number] + index
                        break
