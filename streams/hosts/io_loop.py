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
from streams.hosts.crawl.parse import MAX_ANSWER_BYTES
from streams.hosts.export import spool
from streams.hosts.export.downloads import Downloads
from streams.hosts.jobs import refusals
from streams.hosts.jobs.results import give_up, on_outcome
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import SPENT_GRANTS
from streams.hosts.progress_log import CrawlProgress
from streams.hosts.scheduling.admission import MAX_CONNECTIONS
from streams.hosts.scheduling.scheduler import Scheduler
from streams.net.client import Client
from streams.runtime.api.role import PartitionContext

log = logging.getLogger(__name__)

_WATCH_INTERVAL = 0.5
_GRANT_INTERVAL = 1.0
_TIDY_INTERVAL = 60.0
_FILES_PER_CONNECTION = 4  # its socket, its download, and a share for everything else


class IoLoop:
    """One for each worker. `serve` runs for each partition that it owns."""

    def __init__(self, context: HostsContext, scheduler: Scheduler) -> None:
        self._context = context
        self._scheduler = scheduler
        self._client = Client(context.settings)
        self._downloads = Downloads(context, scheduler, self._client)
        self._progress = CrawlProgress(scheduler)
        self._owners: dict[int, tuple[PartitionContext, asyncio.TaskGroup]] = {}
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._charge = asyncio.Lock()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._scheduler.room.max_connections = _allow_connections()
        self._scheduler.on_news = self._news.set
        self._scheduler.on_withdrawn = self._stop
        async with self._client:
            try:
                yield
            finally:
                await self._downloads.verifiers.close()

    async def serve(self, owner: PartitionContext) -> None:
        """Work for one partition until cancelled, which cancels all of its requests."""
        partition = owner.partition
        self._downloads.tidy(owner)
        async with asyncio.TaskGroup() as group:
            self._owners[partition] = (owner, group)
            self._scheduler.open(partition, owner.table)
            self._progress.open(owner)
            try:
                if self._context.settings.grants_file:
                    group.create_task(self._watch_grants(owner))
                await self._take_charge()
            finally:
                del self._owners[partition]
                self._scheduler.close(partition)
                self._progress.close(partition)

    async def _take_charge(self) -> None:
        """Run what the partitions share, in the task of one of them: a failure stops the worker."""
        async with self._charge, asyncio.TaskGroup() as group:
            group.create_task(self._watch())
            group.create_task(self._keep_house())
            group.create_task(self._progress.run(self._context.settings.progress_interval))
            await self._dispatch()

    async def _dispatch(self) -> None:
        scheduler, loop = self._scheduler, asyncio.get_running_loop()
        while True:
            self._news.clear()
            if calls := scheduler.take(time.time()):
                newest = max(scheduler.configs.values(), key=lambda config: config.version)
                self._client.trust(newest.sources)
            for call in calls:
                owner, group = self._owners[call.partition]
                task = self._tasks[call] = group.create_task(self._attempt(owner, call))
                task.add_done_callback(partial(self._finished, call))
            metrics.IN_FLIGHT.set(len(scheduler.room.connections))
            due = scheduler.next_due()
            alarm = due and loop.call_later(max(due - time.time(), 0.001), self._news.set)
            await self._news.wait()
            if alarm:
                alarm.cancel()

    async def _attempt(self, owner: PartitionContext, call: Attempt) -> None:
        call.grant = self._client.grants.fingerprint(call.host)
        self._progress.requests[call.work.kind] += 1
        try:
            if call.export:
                await self._downloads.run(owner, call)
                return
            outcome = await self._client.get(
                call.url, timeout=call.timeout, limit=MAX_ANSWER_BYTES, via=call.via
            )
            ended = time.time()
            self._scheduler.answered(call, outcome)
            await owner.submit(lambda step: on_outcome(step, self._context, call, outcome, ended))
        except Exception as error:
            # Whatever one host's answer brings out in our code must not stop all the others.
            log.exception("The request for %s could not be handled", call.url)
            detail = f"the answer of {call.host} could not be handled: {type(error).__name__}"
            await owner.submit(lambda step: give_up(step, self._context, call, detail))

    def _finished(self, call: Attempt, _task: asyncio.Task[None]) -> None:
        del self._tasks[call]
        self._scheduler.done(call)

    def _stop(self, call: Attempt) -> None:
        # A call that has been answered still has news of its host to commit.
        busy = call in self._scheduler.room.connections
        if busy or self._scheduler.has_fetched(call.host, call.work.subject):
            self._tasks[call].cancel()

    async def _watch(self) -> None:
        """Follow what can pause exports and tells nobody: `repos` falling behind, and the spool."""
        room = self._scheduler.room
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            if room.repos_lags or self._downloads.stirred():
                owner, _ = next(iter(self._owners.values()))
                lag = await owner.lag("repos", "snapshots")
                room.repos_lags = lag > self._context.settings.max_snapshot_lag
                self._downloads.measure()
                self._news.set()
            for reason, holds in room.pauses(time.time()).items():
                metrics.EXPORTS_PAUSED.set(holds, reason)
            metrics.SPOOL_BYTES.set(room.spool_bytes)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_INTERVAL)
            self._scheduler.forget_idle(time.time())
            for owner, _ in self._owners.values():
                self._downloads.tidy(owner)
            spool.remove_abandoned(self._downloads.root, set(self._owners))

    async def _watch_grants(self, owner: PartitionContext) -> None:
        while True:
            for host, _ in list(SPENT_GRANTS.items(owner.table)):
                spent = SPENT_GRANTS.get(owner.table, host)
                if spent and self._client.grants.is_new(host, spent.fingerprint):
                    await owner.submit(partial(refusals.clear, context=self._context, host=host))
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
