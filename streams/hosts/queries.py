"""Read-only views of a partition's table, for the gateway and for the gauges."""

from collections import Counter
from collections.abc import Iterator
from heapq import merge, nlargest
from itertools import groupby, islice

from streams import metrics
from streams.hosts.crawl.listings import LISTINGS, NEXT, STATE_COUNTS, Listing, listings_of
from streams.hosts.crawl.pages import TOTALS
from streams.hosts.crawl.sources import LISTED_HOSTS
from streams.hosts.model import queue
from streams.hosts.model.host_state import (
    BANNED_COUNT,
    FOREVER,
    HOST_STATES,
    LIMITED,
    OFFLINE,
    OFFLINE_COUNT,
    REFUSAL_COUNTS,
    REFUSALS,
    HostState,
    host_state_of,
)
from streams.hosts.model.queue import JOB_KINDS, WorkKind
from streams.runtime.api.config import stored_config
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.rows import SEP, Keyspace
from streams.runtime.api.step import Table
from streams.scope import Activity
from streams.views.hosts import (
    HostHealth,
    HostsRequest,
    HostTotals,
    HostView,
    JobView,
    ListingState,
    ListingView,
    RefusalView,
)
from streams.views.pages import PageRequest, PartitionPage

_REFUSALS_SHOWN = 10
_WORST_HOSTS = 5
_WAITS = {
    ListingState.RUNNING: "",
    ListingState.RESTING: "the next pass",
    ListingState.NOT_SERVED: "the next pass, as the host does not serve this",
    ListingState.RETRYING: "another attempt at a page that failed",
    ListingState.BACKLOG: "fewer of the host's repos to be pending",
    ListingState.PAUSED: "an operator to resume the crawl",
    ListingState.BANNED: "the host's ban to end",
    ListingState.RATE_LIMITED: "the host's rate limit",
    ListingState.REFUSED: "a new grant, or the refusal to lapse",
}


def host(table: Table, name: str, now: float) -> HostView | None:
    known = (HOST_STATES, LISTED_HOSTS, REFUSAL_COUNTS, queue.BY_HOST)
    if all(table.get(keyspace.key(name)) is None for keyspace in known):
        return None
    return _host_view(table, name, stored_config(table).sources, now)


def hosts(table: Table, request: HostsRequest, now: float) -> PartitionPage[HostView]:
    names: Iterator[str]
    if request.troubled:
        among = HOST_STATES if _banned_count(table) else LIMITED
        names = (name for name, _ in _troubled(table, request.after, now, among))
    else:
        names = _names(
            table, request.after, HOST_STATES, REFUSAL_COUNTS, LISTED_HOSTS, queue.BY_HOST
        )
    found = list(islice(names, request.limit + 1))
    sources = stored_config(table).sources
    items = [_host_view(table, name, sources, now) for name in found[: request.limit]]
    return PartitionPage(items=items, cursor=items[-1].host if len(found) > len(items) else None)


def jobs(table: Table, name: str, did: str, now: float) -> PartitionPage[JobView]:
    items = []
    for kind in JOB_KINDS:
        if job := queue.find(table, name, kind, did):
            waiting_for, until = _job_wait(table, name, kind, now)
            view = JobView(
                host=name,
                did=did,
                kind=kind,
                id=job.id,
                priority=job.priority.name.lower(),
                queued_at=job.queued_at,
                waiting_for=waiting_for,
                next_attempt=until,
            )
            items.append(view)
    return PartitionPage(items=items)


def listings(table: Table, request: PageRequest, now: float) -> PartitionPage[ListingView]:
    found = LISTINGS.page(table, after=request.after, limit=request.limit + 1)
    shown = found[: request.limit]
    items = [_listing_view(table, listing, now) for _, listing in shown]
    return PartitionPage(items=items, cursor=shown[-1][0] if len(found) > len(shown) else None)


def totals(table: Table, now: float) -> HostTotals:
    others = Counter(state for _, state in _troubled(table, "", now, LIMITED))
    troubled = {**others, HostHealth.BANNED: _banned_count(table)}
    return HostTotals(
        jobs={kind: queue.BY_KIND.get(table, kind) for kind in JOB_KINDS},
        troubled={state: count for state, count in troubled.items() if count},
        listings=listing_states(table, now),
        listed=TOTALS.get(table, "listed"),
        passes=TOTALS.get(table, "passes"),
    )


def listing_states(table: Table, now: float) -> Counter[ListingState]:
    states = Counter({ListingState(name): n for name, n in STATE_COUNTS.all(table).items()})
    for name, _ in LIMITED.items(table):
        for listing in listings_of(table, name):
            states[listing.state] -= 1
            states[_listing_state(table, listing, now)] += 1
    return +states


def gauges(table: Table, now: float) -> Iterator[GaugeSample]:
    counted = totals(table, now)
    for kind, depth in counted.jobs.items():
        yield GaugeSample(metrics.QUEUE_DEPTH, depth, (kind,))
    for state in ListingState:
        yield GaugeSample(metrics.LISTINGS, counted.listings.get(state, 0), (state,))
    for trouble in (HostHealth.BANNED, HostHealth.PAUSED, HostHealth.REFUSING):
        yield GaugeSample(metrics.TROUBLED_HOSTS, counted.troubled.get(trouble, 0), (trouble,))
    paused = stored_config(table).paused
    for activity in (Activity.CRAWL, Activity.BACKFILL):
        yield GaugeSample(metrics.PAUSED, activity in paused, (activity,))
    depths = queue.BY_HOST.all(table)
    for name in nlargest(_WORST_HOSTS, depths, key=depths.__getitem__):
        yield GaugeSample(metrics.HOST_BACKLOG, depths[name], (name,))
    # Each lane's next job stands for it: that is the oldest of the lane's highest priority.
    oldest = dict.fromkeys(JOB_KINDS, now)
    for name in depths:
        for lane in queue.JOB_LANES:
            for job in queue.first(table, name, lane, 1):
                if job.kind in oldest:
                    oldest[job.kind] = min(oldest[job.kind], job.queued_at)
    for kind, since in oldest.items():
        yield GaugeSample(metrics.QUEUE_AGE, now - since, (kind,))


def _banned_count(table: Table) -> int:
    return max(BANNED_COUNT.get(table) - OFFLINE_COUNT.get(table), 0)


def _names(table: Table, after: str, *keyspaces: Keyspace) -> Iterator[str]:
    every = merge(
        *((name for name, _ in keyspace.items(table, after=after)) for keyspace in keyspaces)
    )
    return (name for name, _ in groupby(every))


def _troubled(
    table: Table, after: str, now: float, among: Keyspace
) -> Iterator[tuple[str, HostHealth]]:
    """The hosts in trouble, of those `among` a keyspace and those with refusals."""
    for name in _names(table, after, among, REFUSAL_COUNTS):
        if OFFLINE.has(table, name):
            continue
        state, _, _ = _trouble(host_state_of(table, name), REFUSAL_COUNTS.get(table, name), now)
        if state is not HostHealth.HEALTHY:
            yield name, state


def _trouble(
    host_state: HostState, refused: int, now: float
) -> tuple[HostHealth, str, float | None]:
    if host_state.banned:
        until = max(host_state.banned_until, host_state.by_hand_until)
        return HostHealth.BANNED, host_state.ban_reason, until if until < FOREVER else None
    if host_state.limited_until > now:
        return HostHealth.PAUSED, "its rate limit is spent", host_state.limited_until
    if refused:
        return (
            HostHealth.REFUSING,
            f"it wants permission for {refused:,} of its repos or listings",
            None,
        )
    return HostHealth.HEALTHY, "", None


def _host_view(table: Table, name: str, sources: tuple[str, ...], now: float) -> HostView:
    host_state, refused = host_state_of(table, name), REFUSAL_COUNTS.get(table, name)
    state, reason, until = _trouble(host_state, refused, now)
    return HostView(
        host=name,
        state=state,
        reason=reason,
        until=until,
        banned_by_hand=bool(host_state.by_hand_until),
        bans=host_state.bans,
        source=name in sources,
        jobs=queue.BY_HOST.get(table, name),
        refused=refused,
        refusals=[
            RefusalView(resource=key.partition(SEP)[2], detail=refusal.detail, until=refusal.until)
            for key, refusal in REFUSALS.page(table, name + SEP, limit=_REFUSALS_SHOWN)
        ],
        listings=[_listing_view(table, listing, now) for listing in listings_of(table, name)],
    )


def _job_wait(table: Table, name: str, kind: WorkKind, now: float) -> tuple[str, float | None]:
    state, reason, until = _trouble(host_state_of(table, name), 0, now)
    if state is not HostHealth.HEALTHY:
        return f"{name}: {reason}", until
    if kind is WorkKind.EXPORT and Activity.BACKFILL in stored_config(table).paused:
        return "an operator to resume the backfill", None
    return f"its turn or its answer, among {queue.BY_HOST.get(table, name):,} jobs at {name}", None


def _listing_state(table: Table, listing: Listing, now: float) -> ListingState:
    if listing.state is ListingState.RUNNING:
        state, _, _ = _trouble(host_state_of(table, listing.host), 0, now)
        if state is HostHealth.PAUSED:
            return ListingState.RATE_LIMITED
    return listing.state


def _listing_view(table: Table, listing: Listing, now: float) -> ListingView:
    state = _listing_state(table, listing, now)
    next_attempt = NEXT.due(table, listing.key)
    if listing.state is ListingState.RUNNING:  # its timer is only a deadline
        _, _, next_attempt = _trouble(host_state_of(table, listing.host), 0, now)
    return ListingView(
        host=listing.host,
        method=listing.method,
        collection=listing.collection,
        state=state,
        waiting_for=_WAITS[state],
        next_attempt=next_attempt,
        cursor=listing.cursor,
        listed=listing.listed,
        passes=listing.passes,
        started=listing.started,
        error=listing.error,
    )
