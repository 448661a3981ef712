"""Writing messages by the batch, and in transactions."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from itertools import chain
from types import MappingProxyType
from typing import Any

from aiokafka import AIOKafkaProducer, errors

from streams.runtime.api.step import Output
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka import clients
from streams.runtime.kafka.writing.batches import build_batches
from streams.settings import KafkaSettings

# Also the longest that a dead worker's open transaction holds up readers, if nobody takes over.
TIMEOUT = 30

# The last two are how aiokafka answers a call made just after its sender failed or was fenced.
_FAILURES: tuple[type[Exception], ...] = (
    *clients.KAFKA_ERRORS,
    errors.IllegalOperation,
    AssertionError,
)
_FORBIDDEN = (errors.TopicAuthorizationFailedError, errors.TransactionalIdAuthorizationFailed)

_Target = tuple[str, int]  # a topic and a partition


class CommitFailed(Exception):
    """Kafka failed, or another worker took over. Only the changelog can tell what was committed."""


class BatchProducer:
    """Topics are named without the prefix."""

    def __init__(self, producer: AIOKafkaProducer, prefix: str) -> None:
        self._producer = producer
        self._prefix = prefix

    async def partition_count(self, topic: str) -> int:
        return await clients.partition_count(self._producer, self._prefix + topic)

    async def send(self, outputs: Iterable[Output]) -> dict[_Target, int]:
        """Return once the brokers have everything, with the last offset in each partition."""
        batches = build_batches(self._producer, outputs)
        acks = await self._enqueue(batches)
        await asyncio.gather(*chain.from_iterable(acks.values()))
        return {
            target: acks[target][-1].result().offset + queue[-1].record_count() - 1
            for target, queue in batches.items()
        }

    async def _enqueue(self, batches: dict[_Target, list[Any]]) -> dict[_Target, list[Any]]:
        """Queue every target's first batch before any second, so that they share requests."""
        acks: dict[_Target, list[Any]] = {target: [] for target in batches}
        for turn in range(max(map(len, batches.values()))):
            for target, queue in batches.items():
                if turn < len(queue):
                    ack = await self._producer.send_batch(
                        queue[turn], self._prefix + target[0], partition=target[1]
                    )
                    ack.add_done_callback(lambda done: done.cancelled() or done.exception())
                    acks[target].append(ack)
        return acks


class TransactionalProducer(BatchProducer):
    # The last offset in each partition, of the latest commit.
    written: Mapping[_Target, int] = MappingProxyType({})

    async def commit(self, outputs: Iterable[Output], last: Output) -> int:
        """Write everything in one transaction and return the offset of `last`."""
        await self.commit_all(chain(outputs, [last]))
        return self.written[last[:2]]

    async def commit_all(self, outputs: Iterable[Output]) -> None:
        """After `CommitFailed` the producer is of no more use."""
        with as_commit_failed():
            async with asyncio.timeout(TIMEOUT):
                await self._producer.begin_transaction()
                # aiokafka would commit a transaction of which some batch was refused.
                self.written = await self.send(outputs)
                await self._producer.commit_transaction()

    async def write_aborted(self, targets: Sequence[_Target]) -> None:
        """Write a record that no `read_committed` consumer sees, for each of `targets`.

        A log that lost its tail may end in a transaction of ours that Kafka believes to be over.
        Our next marker there ends it, and a commit would make whatever is left of it count.
        """
        if targets:
            with as_commit_failed():
                async with asyncio.timeout(TIMEOUT):
                    await self._producer.begin_transaction()
                    await self.send((*target, b"\0", None, ()) for target in targets)
                    await self._producer.abort_transaction()

    async def abort(self) -> None:
        """Try to end a failed transaction, which holds up readers until it is fenced or expires."""
        with suppress(*_FAILURES):
            await asyncio.wait_for(self._producer.abort_transaction(), 2)


@asynccontextmanager
async def open_transactional(
    settings: KafkaSettings, role: str, part: int | str
) -> AsyncIterator[TransactionalProducer]:
    """Become the only writer of a role's `part`, such as a partition.

    This fences the last one, and settles its transaction.
    """
    name = f"{settings.topic_prefix}{role}-{part}"
    async with _open(settings, transactional_id=name, transaction_timeout_ms=TIMEOUT * 1000) as raw:
        yield TransactionalProducer(raw, settings.topic_prefix)


@asynccontextmanager
async def open_idempotent(settings: KafkaSettings) -> AsyncIterator[BatchProducer]:
    """A producer without transactions, which sends nothing more once its block is left."""
    async with _open(settings) as raw:
        yield BatchProducer(raw, settings.topic_prefix)


@asynccontextmanager
async def _open(settings: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    async with AsyncExitStack() as stack:
        with as_commit_failed():
            async with asyncio.timeout(TIMEOUT):
                producer = await stack.enter_async_context(clients.producer(settings, **options))
        stack.callback(_abandon, producer._message_accumulator)
        yield producer


def _abandon(unsent: Any) -> None:
    """Drop what a producer has yet to send or to retry: its transaction must not go on."""
    unsent.reenqueue = lambda _batch: None
    unsent.fail_all(errors.ProducerClosed())


@contextmanager
def as_commit_failed() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        for cause in (error, error.__cause__):
            if isinstance(cause, _FORBIDDEN):
                raise ConfigurationError(
                    f"This login may not write ({cause}): grant what `standpipe topics acls` lists."
                ) from error
        raise CommitFailed(str(error) or type(error).__name__) from error
