"""The gateway's process: its routes, its background tasks, and how it starts and stops."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, nullcontext
from functools import cache, partial

from aiohttp import web

from streams.database.location import DatabaseLocation
from streams.database.queries.pool import QueryPool
from streams.gateway.api import (
    collections,
    configuration,
    dead_letters,
    failures,
    hosts,
    replay,
    repos,
    status,
    tap,
    wait,
)
from streams.gateway.api.queries import links, records
from streams.gateway.context import Gateway
from streams.gateway.delivery.channel import Channel
from streams.gateway.delivery.dispatcher import Delivery
from streams.gateway.delivery.webhook import Webhook
from streams.gateway.http import openapi
from streams.gateway.http.auth import check_exposure, guard, password_of
from streams.gateway.http.errors import MAX_BODY, as_json
from streams.gateway.http.routing import Route
from streams.gateway.ops.probes import Probes
from streams.gateway.ops.status_page import status_page
from streams.gateway.public.application import addresses, public_application
from streams.gateway.subscribe.endpoint import Subscribers
from streams.gateway.subscribe.options import MAX_OPTIONS_BYTES
from streams.gateway.watch.groups import GroupWatch
from streams.gateway.watch.problems import ProblemLedger, RoleProblems
from streams.gateway.watch.rates import TotalsHistory
from streams.gateway.worker_queries import WorkerQueries
from streams.runtime.cluster.control import Control
from streams.runtime.cluster.peers import Peers
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.settings import Settings, address, is_hostless
from streams.tasks import until_one_ends

log = logging.getLogger(__name__)

ROUTES = [
    route
    for part in (
        status,
        failures,
        configuration,
        repos,
        wait,
        hosts,
        dead_letters,
        replay,
        collections,
        records,
        links,
        tap,
    )
    for route in part.routes
]
# Those that --public-bind serves too.
PUBLIC_ROUTES = [*collections.routes, *records.routes, *links.routes]


async def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises `ConfigurationError`, but not for an absent broker."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await serve_until(settings, stop)


async def serve_until(settings: Settings, stop: asyncio.Event) -> None:
    check_exposure(settings)
    location = DatabaseLocation.parse(settings.database) if settings.database else None
    async with (
        Peers(settings) as peers,
        Control(settings) as control,
        PartitionLogs(settings) as logs,
        QueryPool(location) if location else nullcontext() as database,
    ):
        workers, delivery = WorkerQueries(peers), Delivery(settings)
        subscribers = Subscribers(settings)
        gateway = Gateway(
            settings,
            workers,
            control,
            delivery,
            TotalsHistory(),
            GroupWatch(settings, delivery.group),
            RoleProblems(workers),
            ProblemLedger(time.time()),
            subscribers,
            logs,
            database,
        )
        admin = _admin_application(gateway, Channel(delivery))
        public = public_application(settings)
        _add_routes(public, gateway, PUBLIC_ROUTES)
        for app in (admin, public):  # what both ports serve
            app.router.add_get("/live", Probes(gateway).live)
            app.on_response_prepare.append(_forbid_sniffing)
            app.on_shutdown.append(subscribers.stop)
        admin.router.add_get("/subscribe", subscribers.handler())
        public.router.add_get("/subscribe", subscribers.handler(addresses(settings)))
        async with AsyncExitStack() as ports:
            if settings.public_bind:
                await _listen(ports, public, settings.public_bind, "--public-bind")
                log.info("Serving what is public on http://%s", settings.public_bind)
            await _listen(ports, admin, settings.bind, "--bind")
            log.info("Serving on http://%s", settings.bind)
            work = [delivery.run(), gateway.groups.run(), status.keep_watch(gateway)]
            if settings.webhook_url:
                work.append(Webhook(delivery, settings, settings.webhook_url).run())
            await until_one_ends(_stopped(stop, delivery), *work)


def _admin_application(gateway: Gateway, channel: Channel) -> web.Application:
    middlewares = as_json, guard(password_of(gateway.settings))
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY)
    _add_routes(app, gateway, ROUTES)
    probes = Probes(gateway)
    app.router.add_get("/ready", probes.ready)
    app.router.add_get("/health", probes.health)
    app.router.add_get("/metrics", probes.metrics)
    app.router.add_get("/channel", channel.serve)
    app.router.add_get("/", status_page)
    app.on_shutdown.append(channel.drop_all)
    return app


def _add_routes(app: web.Application, gateway: Gateway, routes: Sequence[Route]) -> None:
    """Add the routes, and their description."""
    for route in routes:
        # A subject may be an AT URI, slashes and all.
        path = route.path.replace("{subject}", "{subject:.+}")
        app.router.add_route(route.method, path, partial(route.respond, gateway))
    describe = cache(partial(openapi.describe, routes))

    async def description(_request: web.Request) -> web.Response:
        return web.json_response(describe())

    app.router.add_get("/openapi.json", description)


async def _listen(ports: AsyncExitStack, app: web.Application, bind: str, flag: str) -> None:
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=1, max_line_size=MAX_OPTIONS_BYTES
    )
    await runner.setup()
    ports.push_async_callback(runner.cleanup)
    host, port = address(bind)
    try:
        await web.TCPSite(runner, None if is_hostless(bind) else host, port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigurationError(
            f"Cannot listen on {bind} ({cause}): give another {flag}."
        ) from None


async def _stopped(stop: asyncio.Event, delivery: Delivery) -> None:
    await stop.wait()
    await delivery.drain()


async def _forbid_sniffing(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Content-Type-Options"] = "nosniff"
