"""A partition's life on one worker: standing by, restoring, active, starting over, stopped."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

from streams import metrics
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.step import Output, Table
from streams.runtime.engine.changelog import BARRIER, ChangelogRestorer
from streams.runtime.engine.checkpoint import Checkpoint, WorkerContext
from streams.runtime.engine.error_limit import TooManyErrors
from streams.runtime.engine.store import Store
from streams.runtime.kafka.fetcher import FetchedBatch
from streams.runtime.kafka.producer import CommitFailed, TransactionalProducer, open_transactional
from streams.runtime.kafka.topics import tombstone_life

log = logging.getLogger(__name__)

State = Literal["active", "restoring", "standby", "stopped"]

FIRST_RETRY_DELAY = 0.25
MAX_RETRY_DELAY = 2.0
# Seconds without an answer to a fetch after which a partition is not working, whatever its state.
MAX_SILENCE = 5.0
_TASK_GRACE = 5.0
_RUN_OF_FAILURES = 45.0


class Partition:
    """Follows its changelog, unless `own` has restored it; then it reads its inputs."""

    def __init__(self, context: WorkerContext, number: int, store: Store) -> None:
        self.number = number
        self.name = f"{context.role.name} partition {number}"
        life = tombstone_life(context.settings, context.changelog)
        self.restorer = ChangelogRestorer(store, self.name, life, time.time())
        self.state: State = "standby"
        self.why_stopped = ""
        self.checkpoint: Checkpoint | None = None
        self._context = context
        self._followed = asyncio.Event()
        self._failed_at = -_RUN_OF_FAILURES

    def wanted(self) -> dict[str, int]:
        """The offset from which each topic should be fetched now."""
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
        return self.restorer.store if self.state in ("active", "stopped") else None

    def working(self, now: float) -> bool:
        """Whether it is restored and in touch with Kafka."""
        if self.checkpoint is None:
            return False
        buffers = self.checkpoint.buffers.values()
        return all(now - each.fetched_at < MAX_SILENCE or not each.has_room for each in buffers)

    def accept(self, batch: FetchedBatch) -> None:
        if batch.topic != self._context.changelog:
            if self.checkpoint:
                self.checkpoint.accept(batch)
        elif self.checkpoint is None:
            if applied := self.restorer.follow(batch):
                metrics.RESTORED.add(self._context.role.name, amount=applied)
            self._followed.set()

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
                except TooManyErrors as error:
                    await self._stay_stopped(error)
                await asyncio.sleep(delay)
                await confirm()
        finally:
            self.state = "standby"

    async def _take(self, announcement: Output) -> None:
        async with open_transactional(
            self._context.settings, self._context.role.name, self.number
        ) as producer:
            await self._restore(producer, announcement)
            await self._work(Checkpoint(self._context, self.number, self.restorer, producer))

    async def _stay_stopped(self, error: TooManyErrors) -> None:
        """Do nothing but answer queries until cancelled: the same code would fail the same way."""
        self.state = "stopped"
        self.why_stopped = (
            f"{self.name} has stopped: {error}. Its input is kept in Kafka. "
            "Restart the worker with a release that does not have this fault."
        )
        log.error("%s", self.why_stopped, exc_info=error.__cause__)
        await asyncio.Event().wait()

    def _start_over(self, error: CommitFailed, delay: float) -> float:
        """Say why, once for a run of failures, and return how long to wait."""
        again = time.monotonic() - self._failed_at < _RUN_OF_FAILURES
        self._failed_at = time.monotonic()
        level = logging.DEBUG if again else logging.WARNING
        log.log(level, "%s starts over from its changelog: %s", self.name, error)
        return min(delay * 2, MAX_RETRY_DELAY) if again else FIRST_RETRY_DELAY

    async def _restore(self, producer: TransactionalProducer, announcement: Output) -> None:
        """Apply all that earlier owners committed. They are fenced, so there will be no more."""
        self.restorer.rewind()
        self._context.wake()
        # The announcement shares the transaction, so a fenced worker cannot claim the partition.
        marker = (self._context.changelog, self.number, BARRIER, b"\1", ())
        barrier = await producer.commit([announcement], marker)
        while not self.restorer.reached(barrier, time.time()):
            self._followed.clear()
            await self._followed.wait()

    async def _work(self, checkpoint: Checkpoint) -> None:
        tasks: list[asyncio.Task[None]] = []
        try:
            self.checkpoint = checkpoint
            self._context.wake()
            await checkpoint.open()
            self.state = "active"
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
        finally:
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
            yield from role.gauges(table, now)
