"""The role's I/O: it sends what the scheduler says is due and submits what comes back."""

import asyncio
import logging
import resource
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from streams import metrics
from streams.hosts.context import HostsContext
from streams.hosts.export import spool
from streams.hosts.export.downloads import Downloads
from streams.hosts.export.range_reads import RangeReads
from streams.hosts.jobs import refusals
from streams.hosts.jobs.results import give_up, on_outcome
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import REJECTED_GRANTS
from streams.hosts.progress_log import CrawlProgress
from streams.hosts.scheduling.admission import MAX_CONNECTIONS
from streams.hosts.scheduling.scheduler import Scheduler
from streams.net.client import Client
from streams.runtime.api.role import PartitionContext

log = logging.getLogger(__name__)

_WATCH_INTERVAL = 0.5
_GRANT_INTERVAL = 1.0
_CLEAN_UP_INTERVAL = 60.0
_FILES_PER_CONNECTION = 4  # its socket, its download, and a share for everything else


class IoLoop:
    """One for each worker. `serve` runs for each partition that it owns."""

    def __init__(self, context: HostsContext, scheduler: Scheduler, client: Client) -> None:
        self._context = context
        self._scheduler = scheduler
        self._client = client
        self._downloads = Downloads(context, scheduler, self._client)
        self._reads = RangeReads(context, scheduler, self._client, self._downloads)
        self._progress = CrawlProgress(scheduler)
        self._partitions: dict[int, tuple[PartitionContext, asyncio.TaskGroup]] = {}
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._wake_up = asyncio.Event()
        self._shared_tasks_lock = asyncio.Lock()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._scheduler.admission.max_connections = _allow_connections()
        self._scheduler.wake = self._wake_up.set
        self._scheduler.on_withdrawn = self._stop
        async with self._client:
            try:
                yield
            finally:
                await self._downloads.verifiers.close()

    async def serve(self, partition_context: PartitionContext) -> None:
        """Work for one partition until cancelled, which cancels all of its requests."""
        partition = partition_context.partition
        self._downloads.remove_unused(partition_context)
        async with asyncio.TaskGroup() as group:
            self._partitions[partition] = (partition_context, group)
            self._scheduler.open(partition, partition_context.table)
            self._progress.open(partition_context)
            try:
                if self._context.settings.grants_file:
                    group.create_task(self._watch_grants(partition_context))
                await self._run_shared_tasks()
            finally:
                del self._partitions[partition]
                self._scheduler.close(partition)
                self._progress.close(partition)

    async def _run_shared_tasks(self) -> None:
        """Run what the partitions share, in the task of one of them: a failure stops the worker."""
        async with self._shared_tasks_lock, asyncio.TaskGroup() as group:
            group.create_task(self._watch_backpressure())
            group.create_task(self._clean_up_loop())
            group.create_task(self._progress.run(self._context.settings.progress_interval))
            await self._dispatch()

    async def _dispatch(self) -> None:
        scheduler, loop = self._scheduler, asyncio.get_running_loop()
        while True:
            self._wake_up.clear()
            if attempts := scheduler.take(time.time()):
                newest = max(scheduler.configs.values(), key=lambda config: config.version)
                self._client.trust((*newest.sources, *newest.directories))
            for attempt in attempts:
                partition_context, group = self._partitions[attempt.partition]
                task = self._tasks[attempt] = group.create_task(
                    self._perform(partition_context, attempt)
                )
                task.add_done_callback(partial(self._finished, attempt))
            metrics.IN_FLIGHT.set(len(scheduler.admission.connections))
            due = scheduler.next_due()
            timer = due and loop.call_later(max(due - time.time(), 0.001), self._wake_up.set)
            await self._wake_up.wait()
            if timer:
                timer.cancel()

    async def _perform(self, partition_context: PartitionContext, attempt: Attempt) -> None:
        attempt.grant = self._client.grants.fingerprint(attempt.host)
        self._progress.requests[attempt.work.kind] += 1
        try:
            if attempt.export:
                await self._downloads.run(partition_context, attempt)
                return
            if attempt.read:
                await self._reads.run(partition_context, attempt, attempt.read)
                return
            outcome = await self._client.get(attempt.url, timeout=attempt.timeout, via=attempt.via)
            ended = time.time()
            self._scheduler.answered(attempt, outcome)
            await partition_context.submit(
                lambda step: on_outcome(step, self._context, attempt, outcome, ended)
            )
        except Exception as error:
            # Whatever one host's answer brings out in our code must not stop all the others.
            log.exception("The request for %s could not be handled", attempt.url)
            detail = f"the answer of {attempt.host} could not be handled: {type(error).__name__}"
            await partition_context.submit(
                lambda step: give_up(step, self._context, attempt, detail)
            )

    def _finished(self, attempt: Attempt, _task: asyncio.Task[None]) -> None:
        del self._tasks[attempt]
        self._scheduler.done(attempt)

    def _stop(self, attempt: Attempt) -> None:
        # An attempt that has been answered still has news of its host to commit.
        busy = attempt in self._scheduler.admission.connections
        if busy or self._scheduler.has_fetched(attempt.host, attempt.work.subject):
            self._tasks[attempt].cancel()

    async def _watch_backpressure(self) -> None:
        """Follow what can pause exports and tells nobody: `repos` falling behind, and the spool."""
        admission = self._scheduler.admission
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            if admission.repos_lags or self._downloads.was_active():
                partition_context, _ = next(iter(self._partitions.values()))
                lag = await partition_context.lag("repos", "snapshots")
                admission.repos_lags = lag > self._context.settings.max_snapshot_lag
                self._downloads.measure()
                self._wake_up.set()
            for reason, holds in admission.pauses(time.time()).items():
                metrics.EXPORTS_PAUSED.set(holds, reason)
            admission.time_pauses(time.time())
            metrics.SPOOL_BYTES.set(admission.spool_bytes)

    async def _clean_up_loop(self) -> None:
        while True:
            await asyncio.sleep(_CLEAN_UP_INTERVAL)
            self._scheduler.forget_idle(time.time())
            for partition_context, _ in self._partitions.values():
                self._downloads.remove_unused(partition_context)
            spool.remove_abandoned(self._downloads.root, set(self._partitions))

    async def _watch_grants(self, partition_context: PartitionContext) -> None:
        while True:
            for host, _ in list(REJECTED_GRANTS.items(partition_context.table)):
                spent = REJECTED_GRANTS.get(partition_context.table, host)
                if spent and self._client.grants.is_new(host, spent.fingerprint):
                    await partition_context.submit(
                        partial(refusals.clear, context=self._context, host=host)
                    )
            await asyncio.sleep(_GRANT_INTERVAL)


def _allow_connections() -> int:
    """Raise the limit on open files as far as is useful, and say how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS * _FILES_PER_CONNECTION
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_CONNECTIONS
    with suppress(ValueError, OSError):
        most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _FILES_PER_CONNECTION
