"""Puts the partitions' transactions in one order, and gives each event a `time_us` to resume from.

A client keeps one number, yet stands for a place in every partition. So an event's `time_us` is not
only when it was committed, but a promise: all that the client has yet to be sent was or will be
committed after `resume_time(time_us)`. Nothing is stored, and any replica can keep the promise.

It is kept without holding an event back. While some partition may yet show an earlier commit,
because it has an open transaction, is behind, or cannot be reached, `time_us` only creeps on from
that partition's time. Commit times are the brokers', so no worker's or gateway's clock matters.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from streams.consumer.transactions import Boundary, PartitionNews, Transaction
from streams.gateway.subscribe.messages import Chunk
from streams.runtime.kafka.reader import Record

REWIND_MS = 2000  # covers `_CREEP_US`, and brokers whose clocks differ by a second
_CREEP_US = 500_000  # how far past a commit time `time_us` may go in order to keep rising
# For a partition that has had an open transaction since we first looked: its marker may be stamped
# and still wait for a follower, for as long as Kafka's `replica.lag.time.max.ms`.
_REPLICATION_SECONDS = 30
CHUNK_BYTES = 128 << 10
_RECORD_BYTES = 500  # about what a record takes in memory besides its value


def resume_time(cursor: int) -> int:
    """The earliest commit, in Unix milliseconds, that a client with this cursor may lack."""
    return max(0, cursor // 1000 - REWIND_MS)


@dataclass
class _Lane:
    position: int  # all before this offset has been taken
    floor: float  # no transaction that is yet to be fetched was committed before this
    since: int  # those before the first of this time are not wanted
    complete_at: float = -math.inf  # monotonic: when nothing more was written
    behind: bool = True
    answered: bool = False
    # Commit time, end offset, bytes and records.
    queue: deque[tuple[int, int, int, list[Record]]] = field(default_factory=deque)


class Timeline:
    """If `patient`, it waits for partitions that are behind, so that a replay has true times."""

    def __init__(self, start: Mapping[int, Boundary], since: int = 0, *, patient: bool) -> None:
        self.broken_by = 0  # milliseconds by which the latest chunk broke the promise
        self._lanes = {n: _Lane(at.offset, max(at.time, since), since) for n, at in start.items()}
        self._patient = patient
        self._newest, self._heard_at = 0, 0.0  # the latest commit, and when that was fetched
        self._safe_us = 0  # all that is yet to be taken was or will be committed after this
        self._last_us = 0

    @property
    def wanted(self) -> list[int]:
        """The partitions to fetch."""
        return [number for number, lane in self._lanes.items() if not lane.queue]

    @property
    def behind(self) -> bool:
        return any(lane.behind for lane in self._lanes.values())

    def add(self, answer: Sequence[PartitionNews], now: float) -> None:
        """Take what one broker said in one answer. `now` is monotonic."""
        newest = max((each.time for part in answer for each in part.transactions), default=0)
        if newest > self._newest:
            self._newest, self._heard_at = newest, now
        for part in answer:
            lane = self._lanes[part.partition]
            lane.behind, lane.answered = part.behind, True
            for transaction in part.transactions:
                lane.floor = max(lane.floor, transaction.time)
                if transaction.time >= lane.since:
                    lane.since = 0
                    lane.queue.extend(_split(transaction))
                else:  # a worker's clock is ahead, and has misled the index of times
                    lane.queue.append((transaction.time, transaction.end, 0, []))
            if part.complete:
                lane.floor, lane.complete_at = max(lane.floor, newest), part.asked_at
            elif not (part.behind or part.failed) and lane.complete_at == -math.inf:
                lane.complete_at = part.asked_at - _REPLICATION_SECONDS

    def take(self) -> Chunk | None:
        """The next chunk, or None if there must be a fetch first."""
        heads, bound = [], math.inf
        for number, lane in self._lanes.items():
            if lane.queue:
                heads.append((lane.queue[0][0], number))
            elif not lane.answered or (lane.behind and self._patient):
                return None
            else:
                # The brokers' clocks showed at least this when the partition was last complete.
                then = self._newest + (lane.complete_at - self._heard_at) * 1000
                bound = min(bound, max(lane.floor, then))
        if not heads:
            return None
        number = min(heads)[1]
        lane = self._lanes[number]
        committed_at, end, size, records = lane.queue.popleft()
        self._safe_us = max(self._safe_us, int(min(committed_at, bound)) * 1000)
        chunk = Chunk(
            records,
            partition=number,
            start=lane.position,
            end=end,
            size=size + _RECORD_BYTES,
            committed_at=committed_at,
            first_us=max(self._last_us + 1, self._safe_us),
            limit_us=self._safe_us + _CREEP_US,
        )
        self.broken_by = max(0, resume_time(self._last_us) - committed_at)
        lane.position, self._last_us = end, chunk.last_us
        return chunk


def _split(transaction: Transaction) -> Iterator[tuple[int, int, int, list[Record]]]:
    """Always at the same offsets, so that a replay and the live reader agree on them."""
    time, end, records = transaction
    first = size = 0
    for index, record in enumerate(records):
        if record.value is not None:  # a tombstone stays with its delete
            if size >= CHUNK_BYTES:
                yield time, record.offset, size, records[first:index]
                first, size = index, 0
            size += len(record.value)
        size += _RECORD_BYTES
    yield time, end, size, records[first:]
