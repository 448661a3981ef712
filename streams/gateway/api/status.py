"""Is it working? For probes, for the status page and for `standpipe status`."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from typing import TypeVar

from streams import __version__
from streams.gateway.context import Gateway
from streams.gateway.http import wording
from streams.gateway.http.errors import outage
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import ConfigSummary, DeliveryStatus, InstanceStatus, TroubledHost
from streams.gateway.watch import problems
from streams.runtime.cluster.peers import Unavailable
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.runtime.kafka.login import tokens
from streams.scope import Config
from streams.views import hosts
from streams.views.database import DatabaseView
from streams.views.firehose import SourceState, SourceView
from streams.views.problems import Problem

T = TypeVar("T")
routes = Routes("Status")

_PROBE_TIMEOUT = 3
_PART_TIMEOUT = 4
_UNWATCHED_INTERVAL = 30  # seconds between looks, while nobody asks
_TROUBLED_SHOWN = 20
_FINISHED = hosts.ListingState.RESTING, hosts.ListingState.NOT_SERVED


async def current_config(gateway: Gateway) -> Config:
    """Asks Kafka, and so tells whether it is there; raises one of `KAFKA_ERRORS` if not."""
    async with asyncio.timeout(_PROBE_TIMEOUT):
        return await gateway.control.config()


async def missing(gateway: Gateway) -> list[str]:
    """What keeps the deployment from being healthy, in sentences."""
    return [problem.message for problem in await _unhealthy(gateway)]


async def keep_watch(gateway: Gateway) -> None:
    """Look now and then while nobody asks, for the log, the metrics and the history."""
    while True:
        if time.time() - gateway.problems.updated_at >= _UNWATCHED_INTERVAL / 2:
            await status(gateway)
        await asyncio.sleep(_UNWATCHED_INTERVAL)


@routes("GET", "/admin/status")
async def status(gateway: Gateway) -> InstanceStatus:
    """Everything that the status page shows."""
    workers, delivery, history = gateway.workers, gateway.delivery, gateway.history
    watched, (config, totals, sources, troubled, listing) = await asyncio.gather(
        asyncio.gather(
            _unhealthy(gateway),
            gateway.roles.gather(),
            _database(gateway),
            gateway.groups.refresh(),
        ),
        asyncio.gather(
            _if_available(_summary(gateway)),
            _if_available(workers.totals()),
            _if_available(workers.sources()),
            _if_available(_troubled(gateway)),
            _if_available(_is_listing(gateway)),
        ),
    )
    absent, reported, (database, of_database), _ = watched
    now = time.time()
    if totals:
        lags = (each.lag_seconds for each in sources or () if each.lag_seconds is not None)
        history.add(totals, max(lags, default=None), now)
    found = [*absent, *reported, *delivery.problems(now), *gateway.groups.problems(now)]
    found += [each for each in _no_token() if each.kind not in {p.kind for p in absent}]
    found += gateway.subscribers.problems(now)
    found += of_database
    found += problems.pauses(config.paused if config else (), now)
    if not any(each.kind.startswith("disk-") for each in reported):
        found += problems.disk(gateway.settings.data_dir, now)
    if config and totals and totals.config_version > config.version:
        found += await _if_available(_lost_config(gateway, totals.config_version)) or ()
    found = gateway.problems.update(found, now, healthy=not absent)
    return InstanceStatus(
        version=__version__,
        at=now,
        healthy=not absent,
        problems=[problems.sentence(each) for each in found],
        problem_details=found,
        config=config,
        repos=totals,
        events_per_second=history.events_per_second(totals, now) if totals else None,
        backfill=history.backfill(totals, bool(listing), now) if totals else None,
        sources=sources,
        troubled_hosts=troubled,
        delivery=DeliveryStatus(
            mode=delivery.mode,
            sockets=delivery.sockets,
            unacked=delivery.outbox.unacked,
            backlog=gateway.groups.backlog,
        ),
        consumer_groups=gateway.groups.groups,
        database=database,
        history=history.samples(),
    )


def undialled(config: Config, views: list[SourceView]) -> list[str]:
    """The live sources whose first attempt is not over. Of Jetstreams, any one will do."""
    dialled = {each.source for each in views if each.dialled or each.state is SourceState.PAUSED}
    if config.jetstreams:
        return [] if dialled.intersection(config.jetstreams) else [config.jetstreams[0]]
    return [url for url in config.sources if url not in dialled]


async def _unhealthy(gateway: Gateway) -> list[Problem]:
    try:
        config = await current_config(gateway)
    except KAFKA_ERRORS as error:
        remedy = (
            "Check that the broker runs and has room on its disk. Work goes on when it is back."
        )
        return _no_token() or [_problem("kafka-away", "", outage(error), remedy)]
    unready, views = await gateway.workers.peers.unready(), None
    if "firehose" not in unready:
        try:
            views = await gateway.workers.sources()
        except Unavailable as error:
            unready["firehose"] = str(error)
    return list(_not_working(config, unready, views))


def _no_token() -> list[Problem]:
    remedy = "Work stops when the last token expires, and goes on when Kafka takes a new one."
    trouble = tokens.trouble()
    return [_problem("kafka-login", "", str(trouble), remedy)] if trouble else []


def _not_working(
    config: Config, unready: dict[str, str], views: list[SourceView] | None
) -> Iterator[Problem]:
    for role, why in unready.items():
        remedy = f"If this lasts, read the log of the {role} workers, and start or restart them."
        yield _problem("role-not-working", role, why if role in why else f"{role}: {why}", remedy)
    if not config.version:
        message = "No configuration has been applied: run `standpipe apply`."
        yield _problem("not-configured", "", message, "Give it the settings of what to sync.")
    for url in undialled(config, views) if views is not None else ():
        remedy = "If this lasts, read the log of the firehose workers."
        yield _problem("source-not-dialled", url, f"{url} has not been dialled yet.", remedy)


async def _database(gateway: Gateway) -> tuple[DatabaseView | None, list[Problem]]:
    if not gateway.database:
        return None, []
    peers = gateway.workers.peers
    return await gateway.database_watch.look(gateway.database, peers, gateway.logs, gateway.control)


async def _lost_config(gateway: Gateway, held: int) -> list[Problem]:
    """Read again, because a change may have come between the two answers."""
    if (await current_config(gateway)).version >= held:
        return []
    message = "The config topic is older than what the workers hold, so they ignore changes to it."
    return [_problem("lost-writes", "config", message, "Run `standpipe topics rebuild`.")]


def _problem(kind: str, subject: str, message: str, remedy: str) -> Problem:
    return Problem(kind=kind, subject=subject, since=time.time(), message=message, remedy=remedy)


async def _if_available(answer: Awaitable[T]) -> T | None:
    with suppress(Unavailable, *KAFKA_ERRORS):
        async with asyncio.timeout(_PART_TIMEOUT):
            return await answer
    return None


async def _troubled(gateway: Gateway) -> list[TroubledHost]:
    asked = {"troubled": True}
    page = await gateway.workers.page(hosts.HostView, "hosts", "list", asked, _TROUBLED_SHOWN, "")
    return [TroubledHost(**dict(host), remedy=wording.host_remedy(host)) for host in page.items]


async def _is_listing(gateway: Gateway) -> bool:
    parts = await gateway.workers.each(hosts.HostTotals, "hosts", "totals")
    return any(n and state not in _FINISHED for part in parts for state, n in part.listings.items())


async def _directory_collections(gateway: Gateway, config: Config) -> list[str]:
    if not config.scope.signals:
        return []
    views: list[hosts.HostView | None] = []
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_PROBE_TIMEOUT):
            views = await asyncio.gather(
                *map(gateway.workers.host, config.directories or config.sources)
            )
    return sorted({each.collection for view in views if view for each in view.listings} - {""})


async def _summary(gateway: Gateway) -> ConfigSummary:
    config = await current_config(gateway)
    asked = await _directory_collections(gateway, config)
    return ConfigSummary(
        version=config.version,
        mode=config.scope.mode,
        signals=list(config.scope.signals),
        collections=list(config.scope.collections),
        excludes=len(config.scope.excludes),
        sources=list(config.sources),
        paused=sorted(config.paused),
        discovery=config.discovery,
        directories=list(config.directories),
        directory_collections=asked,
        backfill=config.backfill,
        jetstreams=list(config.jetstreams),
        where=list(config.scope.where),
        ways={
            **({"Only where": "; ".join(config.scope.where)} if config.scope.where else {}),
            "Finding repos": wording.discovery(config, asked),
            "Fetching": wording.backfill(config),
            "Following": wording.live(config),
        },
    )
