"""Fetches from exactly the offsets that partitions ask for.

Nothing here remembers a position. A batch that gets lost on its way is simply asked for again,
and not asking is backpressure. The fetch requests are our own because aiokafka's consumer hides
what the checkpoint needs: how far a fetch got past markers, and whether it reached the end.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from streams.runtime.api.step import Incoming
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka.clients import KAFKA_ERRORS, is_retriable
from streams.settings import Settings

log = logging.getLogger(__name__)

# Seconds that the broker may hold a fetch: long when idle, short when we may soon want more.
LONG_POLL = 0.5
SHORT_POLL = 0.03
# In a single process no partition comes from another worker, so a quiet fetch is held longer.
LONE_POLL = 3.0
RETRY_DELAY = 0.25
PARTITION_BYTES = 1 << 20
RESPONSE_BYTES = 8 << 20
# A held fetch blocks its connection, so fetches get their own, apart from aiokafka's two.
_FETCH_CONNECTION = 2
_LIVE_CONNECTION = 4
# Both sides pay for every partition that a fetch names, so the busiest topic is fetched by itself.
_LIVE_TOPIC = "frames"

Source = tuple[str, int]  # a topic, without the prefix, and a partition


class _Route(NamedTuple):
    node: int
    connection: int


class FetchPlan(NamedTuple):
    offsets: dict[Source, int]
    changing: bool  # whether other sources are likely to be wanted in a moment


@dataclass(slots=True)
class FetchedBatch:
    """The committed messages from offset `start` up to `position`. A tombstone's value is None."""

    topic: str
    partition: int
    start: int
    position: int
    end: int  # how far a reader could have got
    at: float  # a time before which the fetch was not answered
    complete: bool = False  # nothing, committed or not, lay beyond `position`
    offset_out_of_range: bool = False  # `start` is gone; `position` is the first offset
    messages: list[Incoming] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)


class RawRecords(PartitionRecords):  # type: ignore[misc]
    """aiokafka's filter for aborted records, without its copy of each record."""

    def _consumer_record(self, _tp: object, record: Any) -> Any:
        return record


class Fetcher:
    """Keeps fetches going to each broker that leads something wanted."""

    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        settings: Settings,
        plan: Callable[[], FetchPlan],
        deliver: Callable[[list[FetchedBatch]], Awaitable[None]],
    ) -> None:
        self._consumer = consumer
        self._client = consumer._client
        self._prefix = settings.topic_prefix
        self._commit_interval = settings.commit_interval
        self._idle_poll = LONE_POLL if settings.single_process else LONG_POLL
        self._live_apart = not settings.single_process  # where an idle fetch more would show
        self._plan = plan
        self._deliver = deliver
        self._woken = asyncio.Event()
        self._routes: dict[Source, _Route] = {}
        self._client.cluster.add_listener(lambda _cluster: self._routes.clear())
        self._reported: set[type[Exception]] = set()

    def wake(self) -> None:
        """Say that a source which was not wanted now is."""
        self._woken.set()

    async def run(self, topics: list[str]) -> None:
        self._client.set_topics([self._prefix + topic for topic in topics])
        fetching: dict[_Route, asyncio.Task[None]] = {}
        try:
            while True:
                self._woken.clear()
                for ended in [route for route, task in fetching.items() if task.done()]:
                    fetching.pop(ended).result()
                for route in {self._route(source) for source in self._plan().offsets}:
                    if route is None:
                        self._client.force_metadata_update()
                    elif route not in fetching:
                        fetching[route] = asyncio.create_task(self._fetch_by(route))
                        fetching[route].add_done_callback(lambda _: self.wake())
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._idle_poll):
                        await self._woken.wait()
        finally:
            for task in fetching.values():
                task.cancel()

    def _route(self, source: Source) -> _Route | None:
        if source not in self._routes:
            topic, partition = source
            node = self._client.cluster.leader_for_partition(
                TopicPartition(self._prefix + topic, partition)
            )
            if node is None or node < 0:
                return None
            live = self._live_apart and topic == _LIVE_TOPIC
            self._routes[source] = _Route(node, _LIVE_CONNECTION if live else _FETCH_CONNECTION)
        return self._routes[source]

    async def _fetch_by(self, route: _Route) -> None:
        # Twice a step is enough to keep steps fed, and each fetch costs both sides.
        gap = self._commit_interval / (8 if route.connection == _LIVE_CONNECTION else 2)
        asked: dict[Source, int] = {}
        while True:
            plan = self._plan()
            offsets = {s: at for s, at in plan.offsets.items() if self._route(s) == route}
            if not offsets:
                return
            wait = self._idle_poll if offsets == asked else LONG_POLL
            asked, began = offsets, time.monotonic()
            try:
                batches = await self._fetch(route, offsets, SHORT_POLL if plan.changing else wait)
            except errors.TopicAuthorizationFailedError as error:
                raise ConfigurationError(
                    f"This login may not read {error.args[0]}: grant what `standpipe topics acls` "
                    "lists."
                ) from error
            except KAFKA_ERRORS as error:
                self._report(route.node, error)
                batches = []
            await self._deliver(batches)
            if len(batches) < len(offsets):
                self._client.force_metadata_update()
                await asyncio.sleep(RETRY_DELAY)
            elif all(batch.position >= batch.end for batch in batches):
                await asyncio.sleep(began + gap - time.monotonic())

    def _report(self, node: int, error: Exception) -> None:
        """An absent broker is reported elsewhere; anything else here, once."""
        news = not is_retriable(error) and type(error) not in self._reported
        self._reported.add(type(error))
        level = logging.WARNING if news else logging.DEBUG
        log.log(level, "A fetch from broker %d failed, and will be tried again: %r", node, error)

    async def _fetch(
        self, route: _Route, offsets: dict[Source, int], wait: float
    ) -> list[FetchedBatch]:
        """One batch, perhaps empty, for each source that the broker could serve."""
        by_topic = defaultdict(list)
        # Only the first source with data may exceed the size limits, so each must get that turn.
        for (topic, partition), offset in random.sample(list(offsets.items()), len(offsets)):
            by_topic[self._prefix + topic].append((partition, offset, PARTITION_BYTES))
        request = FetchRequest(
            round(wait * 1000), 1, RESPONSE_BYTES, READ_COMMITTED, list(by_topic.items())
        )
        at = time.time()
        response = await self._client.send(route.node, request, group=route.connection)
        batches = []
        for name, partitions in response.topics:
            topic = name.removeprefix(self._prefix)
            for partition, code, high, end, _first, aborted, *_, data in partitions:
                start = offsets[topic, partition]
                batch = FetchedBatch(topic, partition, start, start, end, at)
                if code == errors.TopicAuthorizationFailedError.errno:
                    raise errors.TopicAuthorizationFailedError(name)
                if code == errors.OffsetOutOfRangeError.errno:
                    await self._find_start(batch)
                elif code:
                    continue
                else:
                    if data:
                        _unpack(batch, data, aborted)
                    batch.complete = batch.position >= high
                batches.append(batch)
        return batches

    async def _find_start(self, batch: FetchedBatch) -> None:
        source = TopicPartition(self._prefix + batch.topic, batch.partition)
        first = (await self._consumer.beginning_offsets([source]))[source]
        batch.end = (await self._consumer.end_offsets([source]))[source]
        if not first <= batch.start <= batch.end:
            batch.offset_out_of_range, batch.position = True, first


def _unpack(batch: FetchedBatch, data: bytes, aborted: Any) -> None:
    topic, messages, offsets = batch.topic, batch.messages, batch.offsets
    source = TopicPartition(topic, batch.partition)
    records = RawRecords(
        source, MemoryRecords(data), aborted, batch.start, None, None, True, READ_COMMITTED
    )
    for record in records._records_iterator:
        offsets.append(record.offset)
        fields = topic, record.key, record.value, record.headers, record.timestamp / 1000
        messages.append(tuple.__new__(Incoming, fields))  # twice as fast as its constructor
    batch.position = records.next_fetch_offset
