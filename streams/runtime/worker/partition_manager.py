"""All the partitions on one worker, kept in line with what the group has given it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator

from streams import metrics
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.step import Table
from streams.runtime.cluster.registry import Announcement, WorkerStatus
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.engine.partition import Partition
from streams.runtime.engine.state_directory import StateDirectory
from streams.runtime.group.assignment import Assignment, MemberMetadata
from streams.runtime.group.membership import Membership
from streams.runtime.kafka.fetcher import FetchedBatch, FetchPlan, Source

log = logging.getLogger(__name__)

TEND_INTERVAL = 0.5
OFFSETS_INTERVAL = 1.0
# The longest that a stopping worker waits for its last checkpoints.
STOP_GRACE = 3.0


class PartitionManager:
    """`crash` is told of any failure that starting a partition over would not mend."""

    membership: Membership  # set before the group is joined

    def __init__(
        self,
        context: WorkerContext,
        state_dir: StateDirectory,
        announcement: Announcement,
        crash: Callable[[BaseException], None],
    ) -> None:
        self._context = context
        self._state_dir = state_dir
        self._announcement = announcement
        self._crash = crash
        self._share = Assignment()
        self._partitions: dict[int, Partition] = {}
        self._owning: dict[int, asyncio.Task[None]] = {}
        self._stored_offsets: dict[Source, int] = {}
        self._changing = asyncio.Lock()
        self._called_for: Assignment | None = None
        self._stopped = False

    def wants(self) -> FetchPlan:
        held = self._partitions.values()
        offsets = {(topic, p.number): at for p in held for topic, at in p.wanted().items()}
        return FetchPlan(offsets, any(partition.changing for partition in held))

    def accept(self, batch: FetchedBatch) -> None:
        if partition := self._partitions.get(batch.partition):
            partition.accept(batch)

    def claim(self, share: Assignment) -> MemberMetadata:
        """Called from the group's thread."""
        warm = frozenset(p.number for p in list(self._partitions.values()) if p.replica.warm)
        stored = frozenset(self._state_dir.stored())
        return MemberMetadata(epoch=share.epoch, active=share.active, warm=warm, stored=stored)

    async def reassign(self, share: Assignment) -> None:
        """A partition that stays keeps its producer, its tasks and its messages in hand."""
        if (share.active, share.standby) != (self._share.active, self._share.standby):
            log.info(
                "This %s worker owns partitions %s and stands by for %s",
                self._context.role.name,
                sorted(share.active),
                sorted(share.standby),
            )
        self._share = share
        self._stored_offsets.clear()
        await self._align()

    async def _align(self) -> None:
        async with self._changing:
            if self._stopped:
                return
            share = self._share
            active = share.active if self.membership.in_touch else frozenset()
            await _cancel([self._owning.pop(n) for n in self._owning.keys() - active])
            for number in self._partitions.keys() - share.active - share.standby:
                del self._partitions[number]
                self._state_dir.close(number)
            for number in (share.active | share.standby) - self._partitions.keys():
                self._partitions[number] = Partition(
                    self._context, number, self._state_dir.open(number)
                )
                self._context.wake()
            for number in active - self._owning.keys():
                claim = self._announcement.claim(number)
                owning = self._partitions[number].own(claim, self.membership.confirm)
                self._owning[number] = asyncio.create_task(owning)
                self._owning[number].add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._crash(error)

    async def tend(self) -> None:
        """Let go while the group is out of touch, and call for what has become warm enough."""
        while True:
            await asyncio.sleep(TEND_INTERVAL)
            await self.membership.tend()
            await self._align()
            share, now = self._share, time.time()
            for partition in self._partitions.values():
                if partition.working(now):
                    partition.replica.current(now)
            awaited = [self._partitions.get(number) for number in share.awaited]
            if self._called_for is not share and any(p and p.replica.warm for p in awaited):
                self._called_for = share
                self.membership.rejoin()

    async def keep_house(self) -> None:
        cleared_at = time.monotonic()
        while True:
            await asyncio.sleep(OFFSETS_INTERVAL)
            await self._store_offsets(self._watermarks())
            if time.monotonic() - cleared_at > 600:
                cleared_at = time.monotonic()
                self._state_dir.remove_unused(time.time())

    def _watermarks(self) -> dict[Source, int]:
        return {
            (topic, partition.number): offset
            for partition in self._partitions.values()
            if partition.checkpoint
            for topic, offset in partition.checkpoint.committed.watermarks.items()
        }

    async def _store_offsets(self, marks: dict[Source, int]) -> None:
        moved = dict(marks.items() - self._stored_offsets.items())
        if moved and await self.membership.store_offsets(moved):
            self._stored_offsets |= moved

    async def stop(self) -> None:
        """Commit what is done, so that no transaction is left open, and let everything go."""
        async with self._changing:
            self._stopped = True
            finishing = []
            for number, task in self._owning.items():
                if checkpoint := self._partitions[number].checkpoint:
                    checkpoint.stop()
                    finishing.append(task)
            if finishing:
                await asyncio.wait(finishing, timeout=STOP_GRACE)
            await _cancel(list(self._owning.values()))
            self._partitions.clear()

    def table(self, number: int) -> Table | None:
        """A partition's rows, if this worker can speak for it."""
        partition = self._partitions.get(number)
        return partition.replica.store if partition and partition.state == "active" else None

    def status(self) -> WorkerStatus:
        now = time.time()
        working = {n for n, p in self._partitions.items() if p.state == "active" and p.working(now)}
        return WorkerStatus(
            working=sorted(working),
            restoring=sorted(self._share.active - working),
            standby=sorted(self._share.standby),
        )

    def unready(self) -> str | None:
        """Why this worker is not doing all that it should, if it is not."""
        if self._stopped:
            return "stopping"
        if not self._share.epoch or not self.membership.in_touch:
            return "not a member of its consumer group"
        if restoring := self.status().restoring:
            return f"partitions {restoring} are restoring or waiting for Kafka"
        return None

    def readings(self, now: float) -> Iterator[GaugeSample]:
        role = self._context.role.name
        yield GaugeSample(metrics.PARTITION_COUNT, self._announcement.partitions, (role,))
        yield GaugeSample(metrics.RESTORE_REMAINING, 0, (role,))
        for state in ("active", "restoring", "standby"):
            yield GaugeSample(metrics.PARTITIONS, 0, (role, state))
        for partition in self._partitions.values():
            yield from partition.readings(now)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
