"""The checkpoint: every change of every role's state passes through `Checkpoint._commit`."""

import asyncio
import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Protocol, TypeVar, cast

from streams import metrics
from streams.runtime.api.role import Role
from streams.runtime.api.rows import encode_row
from streams.runtime.api.step import Output, Step, Table
from streams.runtime.api.sweeps import start_sweep
from streams.runtime.api.timers import upcoming
from streams.runtime.engine.commit_policy import CommitPolicy
from streams.runtime.engine.executor import Executor, Submission
from streams.runtime.engine.input_buffer import InputBuffer
from streams.runtime.engine.marks import Marks
from streams.runtime.engine.pacing import Pacer, send_interval
from streams.runtime.engine.tables.changelog import CHECKPOINT, ChangelogRestorer, CheckpointRecord
from streams.runtime.kafka.fetcher import FetchedBatch, Source
from streams.runtime.kafka.topics import changelog_of
from streams.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

# A step of this size pays for its transaction, so the next need not wait for the commit interval.
HEAVY_BYTES = 256 << 10
HEAVY_WRITES = 1000
SHARED_FILL_SECONDS = 0.05

_time = attrgetter("time")


class Producer(Protocol):
    """Where transactions go: a `PartitionProducer`, or memory in tests."""

    written: Mapping[Source, int]

    async def commit(self, outputs: Iterable[Output], last: Output) -> int: ...

    async def send(self, outputs: Iterable[Output]) -> Mapping[Source, int]: ...


@dataclass(frozen=True)
class WorkerContext:
    """What the partitions of one worker share."""

    role: Role
    settings: Settings
    counts: Mapping[str, int]  # partitions, by topic
    lag: Callable[[str, str], Awaitable[int]]
    wake: Callable[[], None]  # tells the fetcher that more is wanted
    clock: Callable[[], float] = time.time  # the time that handlers and timers see
    count: Callable[..., None] = metrics.Metric.add  # takes what committed steps have counted
    on_error: Callable[[Exception], None] | None = None  # is told what handlers raise
    tombstone_life: Callable[[], float] = lambda: math.inf  # the changelog's, in seconds

    @property
    def changelog(self) -> str:
        return changelog_of(self.role.name)

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer(self.settings.commit_interval)

    @property
    def fill_seconds(self) -> float:
        """For about how long handlers may hold the event loop. Short steps cost throughput."""
        return SHARED_FILL_SECONDS if self.settings.single_process else math.inf


class Checkpoint:
    """Steps one restored partition until it is stopped or Kafka fails.

    It is the `PartitionContext` of the role's tasks. All that it holds in memory is lost with it:
    the next one starts from the table.
    """

    def __init__(
        self,
        context: WorkerContext,
        partition: int,
        restorer: ChangelogRestorer,
        producer: Producer,
        marks: Marks | None = None,
        rewinds: Mapping[str, int] | None = None,
    ) -> None:
        self.marks = marks or Marks()
        self.partition = partition
        self.partitions = context.counts[context.changelog]
        self.table: Table = restorer.store
        self.committed = restorer.checkpointed() or CheckpointRecord(
            changelog_id=secrets.token_hex(8)
        )
        offsets = {**self.committed.offsets, **(rewinds or {})}
        self.buffers = {
            topic: InputBuffer(offsets.get(topic, 0)) for topic in context.role.handlers
        }
        self.next_timer = math.inf
        self.committing_since = math.inf  # monotonic
        self._context = context
        self._role = context.role
        self._restorer = restorer
        self._producer = producer
        self._executor = Executor(
            self._role,
            partition,
            context.counts,
            context.settings.retry_batch,
            context.on_error,
            context.fill_seconds,
        )
        self._work: deque[Submission] = deque()
        self._step: Step | None = None  # begun, and not yet committed
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._stopping = False

    async def submit(self, work: Callable[[Step], T]) -> T:
        if self._stopping:
            raise asyncio.CancelledError
        submission = self.enqueue(work)
        await submission.committed.wait()
        return cast("T", submission.outcome())

    def enqueue(self, work: Callable[[Step], object]) -> Submission:
        self._work.append(submission := Submission(work))
        self._arrived.set()
        return submission

    async def changed(self, timeout: float | None = None) -> None:
        await _wait(self._changed, math.inf if timeout is None else timeout)

    async def lag(self, role: str, topic: str) -> int:
        return await self._context.lag(role, topic)

    def accept(self, batch: FetchedBatch) -> None:
        if batch.offset_out_of_range and batch.start > batch.end:
            return  # the topic has shrunk, so the partition is about to be taken afresh
        self.buffers[batch.topic].accept(batch)
        if batch.messages:
            self.marks.newest = max(self.marks.newest, max(map(_time, batch.messages)))
        if batch.position != batch.start:
            self._arrived.set()

    def stop(self) -> None:
        """Take no more work; `run` returns once it has committed what it has done."""
        self._stopping = True
        self._arrived.set()

    async def commit_only(self, work: Callable[[Step], T]) -> T:
        """Commit a step that does nothing else. Not while `run` is running."""
        step = self._begin()
        result = work(step)
        self._note_timer(step)
        await self._commit(step)
        return result

    async def open(self, first: Callable[[Step], None] = lambda _step: None) -> None:
        """Commit the role's first step."""
        step = self._begin()
        first(step)
        self._role.on_open(step)
        self._note_timer(step)
        await self._commit(step)

    async def run(self) -> None:
        """Fill steps as work arrives, and commit each when the policy says."""
        interval = self._context.settings.commit_interval
        policy = CommitPolicy(self._role, interval)
        pacer = self._context.pacer if self._role.shares_transactions else Pacer(interval)
        behind = submitted = False
        while not self._stopping:
            await self._until_needed(policy.deadline)
            await (asyncio.sleep(0) if behind else pacer.turn())
            self._arrived.clear()
            began, low_latency = time.monotonic(), self._has_low_latency_input()
            size, writes = (self._step.size, self._step.writes) if self._step else (0, 0)
            queued = len(self._work)
            step = self.fill(self.buffers)
            submitted |= len(self._work) < queued
            heavy = step.size - size > HEAVY_BYTES or step.writes - writes > HEAVY_WRITES
            behind = heavy or time.monotonic() - began > self._context.fill_seconds
            behind |= any(buffer.messages for buffer in self.buffers.values())
            if step.repeatable and (topic := self._role.repeatable_topic):
                pacer.next_within(send_interval(interval, self._context.counts[topic]))
            low_latency |= step.urgent
            policy.filled(step, began, low_latency=low_latency, submitted=submitted)
            if began >= policy.deadline:
                # A partition that began meanwhile would stay out of step with the others. Those
                # that are behind hold up nobody, or between them they could do so for good.
                with pacer.held() if pacer.shared and not behind else nullcontext():
                    await self.flush()
                policy.committed(step, time.monotonic())
                submitted = False
        await self.flush()

    def fill(self, topics: Collection[str], *, timers: bool = True) -> Step:
        """Add due timers, submitted work and the messages of `topics` to the open step."""
        step = self._step = self._step or self._begin()
        step.now = max(step.now, self._context.clock())
        step.watermarks = {topic: buffer.watermark() for topic, buffer in self.buffers.items()}
        self._report_losses(step)
        buffers = {topic: self.buffers[topic] for topic in topics}
        held_back = not all(buffer.has_room for buffer in buffers.values())
        inputs = {topic: buffer.messages for topic, buffer in buffers.items()}
        self._executor.run(step, self._work, inputs, timers=timers and self.next_timer < step.now)
        for buffer in buffers.values():
            buffer.taken()
        if held_back:
            self._context.wake()
        self._note_timer(step)
        return step

    async def flush(self) -> None:
        """Commit the open step, if there is one."""
        step, self._step = self._step, None
        if step:
            await self._commit(step)

    def _has_low_latency_input(self) -> bool:
        topics = self._role.low_latency_topics
        return topics is None or any(self.buffers[topic].messages for topic in topics)

    async def _until_needed(self, deadline: float) -> None:
        """Wait for work, a timer, or the monotonic `deadline`."""
        while not (self._stopping or self._work or self._arrived.is_set()):
            if any(buffer.messages for buffer in self.buffers.values()):
                break
            # Timers go by the wall clock, which may jump.
            until_timer = self.next_timer + 0.001 - self._context.clock()
            wait = min(until_timer, deadline - time.monotonic(), 5)
            if wait <= 0:
                break
            await _wait(self._arrived, max(wait, 0.001))

    def _begin(self) -> Step:
        watermarks = dict.fromkeys(self.buffers, 0.0)
        return self._executor.begin(self.table, self._context.clock(), watermarks)

    def _note_timer(self, step: Step) -> None:
        self.next_timer = next((due.time for due in upcoming(step, 1)), math.inf)

    def _report_losses(self, step: Step) -> None:
        lost = [topic for topic, buffer in self.buffers.items() if buffer.offset_out_of_range]
        for topic in lost:
            self.buffers[topic].offset_out_of_range = False
            step.count(metrics.OFFSET_OUT_OF_RANGE, topic)
            log.warning("Kafka removed unread messages of %s, partition %d", topic, self.partition)
        if lost:
            start_sweep(step, "overtaken")

    async def _commit(self, step: Step) -> None:
        """Make a step take effect. The order here is what keeps each change once and in order."""
        # 1. Note how far the inputs have been handled, and how far the outputs will reach. No
        #    offset passes a loss unreported, and nothing comes of a table that has failed.
        self._restorer.store.check()
        self._report_losses(step)
        offsets = {topic: at for topic, buffer in self.buffers.items() if (at := buffer.offset)}
        marks, outputs = self.marks, step.outputs
        if outputs and step.repeatable == len(outputs):
            await self._send_ahead(outputs)
            outputs = []
        if step.changes or outputs or offsets != self.committed.offsets or marks.unsaved:
            began = self.committing_since = time.monotonic()
            marks.expect(outputs)
            state = CheckpointRecord(
                changelog_id=self.committed.changelog_id,
                offsets=offsets,
                ends=marks.ends,
                last_output=marks.last_output,
                newest=marks.newest,
            )
            row, topic, partition = encode_row(state), self._context.changelog, self.partition
            records = [(topic, partition, key, value, ()) for key, value in step.changes.items()]

            # 2. Outputs, changes and offsets go to Kafka in one transaction. If that raises,
            #    nothing below happens and the partition starts over from the changelog.
            last = await self._producer.commit(
                outputs + records, (topic, partition, CHECKPOINT, row, ())
            )

            marks.confirm(self._producer.written)

            # 3. Only now is the table written, so it is never ahead of the changelog.
            self._restorer.commit({**step.changes, CHECKPOINT: row}, last, step.now)
            self.committed, self.committing_since = state, math.inf
            metrics.CHECKPOINT_TIME.observe(time.monotonic() - began, self._role.name)

        # 4. And only now does anyone hear of it.
        step.committed(self._context.count)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _send_ahead(self, outputs: list[Output]) -> None:
        """Kafka has these before any checkpoint can say that they were sent."""
        self.committing_since = time.monotonic()
        self.marks.expect(outputs)
        self.marks.confirm(await self._producer.send(outputs), transaction=False)
        self.committing_since = math.inf


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()
