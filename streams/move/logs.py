"""Reading partitions to their end, through a broker's restart or a change of leader."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import Record

T = TypeVar("T")

PATIENCE = 60  # seconds
RETRY_DELAY = 0.25


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    began = time.monotonic()
    while True:
        try:
            return await attempt()
        except clients.KAFKA_ERRORS as error:
            await _wait_or_raise(error, began)


async def read_span(
    logs: PartitionLogs, source: Source, start: int, end: int
) -> AsyncIterator[list[Record]]:
    """The committed records between two offsets, in batches that are not empty."""
    last_progress = time.monotonic()
    while start < end:
        try:
            # A new leader may not serve all at first, so only a read that finds nothing ends this.
            if (await logs.extents([source[0]]))[source].stable < end:
                raise TimeoutError(f"{source[0]} no longer reaches offset {end}")
            before = start
            async for batch in logs.read(source, start, end):
                if batch:
                    yield batch
                    start, last_progress = batch[-1].offset + 1, time.monotonic()
            if start == before:
                return
        except KeyError:
            raise TopicsUnfit(f"The topic {source[0]} was deleted during the move.") from None
        except clients.KAFKA_ERRORS as error:
            await _wait_or_raise(error, last_progress)


async def _wait_or_raise(error: Exception, since: float) -> None:
    if not clients.is_retriable(error) or time.monotonic() > since + PATIENCE:
        raise error
    await asyncio.sleep(RETRY_DELAY)
