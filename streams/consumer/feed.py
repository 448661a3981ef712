"""Reading `events` for a sink that keeps its own offsets, such as a database.

The group only shares out the partitions, and holds a copy of the offsets for lag tools. Members
say which sink they write to, and each sink's members get every partition between them: two
databases on one deployment must not have half each.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.structs import OffsetAndMetadata

from streams.consumer.offsets import CommittedOffset
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import Offsets, Reader, Record
from streams.settings import KafkaSettings

log = logging.getLogger(__name__)

_COMMIT_TIMEOUT = 5


class FeedMoved(Exception):
    """The partitions have been shared out afresh, or one has no such offset: `start` again."""


class FeedStretch(NamedTuple):
    """A partition's next records, of which there may be none."""

    partition: int
    records: list[Record]
    next_offset: int  # past any markers and aborted records that follow


class _SinkAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    name = "standpipe-sinks"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        sinks: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for member, wishes in members.items():  # Kafka begins a member's id with its client's
            sinks[member.partition("_")[0]][member] = wishes
        assigned: dict[str, Any] = {}
        for sharing in sinks.values():
            assigned |= super().assign(cluster, sharing)
        return assigned


class Feed(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, topic: str, partitions: int) -> None:
        self.reader = Reader(consumer, topic, partitions)
        self._consumer, self._topic = consumer, topic
        self._owned: list[TopicPartition] = []
        self._started: list[TopicPartition] | None = None
        self._positions: Offsets = {}
        self._assigned = asyncio.Event()

    @property
    def owned(self) -> list[int]:
        return [each.partition for each in self._owned]

    async def join(self) -> None:
        """Wait until the group has given this member its share, which may be nothing."""
        while not self._assigned.is_set():
            await self._consumer.getmany(self._at(-1))  # raises whatever keeps us from joining
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._assigned.wait()

    def start(self, offsets: Mapping[int, int]) -> None:
        """Go to these offsets, in those of the partitions that are owned."""
        if not self._assigned.is_set():
            raise FeedMoved
        self._started = self._owned
        self._positions = {number: offsets[number] for number in self.owned}
        for number, offset in self._positions.items():
            self._consumer.seek(self._at(number), offset)
        self._consumer.resume(*self._owned)

    async def fetch(self, limit: int, timeout: float) -> list[FeedStretch]:
        """Up to `limit` records, with each partition that has moved on."""
        owned, consumer = self._check(), self._consumer
        try:
            fetched = await consumer.getmany(timeout_ms=timeout * 1000, max_records=limit)
        except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError) as error:
            raise FeedMoved from error
        stretches = []
        for partition in owned:
            self._check()
            number, position = partition.partition, await consumer.position(partition)
            if position > self._positions[number]:
                stretches.append(FeedStretch(number, fetched.get(partition, []), position))
                self._positions[number] = position
        self._check()
        return stretches

    async def mirror(self, offsets: Mapping[int, CommittedOffset]) -> None:
        """Tell the group how far the sink has come. Nothing depends on it."""
        ours = {
            self._at(number): OffsetAndMetadata(each.offset, each.model_dump_json())
            for number, each in offsets.items()
            if number in self.owned
        }
        if not ours:
            return
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT):
                await self._consumer.commit(ours)
        except clients.KAFKA_ERRORS as error:
            log.debug("Could not mirror the offsets: %r", error)

    def on_partitions_revoked(self, revoked: object) -> None:
        self._owned = []
        self._assigned.clear()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._owned = sorted(assigned)
        for partition in self._owned:
            self._consumer.seek(partition, 0)  # or aiokafka would look for a committed offset
        self._consumer.pause(*self._owned)
        self._assigned.set()

    def _check(self) -> list[TopicPartition]:
        if self._started is not self._owned:
            raise FeedMoved
        return self._owned

    def _at(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)


@asynccontextmanager
async def open_feed(settings: KafkaSettings, group: str, sink: str | None) -> AsyncIterator[Feed]:
    """`sink` is a name of letters and digits. With none, it reads all and joins nobody."""
    topic, session = settings.topic_prefix + "events", int(settings.session_timeout * 1000)
    async with clients.consumer(
        settings,
        headers=False,
        group_id=group,
        client_id=f"standpipe-{sink}_" if sink else "standpipe",
        partition_assignment_strategy=(_SinkAssignor,),
        session_timeout_ms=session,
        heartbeat_interval_ms=min(1000, session // 4),
        max_poll_interval_ms=2**31 - 1,  # a slow sink is not a dead one
        auto_offset_reset="none",
        fetch_max_wait_ms=500,
    ) as consumer:
        count = await clients.partition_count(consumer, topic)
        feed = Feed(consumer, topic, count)
        if sink:
            consumer.subscribe([topic], listener=feed)
        else:
            partitions = [TopicPartition(topic, number) for number in range(count)]
            consumer.assign(partitions)
            feed.on_partitions_assigned(partitions)
        yield feed


async def topic_identity(settings: KafkaSettings, partitions: int) -> str:
    """What differs once `events` is on another cluster, under another name or split otherwise."""
    async with clients.admin(settings) as admin:
        cluster = (await admin.describe_cluster())["cluster_id"]
    return f"{cluster}/{settings.topic_prefix}events/{partitions}"
