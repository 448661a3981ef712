"""All the partitions on one worker, kept in line with what the group has given it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from typing import get_args

from streams import metrics
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.step import Table
from streams.runtime.cluster.registry import Announcement, WorkerStatus
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.engine.partition import Partition, State
from streams.runtime.engine.tables.state_directory import StateDirectory
from streams.runtime.group.assignment import Assignment, MemberMetadata
from streams.runtime.group.membership import Membership
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.runtime.kafka.fetcher import FetchedBatch, FetchPlan, Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.writing.transactions import SharedProducer
from streams.runtime.worker.watch import Lookout

log = logging.getLogger(__name__)

RECONCILE_INTERVAL = 0.5
OFFSETS_INTERVAL = 1.0
INTERVAL_IN_ONE_PROCESS = 2.0  # for both, to spare an idle machine
WATCH_INTERVAL = 5.0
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
        self._assignment = Assignment()
        self._partitions: dict[int, Partition] = {}
        self._owning: dict[int, asyncio.Task[None]] = {}
        self._stored_offsets: dict[Source, int] = {}
        self._changing = asyncio.Lock()
        self._rejoined_for: Assignment | None = None
        self._stopped = False
        self._logs = PartitionLogs(context.settings)
        self._watch = Lookout(context, self._logs, announcement)
        self._shared = None
        if context.role.shares_transactions and context.counts[context.changelog] > 1:
            self._shared = SharedProducer(context.settings, context.role.name, self._is_alone)

    def _is_alone(self) -> bool:
        return self._assignment.alone and self.membership.in_touch

    def fetch_plan(self) -> FetchPlan:
        held = self._partitions.values()
        offsets = {(topic, p.number): at for p in held for topic, at in p.wanted().items()}
        return FetchPlan(offsets, any(partition.changing for partition in held))

    def accept(self, batch: FetchedBatch) -> None:
        if partition := self._partitions.get(batch.partition):
            partition.accept(batch)

    def member_metadata(self, assignment: Assignment) -> MemberMetadata:
        """Called from the group's thread."""
        warm = frozenset(p.number for p in list(self._partitions.values()) if p.restorer.warm)
        stored = frozenset(self._state_dir.stored())
        return MemberMetadata(
            epoch=assignment.epoch, active=assignment.active, warm=warm, stored=stored
        )

    async def reassign(self, assignment: Assignment) -> None:
        """A partition that stays keeps its producer, its tasks and its messages in hand."""
        if (assignment.active, assignment.standby) != (
            self._assignment.active,
            self._assignment.standby,
        ):
            log.info(
                "This %s worker owns partitions %s and stands by for %s",
                self._context.role.name,
                sorted(assignment.active),
                sorted(assignment.standby),
            )
        self._assignment = assignment
        shared = self._shared is not None and assignment.alone
        self._context.pacer.own(len(assignment.active), shared=shared)
        self._stored_offsets.clear()
        await self._align()

    async def _align(self) -> None:
        async with self._changing:
            if self._stopped:
                return
            assignment = self._assignment
            active = assignment.active if self.membership.in_touch else frozenset()
            await _cancel([self._owning.pop(n) for n in self._owning.keys() - active])
            for number in self._partitions.keys() - assignment.active - assignment.standby:
                del self._partitions[number]
                self._state_dir.close(number)
            for number in (assignment.active | assignment.standby) - self._partitions.keys():
                self._partitions[number] = Partition(
                    self._context, number, self._state_dir.open(number), self._logs, self._shared
                )
                self._context.wake()
            for number in active - self._owning.keys():
                ownership = self._announcement.ownership(number)
                owning = self._partitions[number].own(ownership, self.membership.confirm)
                self._owning[number] = asyncio.create_task(owning)
                self._owning[number].add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._crash(error)

    async def reconcile(self) -> None:
        """Let go while the group is out of touch, and rejoin once a warming standby is warm."""
        watching = asyncio.create_task(self._keep_watch())
        watching.add_done_callback(self._ended)
        try:
            await self._reconcile()
        finally:
            watching.cancel()

    async def _keep_watch(self) -> None:
        while True:
            owned = [self._partitions[number] for number in self._owning if not self._stopped]
            try:
                doubted = await self._watch.look(owned, time.time())
            except KAFKA_ERRORS as error:
                log.debug("The topics could not be checked: %r", error)
                doubted = []
            if doubted:
                await self.membership.confirm()  # or it might fence a successor
                async with self._changing:
                    numbers = self._owning.keys() & {partition.number for partition in doubted}
                    await _cancel([self._owning.pop(number) for number in numbers])
                await self._align()
            await asyncio.sleep(WATCH_INTERVAL)

    async def _pause(self, seconds: float) -> None:
        alone = self._context.settings.single_process
        await asyncio.sleep(INTERVAL_IN_ONE_PROCESS if alone else seconds)

    async def _reconcile(self) -> None:
        while True:
            await self._pause(RECONCILE_INTERVAL)
            await self.membership.poll()
            await self._align()
            assignment, now = self._assignment, time.time()
            for partition in self._partitions.values():
                partition.tend(now)
            warming = [self._partitions.get(number) for number in assignment.warming]
            if self._rejoined_for is not assignment and any(p and p.restorer.warm for p in warming):
                self._rejoined_for = assignment
                self.membership.rejoin()

    async def commit_offsets_loop(self) -> None:
        cleared_at = time.monotonic()
        while True:
            await self._pause(OFFSETS_INTERVAL)
            await self._store_offsets(self._committed_offsets())
            if time.monotonic() - cleared_at > 600:
                cleared_at = time.monotonic()
                self._state_dir.remove_unused(time.time())

    def _committed_offsets(self) -> dict[Source, int]:
        return {
            (topic, partition.number): offset
            for partition in self._partitions.values()
            if partition.checkpoint
            for topic, offset in partition.checkpoint.committed.offsets.items()
        }

    async def _store_offsets(self, offsets: dict[Source, int]) -> None:
        moved = dict(offsets.items() - self._stored_offsets.items())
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
            if self._shared:
                await self._shared.close()
            await self._logs.close()

    def table(self, number: int) -> Table | None:
        """A partition's rows, if this worker can speak for it."""
        partition = self._partitions.get(number)
        return partition.table if partition else None

    def status(self) -> WorkerStatus:
        now = time.time()
        working = {n for n, p in self._partitions.items() if p.state == "active" and p.working(now)}
        troubles = {number: partition.troubles for number, partition in self._partitions.items()}
        stopped = {
            number: f"{problem.message} {problem.remedy}"
            for number, each in troubles.items()
            if (problem := each.stopped)
        }
        problems = [problem for each in troubles.values() for problem in each.problems(now)]
        return WorkerStatus(
            working=sorted(working),
            restoring=sorted(self._assignment.active - working - stopped.keys()),
            standby=sorted(self._assignment.standby),
            stopped=stopped,
            problems=[*problems, *self._watch.problems(now)],
        )

    def unready(self) -> str | None:
        """Why this worker is not doing all that it should, if it is not."""
        if self._stopped:
            return "stopping"
        if not self._assignment.epoch or not self.membership.in_touch:
            return "not a member of its consumer group"
        status = self.status()
        if status.stopped:
            return "\n".join(dict.fromkeys(status.stopped.values()))
        if status.restoring:
            return f"partitions {status.restoring} are restoring or waiting for Kafka"
        return None

    def samples(self, now: float) -> Iterator[GaugeSample]:
        role = self._context.role.name
        yield GaugeSample(metrics.PARTITION_COUNT, self._announcement.partitions, (role,))
        yield GaugeSample(metrics.RESTORE_REMAINING, 0, (role,))
        for state in get_args(State):
            yield GaugeSample(metrics.PARTITIONS, 0, (role, state))
        for partition in self._partitions.values():
            yield from partition.samples(now)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
