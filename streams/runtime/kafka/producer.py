"""One partition's transactional producer."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.producer import sender

from streams.runtime.api.step import Output
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka import clients
from streams.settings import KafkaSettings

# Also the longest that a dead worker's open transaction holds up readers, if nobody takes over.
TIMEOUT = 30

# A transaction that closely follows another is told to try again; aiokafka would wait 20 ms.
sender.BACKOFF_OVERRIDE = 0.004

# aiokafka asserts when it is used after its sender has failed.
_FAILURES: tuple[type[Exception], ...] = (*clients.KAFKA_ERRORS, AssertionError)
_FORBIDDEN = (errors.TopicAuthorizationFailedError, errors.TransactionalIdAuthorizationFailed)


class CommitFailed(Exception):
    """Kafka failed, or another worker took over. Only the changelog can tell what was committed."""


class TransactionalProducer:
    def __init__(self, producer: AIOKafkaProducer, prefix: str) -> None:
        self._producer = producer
        self._prefix = prefix

    async def commit(self, outputs: Iterable[Output], last: Output) -> int:
        """Write everything in one transaction and return the offset of `last`.

        After `CommitFailed` the writer is of no more use.
        """
        by_target: defaultdict[tuple[str, int], list[Output]] = defaultdict(list)
        for output in outputs:
            by_target[output[:2]].append(output)
        by_target[last[:2]].append(last)
        batches = {
            TopicPartition(self._prefix + topic, partition): self._pack(records)
            for (topic, partition), records in by_target.items()
        }
        with _interruptions():
            async with asyncio.timeout(TIMEOUT):
                await self._producer.begin_transaction()
                acks = await self._send(batches)
                # aiokafka would commit a transaction of which some batch was refused.
                await asyncio.gather(*(ack for each in acks.values() for ack in each))
                await self._producer.commit_transaction()
        target = TopicPartition(self._prefix + last[0], last[1])
        return int(acks[target][-1].result().offset + batches[target][-1].record_count() - 1)

    async def _send(self, batches: dict[TopicPartition, list[Any]]) -> dict[Any, list[Any]]:
        """Queue every target's first batch before any second, so that they share requests."""
        acks: dict[TopicPartition, list[Any]] = {target: [] for target in batches}
        for turn in range(max(map(len, batches.values()))):
            for target, queue in batches.items():
                if turn < len(queue):
                    ack = await self._producer.send_batch(
                        queue[turn], target.topic, partition=target.partition
                    )
                    ack.add_done_callback(lambda done: done.cancelled() or done.exception())
                    acks[target].append(ack)
        return acks

    def _pack(self, records: Sequence[Output]) -> list[Any]:
        """Fill batches through their compiled builder: its Python wrapper triples the cost."""
        now = int(time.time() * 1000)
        none: list[tuple[str, bytes]] = []
        batches = [self._producer.create_batch()]
        append, count = batches[-1]._builder.append, 0
        for _, _, key, value, headers in records:
            listed = list(headers) if headers else none
            if append(count, now, key, value, listed) is None:
                batches[-1]._relative_offset = count
                batches.append(self._producer.create_batch())
                append, count = batches[-1]._builder.append, 0
                append(count, now, key, value, listed)  # the first always fits
            count += 1
        batches[-1]._relative_offset = count
        return batches


@asynccontextmanager
async def writer(
    settings: KafkaSettings, role: str, partition: int
) -> AsyncIterator[TransactionalProducer]:
    """Become a partition's only writer: this fences the last, and settles its transaction."""
    opening = clients.producer(
        settings,
        transactional_id=f"{settings.topic_prefix}{role}-{partition}",
        transaction_timeout_ms=TIMEOUT * 1000,
    )
    async with AsyncExitStack() as stack:
        with _interruptions():
            async with asyncio.timeout(TIMEOUT):
                producer = await stack.enter_async_context(opening)
        stack.callback(_abandon, producer._message_accumulator)
        yield TransactionalProducer(producer, settings.topic_prefix)


def _abandon(unsent: Any) -> None:
    """Drop what a producer has yet to send or to retry: its transaction must not go on."""
    unsent.reenqueue = lambda _batch: None
    unsent.fail_all(errors.ProducerClosed())


@contextmanager
def _interruptions() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        for cause in (error, error.__cause__):
            if isinstance(cause, _FORBIDDEN):
                raise ConfigurationError(
                    f"This login may not write ({cause}): grant what `standpipe topics acls` lists."
                ) from error
        raise CommitFailed(str(error) or type(error).__name__) from error
