"""Reading `events` by the transaction, each with the time at which the broker committed it.

A record's own timestamp is from a worker's clock, and from before a commit that may take seconds.
The marker that ends a transaction is stamped by the broker as it lets readers see the records.
Consumers hide markers, so the fetch requests are our own. Times are Unix milliseconds.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.clients import KAFKA_ERRORS, Record
from streams.runtime.kafka.partition_logs import ReadForbidden
from streams.settings import KafkaSettings

_LATEST, _EARLIEST = -1, -2
_RETRY_DELAY = 0.25
_HELD_CONNECTION = 2  # a held fetch blocks its connection, so it gets one of its own


class LogChanged(Exception):
    """A partition is no longer the log that was being read: it lost its end, or was rebuilt."""


class Transaction(NamedTuple):
    """Its committed records, if any. A batch that was written outside a transaction is one too."""

    time: int
    end: int  # the offset that follows it
    records: list[Record]


class Boundary(NamedTuple):
    """A place between two transactions."""

    offset: int
    time: int = 0  # of the one before, if that is known


@dataclass
class PartitionNews:
    """What one fetch told of a partition."""

    partition: int
    asked_at: float  # monotonic
    transactions: list[Transaction] = field(default_factory=list)
    failed: bool = False
    behind: bool = False  # more could be read at once
    complete: bool = False  # nothing more is written, committed or not


class _Answer(NamedTuple):
    code: int
    high: int
    stable: int
    aborted: list[tuple[int, int]]  # producer ids, each with the first offset of a transaction
    data: bytes


class TransactionLog:
    """Connections that any number of `TransactionFeed`s share. Calls may raise `KAFKA_ERRORS`."""

    def __init__(self, client: AIOKafkaClient, topic: str, partitions: Iterable[int]) -> None:
        self.partitions = sorted(partitions)
        self._client = client
        self._topic = topic

    async def seek(self, since: int | None = None) -> dict[int, Boundary]:
        """Where to begin, to have all that was committed at or after `since`, or else from now."""
        starts, ends = await self._offsets(_EARLIEST), await self._offsets(_LATEST)
        if since is not None:
            later = await self._offsets(max(since, 0))
            ends = {n: min(later[n], end) if later[n] >= 0 else end for n, end in ends.items()}
        return {n: await self._step_back(n, starts[n], end, since) for n, end in ends.items()}

    def by_leader(self, partitions: Iterable[int]) -> dict[int, list[int]]:
        """Those that have no leader are under -1."""
        led = defaultdict(list)
        for number in partitions:
            node = self._client.cluster.leader_for_partition(TopicPartition(self._topic, number))
            led[-1 if node is None else node].append(number)
        return led

    async def fetch(
        self, node: int, offsets: Mapping[int, int], size: int, wait: float = 0
    ) -> dict[int, _Answer]:
        # Only the first partition with data may exceed the size, so each must get that turn.
        asked = [(n, at, size) for n, at in random.sample(list(offsets.items()), len(offsets))]
        request = FetchRequest(round(wait * 1000), 1, size, READ_COMMITTED, [(self._topic, asked)])
        response = await self._send(node, request, _HELD_CONNECTION if wait else 0)
        answers = {}
        for number, code, high, stable, _, aborted, *_, data in response.topics[0][1]:
            answers[number] = _Answer(code, high, stable, aborted or [], data or b"")
            self._note(code)
        return answers

    async def batch_at(self, partition: int, offset: int) -> Any:
        """The first batch that ends at or after an offset, or None if there is none."""
        (node,) = self.by_leader([partition])
        answer = (await self.fetch(node, {partition: offset}, 1))[partition]
        if answer.code not in (0, errors.OffsetOutOfRangeError.errno):
            raise errors.for_code(answer.code)
        return MemoryRecords(answer.data).next_batch()

    async def _step_back(self, partition: int, start: int, end: int, since: int | None) -> Boundary:
        """The index of times may point into a transaction, or at its marker: go to its start."""
        offset, stride = end - 1, 1
        while offset >= start:
            batch = await self.batch_at(partition, offset)
            if batch is None or batch.base_offset > offset:  # compaction has left a hole
                offset, stride = offset - stride, stride * 2
            elif _ends_one(batch) and (since is None or batch.max_timestamp < since):
                return Boundary(batch.next_offset, batch.max_timestamp)
            else:
                offset = batch.base_offset - 1
        return Boundary(start)

    async def _offsets(self, at: int) -> dict[int, int]:
        found = {}
        for node, numbers in self.by_leader(self.partitions).items():
            request = OffsetRequest(-1, READ_COMMITTED, [(self._topic, [(n, at) for n in numbers])])
            for number, code, _, offset in (await self._send(node, request)).topics[0][1]:
                self._note(code)
                if code:
                    raise errors.for_code(code)
                found[number] = offset
        return found

    async def _send(self, node: int, request: Any, connection: int = 0) -> Any:
        try:
            if node < 0:
                raise errors.LeaderNotAvailableError
            return await self._client.send(node, request, group=connection)
        except KAFKA_ERRORS:
            self._client.force_metadata_update()
            raise

    def _note(self, code: int) -> None:
        if code == errors.TopicAuthorizationFailedError.errno:
            raise ReadForbidden(
                f"This login may not read {self._topic}: grant what `standpipe topics acls` lists."
            )
        if code:
            self._client.force_metadata_update()


@asynccontextmanager
async def open_transaction_log(settings: KafkaSettings) -> AsyncIterator[TransactionLog]:
    topic = settings.topic_prefix + "events"
    client = AIOKafkaClient(**clients.connection(settings))
    try:
        await client.bootstrap()
        if not (partitions := (await client.fetch_all_metadata()).partitions_for_topic(topic)):
            raise TopicsUnfit(f"Topic {topic} does not exist: run `standpipe topics apply`.")
        await client.add_topic(topic)
        yield TransactionLog(client, topic, partitions)
    finally:
        await client.close()


@dataclass
class _Place:
    """How far a partition has been read."""

    offset: int
    last_time: int  # of the batch before `offset`, or 0
    records: list[Record] = field(default_factory=list)  # that await their marker
    doubted: bool = False  # a fetch has failed, so the broker may have restarted with less


class TransactionFeed:
    """One reading of the log, with at most one fetch under way to each broker."""

    def __init__(self, log: TransactionLog, start: Mapping[int, Boundary], size: int) -> None:
        self._log = log
        self._size = size
        self._places = {number: _Place(*boundary) for number, boundary in start.items()}
        self._fetches: dict[int, tuple[list[int], float, asyncio.Task[dict[int, _Answer]]]] = {}

    async def fetch(self, partitions: Collection[int], wait: float) -> None:
        """Return when some broker has answered or failed. One with no news takes `wait` seconds."""
        busy = {number for numbers, _, _ in self._fetches.values() for number in numbers}
        for node, numbers in self._log.by_leader(set(partitions) - busy).items():
            if node not in self._fetches:
                task = asyncio.create_task(self._ask(node, numbers, wait))
                self._fetches[node] = numbers, time.monotonic(), task
        tasks = [task for _, _, task in self._fetches.values()]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)

    def answers(self) -> Iterable[list[PartitionNews]]:
        """Unpack what has come, a list for each broker. Raises `LogChanged` or `ReadForbidden`."""
        for node, (numbers, asked_at, task) in list(self._fetches.items()):
            if task.done():
                del self._fetches[node]
                answers = task.result()
                yield [self._unpack(PartitionNews(n, asked_at), answers.get(n)) for n in numbers]

    def close(self) -> None:
        for _, _, task in self._fetches.values():
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def _ask(self, node: int, numbers: list[int], wait: float) -> dict[int, _Answer]:
        if any(self._places[number].doubted for number in numbers):
            await asyncio.sleep(_RETRY_DELAY)
        try:
            for number in numbers:
                await self._confirm(number)
            offsets = {number: self._places[number].offset for number in numbers}
            return await self._log.fetch(node, offsets, self._size, wait)
        except ReadForbidden:
            raise
        except KAFKA_ERRORS:
            return {}

    async def _confirm(self, partition: int) -> None:
        place = self._places[partition]
        if place.doubted and place.last_time:
            last = await self._log.batch_at(partition, place.offset - 1)
            if not last or (last.next_offset, last.max_timestamp) != (
                place.offset,
                place.last_time,
            ):
                raise LogChanged
        place.doubted = False

    def _unpack(self, fetched: PartitionNews, answer: _Answer | None) -> PartitionNews:
        number = fetched.partition
        place = self._places[number]
        if answer and answer.code == errors.OffsetOutOfRangeError.errno:
            raise LogChanged
        if answer is None or answer.code:
            place.doubted = fetched.failed = True
            return fetched
        aborted = sorted(answer.aborted, key=lambda pair: -pair[1])
        aborting: set[int] = set()
        batches = MemoryRecords(answer.data)
        while (batch := batches.next_batch()) is not None:
            if not batch.validate_crc():
                place.doubted = fetched.failed = True
                return fetched
            while aborted and aborted[-1][1] <= batch.base_offset:
                aborting.add(aborted.pop()[0])
            if batch.is_control_batch:
                aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                place.records += [
                    Record(number, each.offset, each.timestamp, each.key, each.value, each.headers)
                    for each in batch
                    if each.offset >= place.offset
                ]
            place.offset, place.last_time = batch.next_offset, batch.max_timestamp
            if _ends_one(batch):
                ended = Transaction(batch.max_timestamp, place.offset, place.records)
                fetched.transactions.append(ended)
                place.records = []
        fetched.behind = place.offset < answer.stable
        fetched.complete = place.offset >= answer.high
        return fetched


def _ends_one(batch: Any) -> bool:
    return bool(batch.is_control_batch or not batch.is_transactional)
