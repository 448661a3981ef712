"""Consuming `events` as a member of a group, and rewinding a group.

Kafka lets only a member commit for a group that has members. So a rewind joins, under a name for
which our assignor hands it every partition; it commits and leaves, and the others carry on from
there. Nobody has to be stopped, on however many machines the group runs.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.structs import OffsetAndMetadata

from streams.consumer.idle_groups import Absences
from streams.consumer.offsets import CommittedOffset, OffsetTracker, Span
from streams.consumer.tails import PAUSE, ReadMark, resume_at
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka import clients
from streams.runtime.kafka.admin.tombstones import TombstoneLife
from streams.runtime.kafka.reader import Offsets, Reader, Record
from streams.settings import KafkaSettings

log = logging.getLogger(__name__)

_REWINDER = "standpipe-rewind"
_COMMIT_INTERVAL = 1.0
_COMMIT_TIMEOUT = 5.0
_IDLE_COMMIT_INTERVAL = 600


class FellBehind(ConfigurationError):
    """Compaction may have erased deletes that the consumer has not seen."""


class GroupBusy(ConfigurationError):
    """A group cannot be rewound while these members of it run."""


class InFlight(Protocol):
    """The records that are fetched and not yet finished."""

    def unfinished(self, partition: int) -> Iterable[Span]:
        """What it still holds of a partition, in order."""

    def forget(self) -> None:
        """Drop it all: the group is sharing out its partitions afresh."""


class _RewindAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    name = "standpipe"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        rewinders = sorted(member for member in members if member.startswith(_REWINDER))
        chosen = {rewinders[0]: members[rewinders[0]]} if rewinders else members
        nothing = ConsumerProtocolMemberAssignment(cls.version, [], b"")
        return dict.fromkeys(members, nothing) | dict(super().assign(cluster, chosen))


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """Fetches what its partitions have left to finish, and commits what is no longer in flight.

    `in_flight` must take what `fetch` returns before anything is awaited, or it counts as finished.
    """

    def __init__(self, group: "Group", in_flight: InFlight, life: TombstoneLife) -> None:
        self.partitions = group.reader.partitions
        self._group = group
        self._in_flight = in_flight
        self._life = life
        self._owned: dict[int, OffsetTracker] = {}
        self._committed: dict[int, CommittedOffset] = {}
        self._committing = asyncio.Lock()
        self._assigned = asyncio.Event()
        self._joined = False
        self._failure: Exception | None = None
        self._unchecked: list[ReadMark] = []  # pauses in the log, which may hide a lost tail

    @property
    def owned(self) -> list[int]:
        return list(self._owned)

    def has_reached(self, ends: Offsets) -> bool:
        """Whether it is in the group, and has fetched its own partitions up to `ends`."""
        return self._joined and all(each.position >= ends[n] for n, each in self._owned.items())

    async def fetch(self, wanted: list[int], limit: int, timeout: float) -> list[list[Record]]:
        """Up to `limit` records of some owned partitions, a batch for each. Raises `FellBehind`."""
        consumer, owned = self._group.consumer, self._owned
        if self._failure:
            raise self._failure
        if not wanted:
            self._assigned.clear()
            await consumer.getmany(self._group.at(-1))  # raises whatever keeps us from joining
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._assigned.wait()
            return []
        asked = [self._group.at(number) for number in wanted]
        fetched = await consumer.getmany(*asked, timeout_ms=timeout * 1000, max_records=limit)
        if owned is not self._owned:  # a rebalance came between: what was fetched is fetched again
            self._seek()
            return []
        positions = {partition: await consumer.position(partition) for partition in asked}
        if owned is not self._owned:
            self._seek()
            return []
        if lost := [
            ReadMark(at.partition, tracker.position, tracker.newest)
            for at, position in positions.items()
            if (fetched[at][0].offset if at in fetched else position)
            < (tracker := owned[at.partition]).position
        ]:  # the offset was out of range, and aiokafka has gone back to the start
            self._unchecked += lost
            async with self._committing:
                await self._check()
            self._seek()
            return []
        now = time.time()
        if any(self._is_stale(owned[at.partition], positions[at], now) for at in asked):
            raise FellBehind(
                f"The group {self._group.name} is further behind than deletes are kept "
                f"({self._life.seconds / 86400:g} days): empty its copy, then rewind it to the "
                "start with `standpipe replay`."
            )
        batches = []
        for partition, position in positions.items():
            tracker, batch = owned[partition.partition], fetched.get(partition)
            if batch and (tracker.newest or position >= tracker.initial.read):
                if 0 < tracker.newest < batch[0].timestamp / 1000 - PAUSE:
                    mark = ReadMark(partition.partition, tracker.position, tracker.newest)
                    self._unchecked.append(mark)
                tracker.newest = max(tracker.newest, batch[-1].timestamp / 1000)
            end = consumer.last_stable_offset(partition)
            if end is not None and position >= end:
                tracker.advance(position, now)
            else:
                tracker.advance(position, batch[-1].timestamp / 1000 if batch else 0)
            if batch and (batch := tracker.initial.unfinished(batch)):
                batches.append(batch)
        return batches

    async def commit(self) -> None:
        """Record what is finished. If that fails, the worst that follows is a repeat."""
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT), self._committing:
                await self._check()
                changed, within = {}, min(_IDLE_COMMIT_INTERVAL, self._life.seconds / 100)
                for number, tracker in self._owned.items():
                    committed = tracker.to_commit(self._in_flight.unfinished(number))
                    if _needs_commit(committed, self._committed.get(number), within):
                        changed[number] = committed
                if changed:
                    await self._group.commit(changed)
                    self._committed |= changed
                times = {number: each.as_of for number, each in self._committed.items()}
                await self._group.absences.note(times, within)
        except clients.KAFKA_ERRORS as error:
            log.debug("Could not commit for %s: %r", self._group.name, error)

    async def on_partitions_revoked(self, revoked: object) -> None:
        await self.commit()
        self._owned, self._committed, self._joined = {}, {}, False
        self._unchecked = []
        self._in_flight.forget()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        try:
            found = await self._group.committed_offsets()
            numbers = found.keys() & {partition.partition for partition in assigned}
            marks = [ReadMark(n, found[n].read, found[n].newest) for n in numbers]
            for number, offset in (await self._cuts(marks)).items():
                found[number] = found[number].cut_at(offset)
        except clients.KAFKA_ERRORS as error:  # aiokafka would log it and go on
            self._failure = error
            return
        owned, fresh = {}, CommittedOffset(read=0, as_of=time.time())
        for partition in assigned:
            owned[partition.partition] = tracker = OffsetTracker(
                found.get(partition.partition, fresh)
            )
            self._group.consumer.seek(partition, tracker.position)
        self._owned, self._joined = owned, True
        self._assigned.set()

    async def _check(self) -> None:
        """Go back to where the log differs from what was read, if it does."""
        while marks := list(self._unchecked):
            owned, cuts = self._owned, await self._cuts(marks)
            if owned is not self._owned:
                return
            del self._unchecked[: len(marks)]
            if cuts:
                self._restart(cuts)

    async def _cuts(self, marks: list[ReadMark]) -> Offsets:
        cuts: Offsets = {}
        for mark in marks:
            if (offset := await self._group.resume_at(mark)) < mark.offset:
                cuts[mark.partition] = min(offset, cuts.get(mark.partition, offset))
                log.warning(
                    "Partition %d of the events topic has lost its end or was rebuilt: the group "
                    "%s goes back from offset %d to %d. Its copy may hold a record whose delete "
                    "was lost too; to be sure, empty the copy and run `standpipe replay`",
                    mark.partition,
                    self._group.name,
                    mark.offset,
                    offset,
                )
        return cuts

    def _restart(self, cuts: Offsets) -> None:
        """As after a rebalance, what is in flight is fetched again."""
        offsets = {n: t.to_commit(self._in_flight.unfinished(n)) for n, t in self._owned.items()}
        self._in_flight.forget()
        self._owned = {
            number: OffsetTracker(each.cut_at(cuts[number]) if number in cuts else each)
            for number, each in offsets.items()
        }
        self._seek()

    def _seek(self) -> None:
        for number, tracker in self._owned.items():
            self._group.consumer.seek(self._group.at(number), tracker.position)

    def _is_stale(self, tracker: OffsetTracker, position: int, now: float) -> bool:
        return position > tracker.position and now - tracker.as_of > self._life.seconds


class Group:
    """A consumer group's place in `events`, seen from outside until `join` or `rewind`."""

    def __init__(self, settings: KafkaSettings, name: str, consumer: Any, partitions: int) -> None:
        self.name = name
        self.consumer: AIOKafkaConsumer = consumer
        self._settings = settings
        self._topic = settings.topic_prefix + "events"
        self.reader = Reader(consumer, self._topic, partitions)
        self.absences = Absences(settings, name)

    def at(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)

    async def committed_offsets(self) -> dict[int, CommittedOffset]:
        """The offsets of the partitions for which the group has ever committed.

        One that Kafka has let expire is 0, as of the time that the group had reached.
        """
        partitions = [self.at(number) for number in range(self.reader.partitions)]
        found, now = await clients.committed_offsets(self.consumer, partitions), time.time()
        offsets = {number: CommittedOffset.restore(*each, now) for number, each in found.items()}
        missing = [each.partition for each in partitions if each.partition not in offsets]
        if missing and (as_of := await self.absences.oldest(len(partitions))):
            offsets |= {number: CommittedOffset(read=0, as_of=as_of) for number in missing}
        return offsets

    async def resume_at(self, mark: ReadMark) -> int:
        return await resume_at(self._settings, self.reader, mark)

    async def commit(self, offsets: Mapping[int, CommittedOffset]) -> None:
        await self.consumer.commit(
            {
                self.at(number): OffsetAndMetadata(committed.offset, committed.model_dump_json())
                for number, committed in offsets.items()
            }
        )

    @asynccontextmanager
    async def join(self, in_flight: InFlight) -> AsyncIterator[Member]:
        """Be a member. What is finished is committed each second, and on leaving."""
        life = TombstoneLife(self._settings, "events")
        await life.refresh()
        member = Member(self, in_flight, life)
        self.consumer.subscribe([self._topic], listener=member)
        committing = asyncio.create_task(_keep_committing(member, life))
        try:
            yield member
        finally:
            committing.cancel()
            await member.on_partitions_revoked(member.owned)

    async def rewound(self, target: Offsets) -> dict[int, CommittedOffset]:
        """The offsets after a rewind, which never skips what the group has yet to finish."""
        found, now = await self.committed_offsets(), time.time()
        moved = {}
        for number, offset in target.items():
            before = found.get(number)
            # Only reading all again makes up for the deletes that a consumer has missed.
            as_of = before.as_of if before and offset else now
            read = min(offset, before.offset) if before else offset
            moved[number] = CommittedOffset(read=read, as_of=as_of)
        return moved


@asynccontextmanager
async def open_group(settings: KafkaSettings, name: str, **options: Any) -> AsyncIterator[Group]:
    """The group with exactly this id."""
    session = int(settings.session_timeout * 1000)
    options.setdefault("fetch_max_wait_ms", 200)
    async with clients.consumer(
        settings,
        headers=False,
        group_id=name,
        partition_assignment_strategy=(_RewindAssignor,),
        session_timeout_ms=session,
        heartbeat_interval_ms=min(1000, session // 4),
        max_poll_interval_ms=2**31 - 1,  # a slow consumer is not a dead one
        consumer_timeout_ms=100,
        **options,
    ) as consumer:
        partitions = await clients.partition_count(consumer, settings.topic_prefix + "events")
        yield Group(settings, name, consumer, partitions)


async def rewind(settings: KafkaSettings, name: str, target: Offsets) -> Offsets:
    """Move a group back, and return where it now stands. Raises `GroupBusy`."""
    async with open_group(settings, name) as group:
        with suppress(errors.CommitFailedError):  # it has members
            group.consumer.assign([group.at(number) for number in target])
            return await _move(group, target)
    async with open_group(settings, name, client_id=_REWINDER) as group:
        with suppress(errors.KafkaError, TimeoutError):
            group.consumer.subscribe([group.at(0).topic])
            async with asyncio.timeout(settings.session_timeout + clients.REQUEST_TIMEOUT):
                while len(group.consumer.assignment()) < len(target):
                    await group.consumer.getmany(group.at(-1), timeout_ms=50)
                return await _move(group, target)
    raise GroupBusy(
        f"The group {name} has consumers running, and Kafka lets nobody else move it: "
        "stop them, replay, and start them again."
    )


async def _move(group: Group, target: Offsets) -> Offsets:
    offsets = await group.rewound(target)
    await group.commit(offsets)
    await group.absences.note({number: each.as_of for number, each in offsets.items()})
    return {number: committed.offset for number, committed in offsets.items()}


async def _keep_committing(member: Member, life: TombstoneLife) -> None:
    while True:
        await asyncio.sleep(_COMMIT_INTERVAL)
        await member.commit()
        await life.refresh()


def _needs_commit(committed: CommittedOffset, last: CommittedOffset | None, idle: float) -> bool:
    if last is None or (committed.read, committed.open) != (last.read, last.open):
        return True
    return committed.as_of - last.as_of > idle
