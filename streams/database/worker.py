"""The database's worker: the writer, with the probes, metrics and status that every worker has."""

import asyncio
import gc
import hmac
import logging
import socket
import sys
import time
from contextlib import suppress

import prometheus_client
from aiohttp import web

from streams import metrics
from streams.database.engines.thread import SessionThread
from streams.database.errors import DatabaseRefused
from streams.database.lexicons.catalog import Lexicons
from streams.database.location import DatabaseLocation
from streams.database.writer import lineage, validation
from streams.database.writer.keeper import DatabaseKeeper
from streams.runtime.api.rows import encode_row
from streams.runtime.cluster import registry
from streams.runtime.errors import BrokerUnreachable, ConfigurationError
from streams.runtime.kafka import provision
from streams.runtime.kafka.clients import KAFKA_ERRORS, is_retriable
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.worker.server import listen
from streams.settings import Settings
from streams.tasks import until_one_ends

log = logging.getLogger(__name__)

ROLE = "database"
_STOP_TIMEOUT = 2
_CLAIM_TIMEOUT = 10


def location_of(settings: Settings) -> DatabaseLocation:
    if not settings.database:
        raise ConfigurationError("Give --database: a SQLite file, or a postgresql:// URL.")
    return DatabaseLocation.parse(settings.database)


async def set_up(settings: Settings) -> None:
    """Make the tables and views, or raise `DatabaseRefused`. Other trouble is the writer's."""
    lexicons = Lexicons.read(settings.lexicons)
    async with (
        SessionThread(location_of(settings).writer) as database,
        PartitionLogs(settings) as logs,
    ):
        try:
            async with asyncio.timeout(_CLAIM_TIMEOUT):
                await lineage.claim(settings, database, logs)
                await database.call(validation.install, lexicons, time.time())
        except DatabaseRefused:
            raise
        except KAFKA_ERRORS as error:  # of which a `DatabaseFailure` is one
            log.debug("Cannot tell yet whose the database is: %r", error)


async def write_until(settings: Settings, stop: asyncio.Event) -> None:
    """Work on the running loop, which other roles may share."""
    location, lexicons = location_of(settings), Lexicons.read(settings.lexicons)
    async with SessionThread(location.writer) as database:
        keeper = DatabaseKeeper(settings, location, database, lexicons)
        await until_one_ends(stop.wait(), _WriterServer(settings, keeper).serve())


def _tune_process() -> None:
    # A batch is many objects that die together, and each collection would walk them all.
    gc.freeze()
    gc.set_threshold(1_000_000, 10, 10)
    # Between two statements the database is idle until its thread has the GIL again.
    sys.setswitchinterval(0.0002)


class _WriterServer:
    def __init__(self, settings: Settings, keeper: DatabaseKeeper) -> None:
        self._settings, self._keeper = settings, keeper
        self._registry = metrics.REGISTRY.get()
        self._authorization = b""

    async def serve(self) -> None:
        app = web.Application()
        app.router.add_get("/live", self._live)
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/peer/metrics", self._metrics)
        app.router.add_get("/peer/status", self._status)
        listener, url = listen(self._settings)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            await self._work(url)
        finally:
            await runner.cleanup()

    async def _work(self, url: str) -> None:
        settings = self._settings
        announcement = await self._announce(url)
        if not settings.single_process:
            _tune_process()
        try:
            await self._keeper.run()
        finally:
            with suppress(*KAFKA_ERRORS):
                async with asyncio.timeout(_STOP_TIMEOUT):
                    await registry.publish(settings, announcement.key, None)

    async def _announce(self, url: str) -> registry.Announcement:
        """Tell the gateway where this worker is, once a broker that has just gone is back."""
        settings = self._settings
        while True:
            try:
                announcement = registry.Announcement(
                    role=ROLE,
                    worker=settings.member_id or f"{socket.gethostname()}-{url.rpartition(':')[2]}",
                    url=url,
                    format=registry.FORMAT,
                    partitions=(await provision.check(settings))["events"],
                )
                secret = await registry.shared_secret(settings)
                self._authorization = f"Bearer {announcement.token(secret)}".encode()
                await registry.publish(settings, announcement.key, encode_row(announcement))
                return announcement
            except KAFKA_ERRORS as error:
                if not (isinstance(error, BrokerUnreachable) or is_retriable(error)):
                    raise
            await asyncio.sleep(1)

    def _unready(self) -> str | None:
        problem = next(self._keeper.problems(), None)
        return problem.message if problem else None if self._keeper.has_begun else "starting"

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def _ready(self, _: web.Request) -> web.Response:
        why = self._unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        metrics.DATABASE_UP.set(not self._unready())
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(self._registry), headers=kind)

    async def _status(self, request: web.Request) -> web.Response:
        shown = request.headers.get("Authorization", "").encode(errors="replace")
        if not (self._authorization and hmac.compare_digest(shown, self._authorization)):
            raise web.HTTPUnauthorized(text="it does not accept this --cluster-secret")
        status = registry.WorkerStatus(
            working=self._keeper.partitions,
            restoring=[],
            standby=[],
            problems=list(self._keeper.problems()),
        )
        return web.json_response(text=status.model_dump_json())
