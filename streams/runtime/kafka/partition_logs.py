"""Questions about single partitions' logs: where they end, and what lies at an offset.

Any call may raise one of `clients.KAFKA_ERRORS`. None retries, and none creates a topic.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, READ_UNCOMMITTED
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka import clients
from streams.runtime.kafka.clients import Record
from streams.runtime.kafka.fetcher import RawRecords, Source
from streams.settings import KafkaSettings

_LATEST, _EARLIEST = -1, -2
_FETCH_BYTES = 256 << 10


class ReadForbidden(ConfigurationError):
    """The login may not read a topic."""


class Extent(NamedTuple):
    end: int  # the high watermark
    stable: int  # below `end` while a transaction is open


class PartitionLogs:
    """It connects when it is first asked."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._prefix = settings.topic_prefix
        self._leaders: dict[Source, int] = {}
        self._open = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._connection: Any = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connection = None
        await self._open.aclose()

    async def extents(self, topics: Collection[str]) -> dict[Source, Extent]:
        """Every partition of those topics that exist. Call this before asking about one."""
        sources = await self._find_leaders(topics)
        ends = await self._offsets(sources, _LATEST, READ_UNCOMMITTED)
        stable = await self._offsets(sources, _LATEST, READ_COMMITTED)
        return {source: Extent(end, min(stable[source], end)) for source, end in ends.items()}

    async def first_after(self, sources: Iterable[Source], time: float) -> dict[Source, int]:
        """The first offset with a later timestamp, for each source that has one."""
        found = await self._offsets(sources, round(time * 1000) + 1, READ_UNCOMMITTED)
        return {source: offset for source, offset in found.items() if offset >= 0}

    async def read(
        self, source: Source, start: int, end: int
    ) -> AsyncGenerator[list[Record], None]:
        """The committed records between two offsets, as far as no open transaction hides them."""
        name, partition = self._prefix + source[0], source[1]
        while start < end:
            asked = [(name, [(partition, start, _FETCH_BYTES)])]
            request = FetchRequest(0, 0, _FETCH_BYTES, READ_COMMITTED, asked)
            response = await self._connection.send(self._leaders[source], request)
            _, code, _, _, _, aborted, *_, data = response.topics[0][1][0]
            if code == errors.OffsetOutOfRangeError.errno:
                first = (await self._offsets([source], _EARLIEST, READ_UNCOMMITTED))[source]
                if start < first:
                    start = first
                    continue
            if code == errors.TopicAuthorizationFailedError.errno:
                raise ReadForbidden(
                    f"This login may not read {name}: grant what `standpipe topics acls` lists."
                )
            _raise_for(code)
            if not data:
                return
            place = TopicPartition(name, partition)
            records = RawRecords(
                place, MemoryRecords(data), aborted, start, None, None, True, READ_COMMITTED
            )
            yield [
                Record(partition, each.offset, each.timestamp, each.key, each.value, each.headers)
                for each in records._records_iterator
                if each.offset < end
            ]
            start = records.next_fetch_offset

    async def _find_leaders(self, topics: Collection[str]) -> list[Source]:
        async with self._opening:
            if self._connection is None:
                consumer = await self._open.enter_async_context(clients.consumer(self._settings))
                self._connection = consumer._client
        request = MetadataRequest([self._prefix + topic for topic in topics], False)
        for broker in self._connection.cluster.brokers():
            if await self._connection.ready(broker.nodeId):
                response = await self._connection.send(broker.nodeId, request)
                break
        else:
            raise errors.NodeNotReadyError("no broker answers")
        leaders: dict[Source, int] = {}
        for topic in response.to_object()["topics"]:
            if topic["error_code"] != errors.UnknownTopicOrPartitionError.errno:
                _raise_for(topic["error_code"])
            name = topic["topic"].removeprefix(self._prefix)
            leaders |= {(name, part["partition"]): part["leader"] for part in topic["partitions"]}
        self._leaders |= leaders
        return list(leaders)

    async def _offsets(
        self, sources: Iterable[Source], time: int, isolation: int
    ) -> dict[Source, int]:
        asked: defaultdict[int, defaultdict[str, list[tuple[int, int]]]]
        asked = defaultdict(lambda: defaultdict(list))
        for topic, partition in sources:
            asked[self._leaders[topic, partition]][self._prefix + topic].append((partition, time))
        found = {}
        for node, topics in asked.items():
            request = OffsetRequest(-1, isolation, list(topics.items()))
            for name, partitions in (await self._connection.send(node, request)).topics:
                for partition, code, _, offset in partitions:
                    _raise_for(code)
                    found[name.removeprefix(self._prefix), partition] = offset
        return found


def _raise_for(code: int) -> None:
    if code:
        raise errors.for_code(code)
