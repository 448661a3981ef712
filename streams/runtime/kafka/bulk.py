"""Filling empty topics with copied records."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

from aiokafka import AIOKafkaProducer

from streams.runtime.kafka import clients
from streams.runtime.kafka.clients import Record
from streams.settings import KafkaSettings

_PATIENCE = 120  # seconds for a write


class BulkWriter:
    """Keeps each record's timestamp. It uses no transaction, so offsets have no holes."""

    def __init__(self, producer: AIOKafkaProducer, prefix: str) -> None:
        self._producer = producer
        self._prefix = prefix
        self._acks: list[asyncio.Future[Any]] = []

    async def send(self, topic: str, shares: Sequence[Sequence[Record]]) -> None:
        """Send each partition its records. They are on their way while the caller gets more."""
        batches = [self._pack(share) for share in shares]
        await self.flush()
        async with asyncio.timeout(_PATIENCE):
            for turn in range(max(map(len, batches))):
                for number, queue in enumerate(batches):
                    if turn < len(queue):
                        name = self._prefix + topic
                        ack = await self._producer.send_batch(queue[turn], name, partition=number)
                        ack.add_done_callback(lambda done: done.cancelled() or done.exception())
                        self._acks.append(ack)
        await asyncio.sleep(0)

    async def flush(self) -> None:
        acks, self._acks = self._acks, []
        async with asyncio.timeout(_PATIENCE):
            await asyncio.gather(*acks)

    def _pack(self, records: Sequence[Record]) -> list[Any]:
        """As `BatchProducer` does, through the compiled builder."""
        batches: list[Any] = []
        start = 0
        while start < len(records):
            batch = self._producer.create_batch()
            append, count = batch._builder.append, 0
            for each in islice(records, start, None):  # the first always fits
                if append(count, each.timestamp, each.key, each.value, list(each.headers)) is None:
                    break
                count += 1
            batch._relative_offset = count
            batches.append(batch)
            start += count
        return batches


@asynccontextmanager
async def open_bulk_writer(settings: KafkaSettings) -> AsyncIterator[BulkWriter]:
    async with clients.producer(settings) as producer:
        yield BulkWriter(producer, settings.topic_prefix)
