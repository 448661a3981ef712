"""A partition's life on one worker: standing by, restoring, active, starting over, stopped."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from streams import metrics
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.step import Output, Step, Table
from streams.runtime.api.sweeps import start_sweep
from streams.runtime.engine.checkpoint import Checkpoint, WorkerContext
from streams.runtime.engine.error_limit import TooManyErrors
from streams.runtime.engine.losses import Losses, outputs_of, survey, topics_of
from streams.runtime.engine.mending import MENDING, Mending, mend
from streams.runtime.engine.tables.changelog import BARRIER, ChangelogRestorer
from streams.runtime.engine.tables.store import Store
from streams.runtime.engine.troubles import Troubles, topic_missing
from streams.runtime.errors import StorageError
from streams.runtime.kafka.fetcher import FetchedBatch, Source
from streams.runtime.kafka.partition_logs import PartitionLogs, ReadForbidden
from streams.runtime.kafka.writing.producer import CommitFailed, as_commit_failed
from streams.runtime.kafka.writing.transactions import (
    PartitionProducer,
    SharedProducer,
    take_partition,
)
from streams.views.problems import Problem

log = logging.getLogger(__name__)

State = Literal["active", "restoring", "standby", "stopped"]

FIRST_RETRY_DELAY = 0.25
MAX_RETRY_DELAY = 2.0
# Seconds without an answer to a fetch after which a partition is not working, whatever its state.
MAX_SILENCE = 5.0
MAX_SILENCE_IN_ONE_PROCESS = 8.0  # where idle fetches are held longer
# Seconds between attempts while a topic is missing, and to open a table that keeps failing.
REFUSED_DELAY = 2.0
REOPEN_DELAY = 10.0
_TASK_GRACE = 5.0
_RUN_OF_FAILURES = 45.0


class _Refused(Exception):
    """A topic is gone, and going on would hide that."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Partition:
    """Follows its changelog, unless `own` has restored it; then it reads its inputs."""

    def __init__(
        self,
        context: WorkerContext,
        number: int,
        store: Store,
        logs: PartitionLogs,
        shared: SharedProducer | None = None,
    ) -> None:
        self.number = number
        self.name = f"{context.role.name} partition {number}"
        self.restorer = ChangelogRestorer(store, self.name, context.tombstone_life(), time.time())
        self.state: State = "standby"
        self.troubles = Troubles(self.name, context.settings)
        self.checkpoint: Checkpoint | None = None
        self._context = context
        self._store = store
        self._logs = logs
        self._shared = shared
        self._barrier: Output = (context.changelog, number, BARRIER, b"\1", ())
        self._restored = False
        self._followed = asyncio.Event()
        self._failed_at = -_RUN_OF_FAILURES
        self._reopen_at = 0.0

    def wanted(self) -> dict[str, int]:
        """The offset from which each topic should be fetched now."""
        if self._store.fault:
            return {}
        if self.checkpoint is None:
            return {self._context.changelog: self.restorer.position}
        buffers = self.checkpoint.buffers
        return {topic: buffer.position for topic, buffer in buffers.items() if buffer.has_room}

    @property
    def changing(self) -> bool:
        """Whether a fetch should come back soon, even with nothing."""
        if self.checkpoint is None:
            return self.state == "restoring"
        return not all(
            each.has_room and each.fetched_at for each in self.checkpoint.buffers.values()
        )

    @property
    def table(self) -> Table | None:
        """Its rows, if this worker can speak for them."""
        return self._store if self._restored and not self._store.fault else None

    def working(self, now: float) -> bool:
        """Whether it is restored and in touch with Kafka."""
        if self.checkpoint is None or self._store.fault:
            return False
        silence = (
            MAX_SILENCE_IN_ONE_PROCESS if self._context.settings.single_process else MAX_SILENCE
        )
        buffers = self.checkpoint.buffers.values()
        return all(now - each.fetched_at < silence or not each.has_room for each in buffers)

    def reached(self) -> list[tuple[Source, int]]:
        """The offsets that its committed work has reached in each topic."""
        if self.checkpoint is None:
            return []
        ends = self.checkpoint.committed.ends
        return [
            ((self._context.changelog, self.number), self.restorer.position),
            *(((t, self.number), each.position) for t, each in self.checkpoint.buffers.items()),
            *(((t, number), end) for t in ends for number, end in ends[t].items()),
        ]

    def accept(self, batch: FetchedBatch) -> None:
        if batch.topic != self._context.changelog:
            if self.checkpoint:
                self.checkpoint.accept(batch)
        elif self.checkpoint is None and not self._store.fault:
            self.restorer.tombstone_life = self._context.tombstone_life()
            with suppress(StorageError):  # which `tend` finds
                if applied := self.restorer.follow(batch):
                    metrics.RESTORED.add(self._context.role.name, amount=applied)
            self._followed.set()

    def tend(self, now: float) -> None:
        """Keep the table in order. Called every moment or so."""
        store, working = self._store, self.state == "active" and self.working(now)
        if self.state == "standby" or (working and self._commits_go_through()):
            self.troubles.note_progress(now)
        if not store.fault:
            if working or (self.state == "standby" and self.restorer.warm):
                self.troubles.table_restored()
            if self.working(now):
                with suppress(StorageError):
                    self.restorer.current(now)
            return
        self.troubles.table_failed(store, now)
        if self.checkpoint:
            self.checkpoint.stop()
        elif now >= self._reopen_at:
            self._reopen_at = now + REOPEN_DELAY
            store.reopen()
            with suppress(StorageError):
                self.restorer.load(now)
            self._context.wake()

    def _commits_go_through(self) -> bool:
        """Not while one hangs, nor in the moments between one failure and the next."""
        now = time.monotonic()
        hangs = self.checkpoint is None or now - self.checkpoint.committing_since > MAX_SILENCE
        return not hangs and now - self._failed_at > MAX_SILENCE + MAX_RETRY_DELAY

    async def own(self, announcement: Output, confirm: Callable[[], Awaitable[None]]) -> None:
        """Work on the partition until cancelled, or until its checkpoint is stopped.

        `confirm` returns once the group has said again that this worker is a member, so that one
        which was away does not fence its successor.
        """
        delay = FIRST_RETRY_DELAY
        self.state = "restoring"
        try:
            while True:
                try:
                    await self._take(announcement)
                    return
                except CommitFailed as error:
                    metrics.CHECKPOINT_FAILURES.add(self._context.role.name)
                    delay = self._start_over(error, delay)
                except StorageError:
                    delay = FIRST_RETRY_DELAY
                except _Refused as refusal:
                    self._stop(refusal.problem)
                    delay = REFUSED_DELAY
                except TooManyErrors as error:
                    # From here on it only answers queries: the same code would fail again.
                    self._stop(self.troubles.too_many_errors(error), error.__cause__)
                    self._restored = True
                    await self._until_table_fails()
                await asyncio.sleep(delay)
                await confirm()
        finally:
            self.state, self._restored = "standby", False
            self.troubles.stopped = self.troubles.mending = None

    async def _take(self, announcement: Output) -> None:
        self._store.check()
        role, settings = self._context.role, self._context.settings
        async with take_partition(
            settings, role.name, self._barrier, self._shared, idempotent=bool(role.repeatable_topic)
        ) as producer:
            await self._settle_topics(producer)
            barrier = await self._restore(producer, announcement)
            record = self.restorer.checkpointed()
            with as_commit_failed():
                losses = await survey(
                    self._logs, role, self.number, self._store, record, time.time()
                )
            if not self.restorer.reached(barrier, time.time()):
                raise StorageError("the table was thrown away meanwhile")
            if losses.own_emptied and role.own_topic:
                raise _Refused(self.troubles.topic_emptied(role.own_topic.name))
            checkpoint = Checkpoint(
                self._context, self.number, self.restorer, producer, losses.marks, losses.rewinds
            )
            await self._work(checkpoint, producer, losses)

    def _stop(self, problem: Problem, cause: BaseException | None = None) -> None:
        before = self.troubles.stopped
        if before is None or before.message != problem.message:
            self.troubles.stopped = problem
            log.error("%s %s", problem.message, problem.remedy, exc_info=cause)
        self.state = "stopped"

    async def _until_table_fails(self) -> None:
        while not self._store.fault:  # noqa: ASYNC110
            await asyncio.sleep(FIRST_RETRY_DELAY)
        self._restored = False

    async def _settle_topics(self, producer: PartitionProducer) -> None:
        """Refuse to go on without a topic, and abort what a lost tail has left of a transaction."""
        role = self._context.role
        with as_commit_failed():
            extents = await self._logs.extents(topics_of(role))
        counts = self._context.counts
        for topic in sorted(topics_of(role)):
            if (topic, counts[topic] - 1) not in extents:
                raise _Refused(topic_missing(self._context.settings, topic, time.time()))
        # The own topic is left as it is, for the survey to see.
        shared = outputs_of(role) - {
            self._context.changelog,
            role.own_topic and role.own_topic.name,
        }
        ours = {(self._context.changelog, self.number), *(s for s in extents if s[0] in shared)}
        await producer.abort_remains([s for s in ours if extents[s].stable < extents[s].end])

    def _start_over(self, error: CommitFailed, delay: float) -> float:
        """Say why, once for a run of failures, and return how long to wait."""
        again = time.monotonic() - self._failed_at < _RUN_OF_FAILURES
        self._failed_at = time.monotonic()
        level = logging.DEBUG if again else logging.WARNING
        log.log(level, "%s starts over from its changelog: %s", self.name, error)
        return min(delay * 2, MAX_RETRY_DELAY) if again else FIRST_RETRY_DELAY

    async def _restore(self, producer: PartitionProducer, announcement: Output) -> int:
        """Apply all that earlier owners committed, and return the offset at which that ends."""
        self.restorer.rewind()
        self._context.wake()
        # The announcement shares the transaction, so a fenced worker cannot claim the partition.
        barrier = await producer.own.commit([announcement], self._barrier)
        while not self.restorer.reached(barrier, time.time()):
            self._followed.clear()
            await self._followed.wait()
        return barrier

    def _note_losses(self, losses: Losses, step: Step) -> None:
        """Put what the survey found in the first step, which also moves the marks past it."""
        topics = losses.topics | ({self._context.changelog} if self.restorer.lost_tail else set())
        self.restorer.lost_tail = False
        own = losses.marks.own
        if own and losses.own_differs and not MENDING.get(step):
            end = losses.marks.ends.get(own[0], {}).get(own[1], 0)
            MENDING.put(step, "", Mending(since=step.now, end=end))
        for topic in sorted(topics):
            step.count(metrics.LOST_WRITES, topic)
            step.after_commit(partial(self.troubles.writes_lost, topic, step.now))
        if topics:
            start_sweep(step, "lost-writes")

    async def _mend(self, checkpoint: Checkpoint, producer: PartitionProducer) -> None:
        own, mending = self._context.role.own_topic, MENDING.get(self._store)
        if own and mending:
            self.troubles.comparing(own.name, mending.since)
            try:
                with self._store.scratch() as scratch:
                    await mend(checkpoint, own, self._logs, producer, scratch, mending.end)
            except CommitFailed as error:
                if isinstance(error.__cause__, ReadForbidden):
                    raise _Refused(self.troubles.unreadable(own.name)) from error
                raise
        self.troubles.mending = self.troubles.stopped = None

    async def _work(
        self, checkpoint: Checkpoint, producer: PartitionProducer, losses: Losses
    ) -> None:
        tasks: list[asyncio.Task[None]] = []
        try:
            self.checkpoint = checkpoint
            self._context.wake()
            self.state = "restoring"
            await checkpoint.open(partial(self._note_losses, losses))
            await self._mend(checkpoint, producer)
            self.state, self._restored = "active", True
            log.debug("%s is active", self.name)
            stepping = asyncio.create_task(checkpoint.run())
            tasks = [
                stepping,
                *(asyncio.create_task(t(checkpoint)) for t in self._context.role.tasks),
            ]
            running = set(tasks)
            while stepping in running:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if not task.cancelled():
                        task.result()
            self._store.check()
        except Exception:
            self._store.check()  # whatever was raised, a table that has failed is the cause
            raise
        finally:
            self._restored = False
            checkpoint.stop()
            self.checkpoint, self.state = None, "restoring"
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks, timeout=_TASK_GRACE)

    def samples(self, now: float) -> Iterator[GaugeSample]:
        role = self._context.role
        cut_off = self.state == "active" and not self.working(now)
        yield GaugeSample(
            metrics.PARTITIONS, 1, (role.name, "restoring" if cut_off else self.state)
        )
        if self.state == "restoring":
            yield GaugeSample(metrics.RESTORE_REMAINING, self.restorer.remaining, (role.name,))
        if self.state == "active" and (checkpoint := self.checkpoint):
            yield GaugeSample(
                metrics.TIMER_DELAY, max(now - checkpoint.next_timer, 0), (role.name,)
            )
            for topic, buffer in checkpoint.buffers.items():
                yield GaugeSample(metrics.STAGE_LAG, buffer.lag(now), (topic,))
                yield GaugeSample(
                    metrics.STAGE_BACKLOG, max(buffer.end - buffer.offset, 0), (topic,)
                )
        if (table := self.table) is not None:
            with suppress(StorageError):
                yield from role.gauges(table, now)
