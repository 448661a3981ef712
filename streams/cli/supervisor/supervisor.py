"""Keeps a broker and every role running on one machine."""

import asyncio
import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import get_args

from pydantic import SecretStr

from streams.broker.errors import BrokerError
from streams.broker.ports import free_port, is_free, reserve
from streams.broker.server import Broker
from streams.cli.connect import instance_file
from streams.cli.connect.startup import apply_all, with_few_partitions
from streams.cli.errors import CommandError, UsageError
from streams.cli.settings.options import CONNECTION
from streams.cli.settings.preflight import url_of
from streams.cli.supervisor import watchdog
from streams.cli.supervisor.disk import FULL_BELOW, DiskWatch
from streams.cli.supervisor.process import WorkerProcess
from streams.cli.supervisor.progress import Progress
from streams.cli.supervisor.task import WorkerTask
from streams.cli.supervisor.worker import SupervisedWorker
from streams.settings import NetworkSettings, RoleName, Settings, address
from streams.tasks import until_one_ends

log = logging.getLogger(__name__)

STOP_TIMEOUT = 15  # seconds that workers get to finish
STEADY = 30  # seconds of running after which a death is no longer part of a series
FAILED_STARTS = 3  # deaths of one worker, before the first health, at which `run` gives up
# The session timeout in one process, where nothing could take over sooner: heartbeats cost CPU.
LONE_SESSION = 20.0
# What `tail` and `verify` take over from a running instance.
_SHARED_SETTINGS = {*CONNECTION, *NetworkSettings.model_fields, "bind"} - {"sasl_password"}


def backoff() -> Iterator[float]:
    """Seconds to wait before each restart in a series."""
    yield from (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)
    while True:
        yield 30.0


class Supervisor:
    """Runs one instance in a data folder that the caller has claimed."""

    def __init__(self, settings: Settings, accounts: Mapping[str, str], progress: Progress) -> None:
        self._accounts = accounts
        self._progress = progress
        self._disk = DiskWatch(settings.data_dir)
        self._broker = None
        reserve(address(settings.bind)[1])
        if not settings.broker:
            port = settings.broker_port or _previous_port(settings.data_dir / "broker.port")
            self._broker = Broker(
                settings.data_dir / "kafka", port=port, small=settings.single_process
            )
        self.settings = settings.model_copy(
            update={
                "broker": self._broker.bootstrap if self._broker else settings.broker,
                "cluster_secret": settings.cluster_secret or SecretStr(secrets.token_urlsafe(32)),
            }
        )
        if settings.single_process and "session_timeout" not in settings.model_fields_set:
            self.settings = self.settings.model_copy(update={"session_timeout": LONE_SESSION})
        kind = WorkerTask if settings.single_process else WorkerProcess
        counts: dict[str, int] = {
            role: settings.workers.get(role, 1) for role in get_args(RoleName)
        }
        if not settings.database:
            del counts["database"]
        self._workers: list[SupervisedWorker] = [
            kind(role, number, settings.data_dir)
            for role, count in counts.items()
            for number in range(count)
        ]

    async def run(self) -> None:
        """Run until cancelled. Raises a `CommandError` if the instance cannot start."""
        try:
            await self._start()
            loops = [self._supervise(worker) for worker in self._workers]
            loops += [self._supervise_broker(self._broker)] if self._broker else []
            await until_one_ends(*loops, self._disk.follow(), self._progress.follow(self.settings))
        finally:
            await self._stop()

    def kill(self) -> None:
        """Cut a stop short."""
        for worker in self._workers:
            worker.kill()

    async def _start(self) -> None:
        self._write_instance_file()
        if self._broker:
            self._progress.stage("Starting Kafka")
            starting = self._start_broker(self._broker)
            await self._spawn_all()
            try:
                await starting
            except BrokerError as error:
                full = self._disk.free_bytes() < FULL_BELOW
                raise CommandError(self._disk.sentence if full else str(error)) from None
        else:
            await self._spawn_all()
        self._progress.stage("Preparing topics")
        if self.settings.single_process:
            self.settings = await with_few_partitions(self.settings)
        await apply_all(self.settings, self._accounts, alone=True)
        self._accounts = {}
        if self.settings.database:
            from streams.database.worker import set_up

            self._progress.stage("Preparing the database")
            await set_up(self.settings)
        self._progress.stage("Starting workers")

    async def _spawn_all(self) -> None:
        for worker in self._workers:
            await worker.spawn()
        self._write_instance_file()

    def _start_broker(self, broker: Broker) -> asyncio.Future[None]:
        return _in_background(lambda: broker.start(self._progress.download))

    async def _supervise(self, worker: SupervisedWorker) -> None:
        delays, deaths = backoff(), 0
        while True:
            await worker.begin(self._settings_of(worker))
            began = time.monotonic()
            await until_one_ends(worker.exited(), self._end_if_frozen(worker))
            code = await worker.exited()
            deaths += code > 0
            why = worker.last_error or _exit_reason(code)
            if not self._progress.healthy.is_set():
                if code == UsageError.exit_code and worker.last_error:
                    raise UsageError(why)
                if deaths == FAILED_STARTS:
                    raise CommandError(f"Worker {worker.name} cannot start: {why}")
            if time.monotonic() - began > STEADY:
                delays = backoff()
            delay = next(delays)
            level = logging.DEBUG if self._disk.is_full() else logging.WARNING
            log.log(level, "Worker %s ended; restarting it in %g s. %s", worker.name, delay, why)
            await asyncio.sleep(delay)
            await worker.spawn()
            self._write_instance_file()

    async def _end_if_frozen(self, worker: SupervisedWorker) -> None:
        if self.settings.single_process:  # whatever stops the worker stops this too
            await asyncio.Event().wait()
        where = self._url_of(worker).removeprefix("http://")
        seconds = await watchdog.until_silent(where, watchdog.LIVE)
        worker.last_error = f"It had not answered for {seconds:g} s, and was killed."
        worker.kill()

    async def _end_broker_if_frozen(self, broker: Broker) -> None:
        seconds = await watchdog.until_silent(broker.bootstrap, watchdog.API_VERSIONS)
        log.warning("Kafka has not answered for %g s: killing it.", seconds)
        broker.kill()

    async def _supervise_broker(self, broker: Broker) -> None:
        delays, began = backoff(), time.monotonic()
        while True:
            await until_one_ends(_ended(broker), self._end_broker_if_frozen(broker))
            if self._disk.is_full():
                log.warning("Kafka ended because the disk is full; it starts once there is room.")
                await self._disk.until_room()
                delays = backoff()
            if time.monotonic() - began > STEADY:
                delays = backoff()
            delay = next(delays)
            log.warning("Kafka ended; restarting it in %g s. Its log is %s.", delay, broker.log)
            await asyncio.sleep(delay)
            try:
                await self._start_broker(broker)
            except BrokerError as error:
                log.error("%s", error)
            began = time.monotonic()

    async def _stop(self) -> None:
        """Workers go first: they need the broker to finish their last step."""
        self._progress.stage("Stopping")
        exits = [asyncio.create_task(worker.exited()) for worker in self._workers if worker.pid]
        for worker in self._workers:
            worker.ask_to_stop()
        if exits:
            await asyncio.wait(exits, timeout=STOP_TIMEOUT)
            self.kill()
            await asyncio.wait(exits)
        if self._broker:
            await _in_background(self._broker.stop)

    def _settings_of(self, worker: SupervisedWorker) -> Settings:
        own = {
            "data_dir": worker.data_dir,
            "worker_bind": worker.address,
            "advertise_host": None,
            # The folder is part of it, so that a second instance cannot fence this one's workers.
            "member_id": f"{worker.name}-{instance_file.folder_id(self.settings.data_dir)}",
            "gather_metrics": True,
        }
        return self.settings.model_copy(update=own)

    def _url_of(self, worker: SupervisedWorker) -> str:
        return url_of(self.settings.bind if worker.role == "gateway" else worker.address)

    def _write_instance_file(self) -> None:
        workers = [
            instance_file.WorkerEntry(
                name=worker.name,
                pid=worker.pid,
                data_dir=worker.data_dir,
                url=self._url_of(worker),
            )
            for worker in self._workers
            if worker.pid
        ]
        # A full disk is no reason to stop restarting workers.
        with suppress(OSError):
            instance_file.InstanceFile(
                pid=os.getpid(),
                data_dir=self.settings.data_dir,
                url=url_of(self.settings.bind),
                settings=self.settings.model_dump(
                    mode="json", include=_SHARED_SETTINGS, exclude_none=True
                ),
                workers=workers,
            ).write()


async def _ended(broker: Broker) -> None:
    while broker.running:  # noqa: ASYNC110 (it is not a child of this loop)
        await asyncio.sleep(1)


def _previous_port(file: Path) -> int:
    """The last start's port if it is still free, so that consumers find the broker again."""
    with suppress(OSError, ValueError, OverflowError):
        if is_free(port := int(file.read_text())):
            return port
    port = free_port()
    with suppress(OSError):
        file.write_text(str(port))
    return port


def _exit_reason(code: int) -> str:
    if code < 0:
        return f"It was killed by signal {-code} ({signal.strsignal(-code)})."
    return f"It exited with status {code}."


def _in_background(work: Callable[[], None]) -> asyncio.Future[None]:
    """Like `asyncio.to_thread`, but a download under way does not hold up the exit."""
    outcome: Future[None] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
