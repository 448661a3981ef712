"""The routes that need no password: for orchestrators and for Prometheus."""

import asyncio
import socket

import prometheus_client
from aiohttp import web

from streams.gateway.api import status
from streams.gateway.context import Gateway
from streams.gateway.ops import metrics_merge

_OK = {"status": "ok"}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Probes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def live(self, _request: web.Request) -> web.Response:
        """That it answers at all shows that the loop runs."""
        return web.json_response(_OK)

    async def ready(self, _request: web.Request) -> web.Response:
        """A role that is down does not count: the routes that do not need it still work."""
        await status.current_config(self._gateway)
        return web.json_response(_OK)

    async def health(self, _request: web.Request) -> web.Response:
        if missing := await status.missing(self._gateway):
            body = {"status": "unavailable", "message": " ".join(missing), "missing": missing}
            return web.json_response(body, status=503)
        return web.json_response(_OK)

    async def metrics(self, _request: web.Request) -> web.Response:
        gateway = self._gateway
        gateway.delivery.read_gauges()
        page = prometheus_client.generate_latest()
        if gateway.settings.gather_metrics:
            own = "gateway", gateway.settings.member_id or socket.gethostname(), page.decode()
            workers = await gateway.workers.peers.metrics()
            pages = [own, *((each.role, each.worker, each.text) for each in workers)]
            page = await asyncio.to_thread(metrics_merge.merge, pages)  # lest delivery wait for it
        return web.Response(body=page, headers={"Content-Type": _METRICS_TYPE})
