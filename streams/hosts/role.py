"""The `hosts` role: which handler takes which message, timer and query."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from streams.hosts import queries
from streams.hosts.context import HostsContext
from streams.hosts.crawl import directories, listings, pages, sources
from streams.hosts.io_loop import IoLoop
from streams.hosts.jobs import bans, handlers, refusals
from streams.hosts.model.host_state import REVIEW
from streams.hosts.model.messages import DirectoryFault, Named, PageFetched, Redirected
from streams.hosts.model.validation import check_message
from streams.hosts.problems import of_pauses, problems
from streams.hosts.scheduling.scheduler import Scheduler
from streams.messages import (
    Ban,
    Cancel,
    CollectionSeen,
    Configure,
    Dialled,
    Hurry,
    Job,
    PendingCount,
    Sweep,
    Unban,
    decode,
)
from streams.net.client import Client
from streams.runtime.api.role import Role
from streams.runtime.api.step import Incoming, Step, Table
from streams.scope import Origin
from streams.settings import Settings
from streams.views.hosts import HostsRequest
from streams.views.pages import PageRequest
from streams.views.problems import Problems

_HANDLERS: dict[str, dict[type[Any], Callable[[Step, HostsContext, Any], None]]] = {
    "hosts-commands": {
        Configure: sources.on_configure,
        Sweep: sources.on_sweep,
        CollectionSeen: sources.on_collection_seen,
        DirectoryFault: directories.on_fault,
        Dialled: sources.on_dialled,
        Ban: bans.on_ban,
        Unban: bans.on_unban,
    },
    "jobs": {
        Job: handlers.on_job,
        Hurry: handlers.on_hurry,
        Cancel: handlers.on_cancel,
        Redirected: handlers.on_redirected,
        PendingCount: listings.on_pending_count,
        Named: sources.on_named,
        PageFetched: pages.on_fetched,
    },
}
_TO_ALL = (Configure, Sweep, CollectionSeen, DirectoryFault)


class _HostRequest(BaseModel):
    host: Origin
    did: str = ""


class Hosts:
    """The role, with the parts that a test needs to drive it without sockets."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.scheduler = Scheduler(settings)
        self.context = HostsContext(settings, self.scheduler)
        self._clock = clock
        self._client = Client(settings)
        io_loop = IoLoop(self.context, self.scheduler, self._client)
        self.role = Role(
            name="hosts",
            handlers=dict.fromkeys(_HANDLERS, self._route),
            low_latency_topics=("hosts-commands",),
            timers={
                listings.NEXT: self._timer(listings.on_timer),
                sources.SCAN: self._timer(sources.on_scan),
                REVIEW: self._timer(bans.review),
                bans.RELEASE: self._timer(bans.on_release_timer),
                bans.SUSPECT: lambda _step, _name: None,
                refusals.EXPIRE: self._timer(refusals.expire),
                refusals.CLEAR: self._timer(refusals.clear),
                handlers.FORGET_FORWARD: handlers.FORWARDS.delete,
            },
            tasks=[io_loop.serve],
            lifespan=io_loop.lifespan,
            queries={
                "host": self._host,
                "jobs": self._jobs,
                "list": lambda table, given: queries.hosts(table, HostsRequest(**given), clock()),
                "listings": lambda table, given: queries.listings(
                    table, PageRequest(**given), clock()
                ),
                "problems": self._problems,
                "totals": lambda table, _given: queries.totals(table, clock()),
            },
            gauges=queries.gauges,
        )

    def _route(self, step: Step, incoming: Incoming) -> None:
        by_type = _HANDLERS[incoming.topic]
        message = decode(incoming.value, *by_type)
        check_message(message, len(incoming.value))
        if type(message) in _TO_ALL or step.owns("jobs", message.host):
            by_type[type(message)](step, self.context, message)
        else:  # written by a client that partitions otherwise: a host must have one partition
            step.send(incoming.topic, message.host, incoming.value)

    def _timer(
        self, handler: Callable[[Step, HostsContext, str], None]
    ) -> Callable[[Step, str], None]:
        return lambda step, subject: handler(step, self.context, subject)

    def _host(self, table: Table, given: Mapping[str, Any]) -> BaseModel | None:
        return queries.host(table, _HostRequest(**given).host, self._clock())

    def _problems(self, table: Table, _given: Mapping[str, Any]) -> Problems:
        admission, now = self.scheduler.admission, self._clock()
        pauses = of_pauses(admission.paused_since, admission.disk_error, now)
        return Problems(items=[*self._client.proxies.problems(), *pauses, *problems(table, now)])

    def _jobs(self, table: Table, given: Mapping[str, Any]) -> BaseModel:
        request = _HostRequest(**given)
        return queries.jobs(table, request.host, request.did, self._clock())


def build(settings: Settings) -> Role:
    return Hosts(settings).role
