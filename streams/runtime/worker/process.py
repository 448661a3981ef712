"""One worker process of a role, from its first check to its exit code."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

import uvloop

from streams import metrics
from streams.runtime.api.role import Role
from streams.runtime.api.rows import encode_row
from streams.runtime.cluster import registry
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.engine.tables.state_directory import StateDirectory
from streams.runtime.errors import ConfigurationError
from streams.runtime.group.faust_app import RoleApp
from streams.runtime.group.membership import Assignor
from streams.runtime.kafka import clients, patches, provision
from streams.runtime.kafka.admin import tombstones
from streams.runtime.kafka.fetcher import Fetcher
from streams.runtime.kafka.lag import Lags
from streams.runtime.kafka.topics import changelog_of
from streams.runtime.worker.partition_manager import PartitionManager
from streams.runtime.worker.server import WorkerServer, listen
from streams.settings import Settings

log = logging.getLogger(__name__)

# The longest that any one part of stopping may take when the broker is away.
_STOP_TIMEOUT = 2.0
# How long a starting worker waits for a cluster that is electing leaders.
_LEADER_WAIT = 60


def run_worker(role: Role, settings: Settings) -> int:
    """Work until SIGTERM or SIGINT and return 0, or log a crash and return 1.

    Raises `ConfigurationError` for whatever the user must put right. A broker that goes away after
    the start is waited for.
    """
    clients.quiet_logs()
    patches.tune_producers()
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(_until_signal(role, settings))
    except ConfigurationError:
        raise
    except Exception:
        log.exception("The %s worker crashed", role.name)
        return 1
    return 0


async def _until_signal(role: Role, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await work_until(role, settings, stop)


async def work_until(role: Role, settings: Settings, stop: asyncio.Event) -> None:
    """Work on the running loop, which other roles may share. A crash sets `stop`, and is raised."""
    await _Worker(role, settings, stop).run()


class _Worker:
    def __init__(self, role: Role, settings: Settings, stop: asyncio.Event) -> None:
        self._role = role
        self._settings = settings
        self._ended = stop
        self._failure: BaseException | None = None

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            starting = self._watch(self._start(stack))
            await self._ended.wait()
            starting.cancel()
            await asyncio.wait([starting])
        if self._failure:
            raise self._failure

    def _crash(self, error: BaseException) -> None:
        if not self._ended.is_set():
            self._failure = error
        self._ended.set()

    def _watch(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._crash(error)

        task = asyncio.create_task(job)
        task.add_done_callback(ended)
        return task

    async def _start(self, stack: AsyncExitStack) -> None:
        """Set everything going. `stack` undoes it, in the reverse order."""
        role, settings = self._role, self._settings
        prefix = settings.topic_prefix
        state_dir = StateDirectory(settings.data_dir, role.name, settings.table_cache_bytes)
        stack.callback(state_dir.release)
        server = WorkerServer(role)
        listener, url = listen(settings)
        await stack.enter_async_context(server.serving(listener))

        counts = await provision.check(settings)
        announcement = registry.Announcement(
            role=role.name,
            worker=settings.member_id or state_dir.name,
            url=url,
            format=registry.FORMAT,
            partitions=counts[changelog_of(role.name)],
        )
        secret = await _announce(settings, announcement)
        stack.push_async_callback(_briefly, registry.publish, settings, announcement.key, None)
        await stack.enter_async_context(role.lifespan())

        consumer = await stack.enter_async_context(clients.consumer(settings))
        lags = Lags(consumer, prefix, counts)
        life = tombstones.TombstoneLife(settings, changelog_of(role.name))
        await life.refresh()
        context = WorkerContext(
            role,
            settings,
            counts,
            lags.lag,
            wake=lambda: fetcher.wake(),
            tombstone_life=lambda: life.seconds,
        )
        manager = PartitionManager(context, state_dir, announcement, self._crash)
        assignor = Assignor(context, manager.member_metadata)
        app = RoleApp(context, state_dir, assignor, manager.accept, manager.reassign)
        fetcher = Fetcher(consumer, settings, manager.fetch_plan, app.deliver)
        manager.membership = app.membership
        server.attach(manager, announcement.token(secret))
        _show_counters(role)

        stack.push_async_callback(_briefly, app.stop)
        stack.push_async_callback(_briefly, app.membership.leave)
        stack.push_async_callback(manager.stop)
        await app.start()
        topics = [*role.handlers, context.changelog]
        for job in (
            fetcher.run(topics),
            manager.reconcile(),
            manager.commit_offsets_loop(),
            _keep_fresh(life),
            _watch_faust(app),
        ):
            stack.callback(self._watch(job).cancel)
        # Steps make many short-lived objects, and each collection would walk all that is loaded.
        gc.freeze()
        gc.set_threshold(60_000, 10, 10)


async def _announce(settings: Settings, announcement: registry.Announcement) -> str:
    """Tell peers where this worker is, and return the secret that they share."""
    deadline = time.monotonic() + _LEADER_WAIT
    while True:
        try:
            async with asyncio.timeout(_LEADER_WAIT):
                secret = await registry.shared_secret(settings)
                await registry.publish(settings, announcement.key, encode_row(announcement))
                return secret
        except (clients.KafkaError, OSError) as error:
            if not clients.is_retriable(error) or time.monotonic() > deadline:
                raise ConfigurationError(
                    f"Cannot use the topic {settings.topic_prefix}{registry.TOPIC} ({error!r}): "
                    "check the broker, and that the login has what `standpipe topics acls` lists."
                ) from error
        await asyncio.sleep(1)


async def _keep_fresh(life: tombstones.TombstoneLife) -> None:
    while True:
        await asyncio.sleep(tombstones.FRESH_FOR)
        await life.refresh()


async def _watch_faust(app: RoleApp) -> None:
    await app.wait()
    raise app.crash_reason or RuntimeError("Faust stopped by itself")


async def _briefly(call: Callable[..., Awaitable[object]], *args: object) -> None:
    """Do a part of stopping that needs the broker, without waiting for one that is away."""
    task = asyncio.ensure_future(call(*args))
    await asyncio.wait([task], timeout=_STOP_TIMEOUT)
    if not task.cancel() and not task.cancelled():
        with suppress(*clients.KAFKA_ERRORS):
            task.result()


def _show_counters(role: Role) -> None:
    """A counter that first appears at 1 has no increase for an alert to see."""
    metrics.CHECKPOINT_FAILURES.add(role.name, amount=0)
    metrics.RESTORED.add(role.name, amount=0)
    for topic in role.handlers:
        metrics.MESSAGES.add(topic, amount=0)
        metrics.OFFSET_OUT_OF_RANGE.add(topic, amount=0)
