"""Reading a topic's partitions as one stream, by time."""

import heapq
from collections.abc import AsyncIterator, Sequence

from streams.runtime.kafka.reader import Record

BATCH_RECORDS = 10_000
BATCH_BYTES = 2 << 20


async def by_time(partitions: Sequence[AsyncIterator[list[Record]]]) -> AsyncIterator[list[Record]]:
    """Each partition keeps its order, and records that were written together stay together.

    Timestamps are cursors to some readers, so a partition that is made of several must still have
    them in order. The batches that come in must not be empty.
    """
    # The next record's timestamp, the partition, its batch, and the next record's index there.
    heads: list[tuple[int, int, list[Record], int]] = []
    for number, partition in enumerate(partitions):
        if first := await anext(partition, None):
            heapq.heappush(heads, (first[0].timestamp, number, first, 0))

    merged: list[Record] = []
    size = 0
    while heads:
        _, number, batch, start = heapq.heappop(heads)
        limit = heads[0][0] if heads else float("inf")
        while batch:
            stop = start
            while stop < len(batch) and (record := batch[stop]).timestamp <= limit:
                stop += 1
                size += len(record.value or b"")
            merged += batch[start:stop]
            if len(merged) >= BATCH_RECORDS or size >= BATCH_BYTES:
                yield merged
                merged, size = [], 0
            if stop < len(batch):
                heapq.heappush(heads, (batch[stop].timestamp, number, batch, stop))
                break
            batch, start = await anext(partitions[number], []), 0
    if merged:
        yield merged
