"""A listing's page has come back: its DIDs and its cursor go into the same step."""

import logging
from collections import Counter
from hashlib import blake2b

from streams import metrics
from streams.hosts.context import HostsContext
from streams.hosts.crawl import listings, sources
from streams.hosts.crawl.listings import LISTINGS, Listing
from streams.hosts.crawl.parse import Unparsable, host_entry, json_object, read_page, repo_entry
from streams.hosts.crawl.sources import LISTED_HOSTS
from streams.hosts.model.host_state import Blocked
from streams.hosts.model.messages import Named, PageFetched
from streams.messages import Cause, Configure, Discovered, PassEnded
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import Counters
from streams.runtime.api.step import Step
from streams.views.hosts import ListingState

log = logging.getLogger(__name__)

# Of one pass. A PDS with a million accounts needs 1,000 pages, and Bluesky's relay 45,000.
MAX_PAGES = 10_000
MAX_SOURCE_PAGES = 1_000_000  # for a host that the operator named
MAX_EMPTY_PAGES = 1000
_FIRST_PAGE_RETRIES = 10

_NOT_SERVED = frozenset({400, 401, 404, 501})
_NOT_A_PDS = _NOT_SERVED | {403, 405, 410}

TOTALS = Counters("crawled")
_ANNOUNCED = Counters("announced-config")


def not_served(method: str, status: int) -> bool:
    """Whether a status means that the host does without a method that it need not have."""
    if method == listings.SERVER:
        return status in _NOT_A_PDS
    return method in (listings.HOSTS, listings.BY_COLLECTION) and status in _NOT_SERVED


def on_fetched(step: Step, context: HostsContext, page: PageFetched) -> None:
    listing = LISTINGS.get(step, page.key)
    if listing is None or listing.request != page.id:
        return
    listing.request = 0
    if page.cause in (Cause.HOST, Cause.REFUSED):
        listings.wait_behind(step, listing, Blocked(page.cause, page.detail, page.retry_at))
    elif page.status != 200 and not not_served(listing.method, page.status):
        _retry(step, context, listing, page.detail)
    elif listing.name == listings.SERVER:
        _identify(step, context, listing, page)
    elif page.status != 200:
        listing.error = page.detail
        listings.rest(step, context, listing, ListingState.NOT_SERVED)
    else:
        _read(step, context, listing, page)


def _retry(step: Step, context: HostsContext, listing: Listing, error: str) -> None:
    """What is left of a PDS may be a proxy's error page or a parked domain, which ban nothing."""
    host, settings = listing.host, context.settings
    offline = sources.said_offline(step, host)
    hopeless = listing.failures >= _FIRST_PAGE_RETRIES and not sources.is_chosen(step, host)
    if listing.pages or not (offline or hopeless):
        listings.retry(step, context, listing, error)
        return
    listing.error, listing.offline = error, True
    rest = settings.dead_ban_max_delay if offline else settings.sweep_interval
    listings.wait(step, listing, ListingState.RESTING, step.now + rest)


def _identify(step: Step, context: HostsContext, listing: Listing, page: PageFetched) -> None:
    listed_host = sources.listed_host(step, listing.host)
    try:
        json_object(page.body)
        listed_host.pds = listed_host.pds or page.status == 200
    except Unparsable:  # such as a home page that is served for every path
        listed_host.pds = bool(listed_host.pds)
    listing.error = ""
    listings.rest(step, context, listing, ListingState.NOT_SERVED)
    LISTED_HOSTS.put(step, listing.host, listed_host)
    sources.reconcile(step, context, listing.host)


def _read(step: Step, context: HostsContext, listing: Listing, page: PageFetched) -> None:
    of_hosts = listing.name == listings.HOSTS
    try:
        entries, cursor = read_page(page.body, "hosts" if of_hosts else "repos")
    except Unparsable as error:
        _retry(step, context, listing, str(error))
        return
    if of_hosts:
        _name_hosts(step, listing.host, entries)
    else:
        _discover(step, listing.host, entries, page.at)
    field = "hostname" if of_hosts else "did"
    names = [entry.get(field) for entry in entries if isinstance(entry, dict)]
    listing.failures, listing.error = 0, ""
    listing.pages += 1
    listing.listed += len(entries)
    listing.empty_pages = 0 if entries else listing.empty_pages + 1
    digest = blake2b(repr(names).encode(), digest_size=8).hexdigest() if any(names) else ""
    if cursor in ("", listing.cursor, listing.landmark) or digest == listing.landmark_page != "":
        _end_pass(step, context, listing)
        return
    if limit := _limit_passed(step, listing):
        listing.error = f"the pass was cut off after {limit}"
        step.after_commit(lambda: log.warning("%s: %s", listing.key, listing.error))
        listings.rest(step, context, listing, ListingState.RESTING)
        return
    listing.cursor = cursor
    if listing.pages.bit_count() == 1:  # Brent's method: any circle comes back to the landmark
        listing.landmark, listing.landmark_page = cursor, ""
    listing.landmark_page = listing.landmark_page or digest
    if of_hosts:
        listings.ask(step, context, listing)
    else:
        listings.count_pending(step, listing, ListingState.RUNNING)


def _limit_passed(step: Step, listing: Listing) -> str:
    most = MAX_SOURCE_PAGES if sources.is_chosen(step, listing.host) else MAX_PAGES
    if listing.empty_pages >= MAX_EMPTY_PAGES:
        return f"{MAX_EMPTY_PAGES:,} empty pages in a row"
    return f"{most:,} pages" if listing.pages >= most else ""


def _discover(step: Step, host: str, entries: list[object], at: float) -> None:
    config = config_of(step)
    if behind := config.version - _ANNOUNCED.get(step):
        step.broadcast("discovered", Configure(config=config).encode())
        _ANNOUNCED.add(step, "", behind)
    from_pds = bool(sources.listed_host(step, host).pds)
    outcomes: Counter[str] = Counter()
    for entry in map(repo_entry, entries):
        if entry is None:
            outcomes["bad"] += 1
        elif entry.did in config.scope.excludes:
            outcomes["excluded"] += 1
        else:
            outcomes["active" if entry.active else "inactive"] += 1
            found = Discovered(lister=host, from_pds=from_pds, at=at, **entry._asdict())
            step.send("discovered", entry.did, found.encode())
    for outcome, amount in outcomes.items():
        step.count(metrics.LISTED, outcome, amount=amount)
    TOTALS.add(step, "listed", len(entries))


def _name_hosts(step: Step, source: str, entries: list[object]) -> None:
    version = config_of(step).version
    for entry in entries:
        named = host_entry(entry, source)
        if named is None:
            step.count(metrics.LISTED, "bad")
            continue
        host, status = named
        if status != "banned":
            message = Named(host=host, source=source, version=version, offline=status == "offline")
            step.send("jobs", host, message.encode())


def _end_pass(step: Step, context: HostsContext, listing: Listing) -> None:
    if listing.name == listings.REPOS:
        ended = PassEnded(lister=listing.host, started=listing.started)
        step.broadcast("discovered", ended.encode())
        TOTALS.add(step, "passes", 1)
    step.count(metrics.PASSES, listing.method)
    listing.passes += 1
    listings.rest(step, context, listing, ListingState.RESTING)
