"""A worker's HTTP side: probes and metrics for anyone, and read-only queries for its peers.

It runs on the worker's own event loop, so `/live` goes unanswered exactly when that is stuck.
"""

import hmac
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson
import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from streams import metrics
from streams.runtime.api.role import Role
from streams.runtime.errors import ConfigurationError
from streams.runtime.worker.gauges import Gauges
from streams.runtime.worker.partition_manager import PartitionManager
from streams.settings import Settings, address, is_hostless

log = logging.getLogger(__name__)


def listen(settings: Settings) -> tuple[socket.socket, str]:
    """Take the worker's port, and return it with the URL at which peers find it."""
    host, port = address(settings.worker_bind)
    try:
        both = is_hostless(settings.worker_bind) and socket.has_dualstack_ipv6()
        host = "::" if both else host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise ConfigurationError(
            f"Cannot listen on {settings.worker_bind} ({cause}): choose another --worker-bind."
        ) from error
    name = settings.advertise_host or (socket.gethostname() if host in ("0.0.0.0", "::") else host)
    name = f"[{name}]" if ":" in name else name
    return listener, f"http://{name}:{listener.getsockname()[1]}"


class WorkerServer:
    """Until `attach` is called, the worker is alive and not ready."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._registry = metrics.REGISTRY.get()
        self._gauges = Gauges()
        self._manager: PartitionManager | None = None
        self._authorization = b""

    def attach(self, manager: PartitionManager, token: str) -> None:
        self._manager = manager
        self._authorization = f"Bearer {token}".encode()

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/live", self._live)
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/peer/metrics", self._metrics)
        app.router.add_get("/peer/status", self._status)
        app.router.add_post(r"/peer/query/{partition:\d{1,9}}/{name}", self._query)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/peer/"):
            shown = request.headers.get("Authorization", "").encode(errors="replace")
            if not (self._authorization and hmac.compare_digest(shown, self._authorization)):
                raise web.HTTPUnauthorized(text="it does not accept this --cluster-secret")
        return await handler(request)

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def _ready(self, _: web.Request) -> web.Response:
        why = self._manager.unready() if self._manager else "starting"
        return web.Response(status=503 if why else 200, text=f"{why or 'ready'}\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        if self._manager:
            self._gauges.publish(self._manager.samples(time.time()))
        kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(self._registry), headers=kind)

    async def _status(self, _: web.Request) -> web.Response:
        assert self._manager  # the guard lets nobody in before
        return web.json_response(text=self._manager.status().model_dump_json())

    async def _query(self, request: web.Request) -> web.Response:
        assert self._manager
        body = await request.read()
        query = self._role.queries.get(request.match_info["name"])
        if query is None:
            raise web.HTTPNotFound(text="it has no such query")
        table = self._manager.table(int(request.match_info["partition"]))
        if table is None:
            raise web.HTTPServiceUnavailable(text="it is being restored or handed over")
        try:
            params = orjson.loads(body)
            if not isinstance(params, dict):
                raise ValueError("the parameters must be a JSON object")
            answer = query(table, params)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise web.HTTPBadRequest(text="; ".join(problems)) from error
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        return web.json_response(text="null" if answer is None else answer.model_dump_json())
