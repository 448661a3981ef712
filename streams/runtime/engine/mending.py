"""Brings a table in line with the role's own topic, after one of the two has lost writes.

The partition handles no input meanwhile, so both stand still. The topic is folded on disk, and the
role compares a slice in each step. A row says that this is under way, so a new owner begins again.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from streams.runtime.api.role import OwnTopic, Summarize
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step
from streams.runtime.engine.checkpoint import Checkpoint
from streams.runtime.engine.tables.store import Store
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.writing.producer import as_commit_failed
from streams.runtime.kafka.writing.transactions import PartitionProducer

# The most offsets that are filled, so that a consumer which had read the lost ones misses nothing.
MAX_FILLER = 1_000_000
_FILLER_BATCH = 50_000
_MARKER_DELAY = 0.1  # Kafka answers an abort before it has written the marker


class Mending(Row):
    since: float
    end: int = 0  # of the own topic's partition, before the loss


MENDING = Rows("\0mending", Mending)


async def fold(
    logs: PartitionLogs, source: Source, start: int, end: int, rows: Summarize, into: Store
) -> AsyncIterator[int]:
    """Apply the records between two offsets, and give the offsets that are reached on the way."""
    async for batch in logs.read(source, start, end):
        if batch:
            into.write(dict(filter(None, (rows(each.key or b"", each.value) for each in batch))))
            yield batch[-1].offset


async def mend(
    checkpoint: Checkpoint,
    own: OwnTopic,
    logs: PartitionLogs,
    producer: PartitionProducer,
    scratch: Store,
    old_end: int,
) -> None:
    source = (own.name, checkpoint.partition)
    with as_commit_failed():
        end = await _level(logs, producer, source, old_end)
        async for _ in fold(logs, source, 0, end, own.summarize, scratch):
            pass
    checkpoint.marks.restart_own(end)

    def compare(step: Step, after: str) -> str | None:
        reached = own.mend(step, scratch, after)
        if reached is None:
            MENDING.delete(step, "")
        return reached

    after: str | None = ""
    while after is not None:
        after = await checkpoint.commit_only(partial(compare, after=after))
        await asyncio.sleep(0)


async def _level(
    logs: PartitionLogs, producer: PartitionProducer, source: Source, old_end: int
) -> int:
    """Abort what is left of a transaction, fill the lost offsets, and return the end."""
    while True:
        extent = (await logs.extents([source[0]]))[source]
        gap = old_end + 1 - extent.end
        filler = min(gap, _FILLER_BATCH) if extent.end and 0 < gap <= MAX_FILLER else 0
        if extent.stable < extent.end:
            await producer.abort_remains([source])
        elif filler:
            await producer.own.write_aborted([source] * filler)
        else:
            return extent.end
        await asyncio.sleep(_MARKER_DELAY)
