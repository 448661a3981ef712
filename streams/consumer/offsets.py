"""How far a consumer of `events` has come in one partition, and how that is committed.

The committed offset is the lowest that is not finished, as any Kafka tool expects. The commit's
metadata adds what is finished beyond it, so that one stubborn event does not have everything after
it repeated at each reconnection, and the time up to which the consumer has seen every delete.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError

from streams.runtime.kafka.reader import Record

MAX_SPANS = 100  # so that the metadata stays under the 4,096 characters that brokers allow


class Span(NamedTuple):
    """Offsets from `start` up to `end` that were read but are not finished."""

    start: int
    end: int
    written_at: float


class CommittedOffset(BaseModel):
    """Everything below `read` is finished, except for what lies in an `open` span."""

    v: Literal[1] = 1
    read: int
    open: list[tuple[int, int]] = []
    as_of: float
    # When the newest record below `read` was written, or 0 if that is not known.
    newest: float = Field(default=0, exclude_if=lambda time: not time)

    @classmethod
    def restore(cls, offset: int, metadata: str | None, now: float) -> Self:
        """From a commit. One that another tool made lacks our metadata, and is a fresh start."""
        try:
            committed = cls.model_validate_json(metadata or "")
        except ValidationError:
            return cls(read=offset, as_of=now)
        return committed if committed.offset == offset else cls(read=offset, as_of=now)

    @property
    def offset(self) -> int:
        return self.open[0][0] if self.open else self.read

    def remaining(self, end: int) -> int:
        """How many offsets below `end` are not finished."""
        return sum(stop - start for start, stop in self.open) + max(0, end - self.read)

    def cut_at(self, offset: int) -> Self:
        """With nothing finished from `offset` on."""
        spans = [(start, min(end, offset)) for start, end in self.open if start < offset]
        return self.model_copy(update={"read": min(self.read, offset), "open": spans})

    def unfinished(self, batch: list[Record]) -> list[Record]:
        if batch[0].offset > self.read:
            return batch
        return [record for record in batch if self._is_unfinished(record)]

    def _is_unfinished(self, record: Record) -> bool:
        # A tombstone goes with the delete before it, which compaction may since have removed.
        earliest = record.offset - (record.value is None)
        return record.offset >= self.read or any(
            start <= record.offset and earliest < end for start, end in self.open
        )


class OffsetTracker:
    """One partition, from when a member is given it."""

    def __init__(self, initial: CommittedOffset) -> None:
        self.initial = initial
        self.position = initial.offset  # the next offset to fetch
        self.as_of = initial.as_of
        self.newest = initial.newest

    def advance(self, position: int, time: float = 0) -> None:
        """Everything below `position`, and everything written before `time`, has been read."""
        self.position = position
        self.as_of = max(self.as_of, time)

    def to_commit(self, unfinished: Iterable[Span]) -> CommittedOffset:
        """What to commit, given the spans that the consumer still holds, in order."""
        before = self.initial
        not_reread = (
            Span(max(start, self.position), end, 0)
            for start, end in before.open
            if end > self.position
        )
        read = max(self.position, before.read)
        committed = CommittedOffset(read=read, as_of=self.as_of, newest=self.newest)
        spans = committed.open
        for start, end, written_at in chain(unfinished, not_reread):
            if not spans:
                committed.as_of = max(before.as_of, written_at)
            if spans and spans[-1][1] >= start:
                spans[-1] = spans[-1][0], end
            elif len(spans) < MAX_SPANS:
                spans.append((start, end))
            else:
                committed.read = start
                break
        return committed
