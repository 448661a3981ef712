"""Filling empty topics with copied records."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
        batches: list[Any] = []
        for record in records:
            while not batches or not batches[-1].append(
                timestamp=record.timestamp,
                key=record.key,
                value=record.value,
                headers=list(record.headers),
            ):
                batches.append(self._producer.create_batch())  # its first record always fits
        return batches


@asynccontextmanager
async def open_bulk_writer(settings: KafkaSettings) -> AsyncIterator[BulkWriter]:
    async with clients.producer(settings) as producer:
        yield BulkWriter(producer, settings.topic_prefix)
