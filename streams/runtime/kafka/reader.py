"""Reading a topic between two offsets, outside any group. Only committed messages are seen."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import clients
from streams.settings import KafkaSettings

NoSuchTopic = TopicsUnfit
Record = clients.Record
Offsets = dict[int, int]  # by partition

_BATCH = 2000


class Reader:
    """One topic. It serves one `read` at a time."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str, partitions: int) -> None:
        self.partitions = partitions
        self._consumer = consumer
        self._all = [TopicPartition(topic, number) for number in range(partitions)]

    async def starts(self) -> Offsets:
        return _numbered(await self._consumer.beginning_offsets(self._all))

    async def ends(self) -> Offsets:
        """Where what is committed ends: an open transaction lies beyond it."""
        return _numbered(await self._consumer.end_offsets(self._all))

    async def at_time(self, time: float) -> Offsets:
        """The first offsets written at or after a Unix time, or else the ends."""
        ends = await self.ends()
        asked = dict.fromkeys(self._all, max(0, int(time * 1000)))
        found = _numbered(await self._consumer.offsets_for_times(asked))
        return {n: min(found[n].offset, end) if found[n] else end for n, end in ends.items()}

    async def read(
        self, start: Mapping[int, int], end: Mapping[int, int] | None = None
    ) -> AsyncIterator[list[Record]]:
        """Batches, each of one partition of `start`: up to `end`, or with none, for ever."""
        left = [self._all[n] for n in start if end is None or start[n] < end[n]]
        if not left:
            return
        self._consumer.assign(left)
        for partition in left:
            self._consumer.seek(partition, start[partition.partition])
        while left:
            patience = 1000 if end is None else 20
            batches = await self._consumer.getmany(*left, timeout_ms=patience, max_records=_BATCH)
            for partition, batch in batches.items():
                if end is not None and batch[-1].offset >= end[partition.partition]:
                    batch = [record for record in batch if record.offset < end[partition.partition]]
                if batch:
                    yield batch
            # Offsets have holes, so only the position can tell that the end is reached.
            for partition in tuple(left) if end else ():
                if end and await self._consumer.position(partition) >= end[partition.partition]:
                    self._consumer.pause(partition)
                    left.remove(partition)


@asynccontextmanager
async def open_reader(settings: KafkaSettings, topic: str, **options: Any) -> AsyncIterator[Reader]:
    """A reader of a topic, named without the prefix. Raises `NoSuchTopic`."""
    name = settings.topic_prefix + topic
    options.setdefault("fetch_max_wait_ms", 100)
    async with clients.consumer(settings, **options) as consumer:
        partitions = await clients.partition_count(consumer, name)
        await consumer._client.add_topic(name)  # or the first request would fail and back off
        yield Reader(consumer, name, partitions)


async def read_all(settings: KafkaSettings, topic: str, **options: Any) -> list[Record]:
    """Every message that a small topic holds."""
    async with (
        open_reader(settings, topic, fetch_max_wait_ms=50, **options) as reader,
        asyncio.timeout(4 * clients.REQUEST_TIMEOUT),
    ):
        batches = reader.read(await reader.starts(), await reader.ends())
        return [record async for batch in batches for record in batch]


def _numbered(by_partition: Mapping[TopicPartition, Any]) -> dict[int, Any]:
    return dict(sorted((each.partition, value) for each, value in by_partition.items()))
