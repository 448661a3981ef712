"""One listing of one host: its cursor, and what it waits for.

    begin -> ask -> (page) -> count -> (pending counts) -> ask ... -> rest -> begin

A listing has one timer, which always stands for its next move, so none can be left waiting for a
message that was lost.
"""

from pydantic import ConfigDict

from streams.hosts.context import HostsContext
from streams.hosts.crawl import directories
from streams.hosts.model import queue
from streams.hosts.model.host_state import Blocked, host_state_of, why_blocked
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Cause, CountPending, PendingCount, Priority
from streams.net.throttle import doubled
from streams.net.urls import xrpc
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import SEP, Counters, Row, Rows
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer
from streams.scope import Activity
from streams.views.hosts import ListingState

REPOS = "listRepos"
HOSTS = "listHosts"
BY_COLLECTION = "listReposByCollection"  # in a listing's name, followed by a colon and the NSID
SERVER = "describeServer"  # a listing of one page, which tells a PDS from a relay

RECOUNT_INTERVAL = 1.0
COUNT_DEADLINE = 30.0
_HICCUPS = 3


class PassTriggers(Row):
    """The latest reasons for this partition's passes to start afresh."""

    scope: int = 0  # the configuration that last changed which repos are wanted
    sweeps: int = 0
    swept_at: float = 0


_STORED_AS = {"triggers": "orders", "pending_counts": "tallies"}


class Listing(Row):
    model_config = ConfigDict(
        alias_generator=lambda name: _STORED_AS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    host: str
    name: str
    state: ListingState = ListingState.RUNNING
    cursor: str = ""
    landmark: str = ""  # an earlier cursor, to notice a host that goes round in circles
    landmark_page: str = ""  # and a digest of a page, for one whose cursors never repeat
    pages: int = 0
    empty_pages: int = 0  # in a row
    listed: int = 0
    passes: int = 0
    started: float = 0
    triggers: PassTriggers = PassTriggers()  # those that this pass satisfies
    swept: bool = False  # begun by a sweep, so the next one waits for it to end
    failures: int = 0
    error: str = ""
    offline: bool = False  # it rests because its host is
    request: int = 0  # the id of the page or count that is awaited
    pending_counts: dict[int, int] | None = None  # by partition, while they are awaited

    @property
    def key(self) -> str:
        return self.host + SEP + self.name

    @property
    def method(self) -> str:
        return self.name.partition(":")[0]

    @property
    def collection(self) -> str:
        return self.name.partition(":")[2]

    @property
    def between_passes(self) -> bool:
        return self.state in (ListingState.RESTING, ListingState.NOT_SERVED)

    @property
    def stuck(self) -> bool:
        """Whether something worse than a hiccup keeps its pass from reaching the end."""
        return bool(self.error) and not 0 < self.failures < _HICCUPS


class _Counter(Row):
    last: int = 0


LISTINGS = Rows("listing", Listing)
STATE_COUNTS = Counters("listings-in-state")
TRIGGERS = Rows("orders", PassTriggers)
NEXT = Timer("listing")
_REQUESTS = Rows("listing-requests", _Counter)


def listings_of(table: Table, host: str) -> list[Listing]:
    return [Listing.model_validate_json(value) for _, value in LISTINGS.items(table, host + SEP)]


def triggers_of(table: Table) -> PassTriggers:
    return TRIGGERS.get(table) or PassTriggers()


def begin(step: Step, context: HostsContext, listing: Listing, *, swept: bool = False) -> None:
    """Start a pass from the beginning, giving up any that is under way."""
    fresh = Listing(
        host=listing.host,
        name=listing.name,
        passes=listing.passes,
        started=step.now,
        triggers=triggers_of(step),
        swept=swept,
    )
    ask(step, context, fresh)


def ask(step: Step, context: HostsContext, listing: Listing) -> None:
    """Queue the request for the page at the cursor, if nothing stands in the way."""
    _drop_request(step, context, listing)
    if Activity.CRAWL in config_of(step).paused:
        wait(step, listing, ListingState.PAUSED, None)
    elif blocked := why_blocked(step, context, listing.host, listing.name):
        wait_behind(step, listing, blocked)
    else:
        listing.request = _next_id(step)
        page = Work(
            kind=WorkKind.PAGE,
            name=listing.key,
            id=listing.request,
            priority=Priority.REPAIR,  # or a pass would wait for the jobs of its last page
            queued_at=step.now,
            url=_url(listing, context.settings.page_size),
        )
        queue.add(step, context, listing.host, page)
        wait(step, listing, ListingState.RUNNING, step.now + context.settings.request_deadline)


def retry(step: Step, context: HostsContext, listing: Listing, error: str) -> None:
    settings = context.settings
    delay = doubled(settings.page_retry_delay, listing.failures, settings.page_retry_max_delay)
    listing.failures += 1
    listing.error = error
    wait(step, listing, ListingState.RETRYING, step.now + delay)


def rest(step: Step, context: HostsContext, listing: Listing, state: ListingState) -> None:
    """End a pass. The next begins after the interval, or at once if a sweep came meanwhile."""
    listing.cursor = listing.landmark = ""
    if listing.triggers.sweeps < triggers_of(step).sweeps:
        begin(step, context, listing, swept=True)
    else:
        wait(step, listing, state, step.now + context.settings.sweep_interval)


def count_pending(step: Step, listing: Listing, state: ListingState) -> None:
    """Ask `repos` how much of the host's work is pending. The question queues behind the page."""
    listing.request, listing.pending_counts = _next_id(step), {}
    _send_count_request(step, listing, state)


def on_pending_count(step: Step, context: HostsContext, message: PendingCount) -> None:
    for listing in listings_of(step, message.host):
        if listing.request == message.id and listing.pending_counts is not None:
            listing.pending_counts[message.partition] = message.pending
            if len(listing.pending_counts) < step.partitions["discovered"]:
                LISTINGS.put(step, listing.key, listing)
            else:
                _on_total(step, context, listing, sum(listing.pending_counts.values()))


def on_timer(step: Step, context: HostsContext, key: str) -> None:
    listing = LISTINGS.get(step, key)
    if listing is None:
        return
    if listing.between_passes:
        begin(step, context, listing)
    elif listing.pending_counts is not None:
        _send_count_request(step, listing, listing.state)  # the same id: late answers still count
    elif listing.state is not ListingState.BACKLOG:
        ask(step, context, listing)
    elif queue.BY_HOST.get(step, listing.host) > context.settings.resume_pending:
        NEXT.set(step, key, step.now + RECOUNT_INTERVAL)
    else:
        count_pending(step, listing, ListingState.BACKLOG)


def resume(
    step: Step, context: HostsContext, host: str, again: Timer, *states: ListingState
) -> None:
    """Let a host's listings go on that wait in one of `states`, or rest because it was offline.

    A full step sets `again`.
    """
    for listing in listings_of(step, host):
        if step.full:
            again.set(step, host, step.now)
            return
        if listing.state in states or listing.offline:
            (begin if listing.between_passes else ask)(step, context, listing)


def stop(step: Step, context: HostsContext, listing: Listing) -> None:
    _drop_request(step, context, listing)
    LISTINGS.delete(step, listing.key)
    STATE_COUNTS.add(step, listing.state, -1)
    NEXT.clear(step, listing.key)
    if listing.collection:
        directories.report(step, listing.host, listing.collection, "")


def wait_behind(step: Step, listing: Listing, blocked: Blocked) -> None:
    listing.error = blocked.detail
    state = ListingState.BANNED if blocked.cause is Cause.HOST else ListingState.REFUSED
    if host_state_of(step, listing.host).offline:  # or no crawl would ever be over
        listing.offline, state = True, ListingState.RESTING
    wait(step, listing, state, blocked.retry_at)


def wait(step: Step, listing: Listing, state: ListingState, until: float | None) -> None:
    if stored := LISTINGS.get(step, listing.key):
        STATE_COUNTS.add(step, stored.state, -1)
    STATE_COUNTS.add(step, state, 1)
    listing.state = state
    LISTINGS.put(step, listing.key, listing)
    if listing.collection and (listing.error or listing.pages):
        unserved = state is ListingState.NOT_SERVED
        directories.report(step, listing.host, listing.collection, listing.error, unserved=unserved)
    if until is None:
        NEXT.clear(step, listing.key)
    else:
        NEXT.set(step, listing.key, until)


def _on_total(step: Step, context: HostsContext, listing: Listing, pending: int) -> None:
    settings = context.settings
    listing.request, listing.pending_counts = 0, None
    paused = listing.state is ListingState.BACKLOG
    if pending > settings.resume_pending if paused else pending >= settings.max_pending:
        wait(step, listing, ListingState.BACKLOG, step.now + RECOUNT_INTERVAL)
    else:
        ask(step, context, listing)


def _send_count_request(step: Step, listing: Listing, state: ListingState) -> None:
    step.broadcast("discovered", CountPending(host=listing.host, id=listing.request).encode())
    wait(step, listing, state, step.now + COUNT_DEADLINE)


def _drop_request(step: Step, context: HostsContext, listing: Listing) -> None:
    listing.request, listing.pending_counts = 0, None
    if page := queue.find(step, listing.host, WorkKind.PAGE, listing.key):
        queue.withdraw(step, context, listing.host, page)


def _next_id(step: Step) -> int:
    counter = _REQUESTS.get(step) or _Counter()
    counter.last += 1
    _REQUESTS.put(step, "", counter)
    return counter.last


def _url(listing: Listing, limit: int) -> str:
    if listing.name == SERVER:
        return xrpc(listing.host, f"com.atproto.server.{SERVER}")
    return xrpc(
        listing.host,
        f"com.atproto.sync.{listing.method}",
        collection=listing.collection,
        limit=limit,
        cursor=listing.cursor,
    )
