"""Is it working? For probes, for the status page and for `standpipe status`."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from streams import __version__
from streams.gateway.context import Gateway
from streams.gateway.http.errors import outage
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import ConfigSummary, DeliveryStatus, InstanceStatus
from streams.runtime.cluster.peers import Unavailable
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.scope import Config
from streams.views import hosts
from streams.views.firehose import SourceState

T = TypeVar("T")
routes = Routes("Status")

_PROBE_TIMEOUT = 3
_TROUBLED_SHOWN = 20
_FINISHED = hosts.ListingState.RESTING, hosts.ListingState.NOT_SERVED


async def current_config(gateway: Gateway) -> Config:
    """Asks Kafka, and so tells whether it is there; raises one of `KAFKA_ERRORS` if not."""
    async with asyncio.timeout(_PROBE_TIMEOUT):
        return await gateway.control.config()


async def missing(gateway: Gateway) -> list[str]:
    """What keeps the deployment from being healthy, in sentences."""
    try:
        config = await current_config(gateway)
    except KAFKA_ERRORS as error:
        return [outage(error)]
    unready = await gateway.workers.peers.unready()
    found = [why if role in why else f"{role}: {why}" for role, why in unready.items()]
    if not config.version:
        found.append("No configuration has been applied: run `standpipe apply`.")
    if "firehose" not in unready:
        try:
            views = await gateway.workers.sources()
        except Unavailable as error:
            return [*found, str(error)]
        dialled = {
            each.source for each in views if each.dialled or each.state is SourceState.PAUSED
        }
        found += [
            f"{url} has not been dialled yet." for url in config.sources if url not in dialled
        ]
    return found


@routes("GET", "/admin/status")
async def status(gateway: Gateway) -> InstanceStatus:
    """Everything that the status page shows."""
    workers, delivery, history = gateway.workers, gateway.delivery, gateway.rates.history
    absent, config, totals, sources, troubled, listing = await asyncio.gather(
        missing(gateway),
        _if_available(current_config(gateway)),
        _if_available(workers.totals()),
        _if_available(workers.sources()),
        _if_available(_troubled(gateway)),
        _if_available(_is_listing(gateway)),
    )
    now = time.time()
    return InstanceStatus(
        version=__version__,
        at=now,
        healthy=not absent,
        problems=absent + delivery.problems,
        config=_summary(config) if config else None,
        repos=totals,
        events_per_second=history.events_per_second(totals, now) if totals else None,
        backfill=history.backfill(totals, bool(listing), now) if totals else None,
        sources=sources,
        troubled_hosts=troubled,
        delivery=DeliveryStatus(
            mode=delivery.mode,
            sockets=delivery.sockets,
            unacked=delivery.outbox.unacked,
            backlog=gateway.rates.backlog,
        ),
        history=history.samples(),
    )


async def _if_available(answer: Awaitable[T]) -> T | None:
    with suppress(Unavailable, *KAFKA_ERRORS):
        return await answer
    return None


async def _troubled(gateway: Gateway) -> list[hosts.HostView]:
    asked = {"troubled": True}
    page = await gateway.workers.page(hosts.HostView, "hosts", "list", asked, _TROUBLED_SHOWN, "")
    return page.items


async def _is_listing(gateway: Gateway) -> bool:
    parts = await gateway.workers.each(hosts.HostTotals, "hosts", "totals")
    return any(n and state not in _FINISHED for part in parts for state, n in part.listings.items())


def _summary(config: Config) -> ConfigSummary:
    return ConfigSummary(
        version=config.version,
        mode=config.scope.mode,
        signals=list(config.scope.signals),
        collections=list(config.scope.collections),
        excludes=len(config.scope.excludes),
        sources=list(config.sources),
        paused=sorted(config.paused),
    )
