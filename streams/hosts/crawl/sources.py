"""Which hosts are listed, by which methods, and when their passes start afresh."""

from streams.hosts.context import HostsContext
from streams.hosts.crawl import directories, listings
from streams.hosts.crawl.directories import asked_collections, by_directory, directories_of
from streams.hosts.crawl.listings import TRIGGERS, Listing, listings_of, triggers_of
from streams.hosts.model.host_state import REFUSAL_COUNTS, REJECTED_GRANTS, probe_now
from streams.hosts.model.messages import Named
from streams.messages import CollectionSeen, Configure, Dialled, Sweep
from streams.runtime.api.config import adopt_config, config_of
from streams.runtime.api.rows import KeySet, Row, Rows
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.scope import Activity, Config, Mode
from streams.views.hosts import ListingState


class ListedHost(Row):
    """A source, a directory, or a PDS that a source named."""

    pds: bool | None = None  # not yet known
    named_by: tuple[str, ...] = ()
    offline: bool = False  # in the last word of a relay


LISTED_HOSTS = Rows("lister", ListedHost)
SCAN = Timer("walk-listers")
_MAX_NAMED_BY = 1000
_DIALLED = KeySet("dialled")
_SCAN = Scans("lister-walk", SCAN)  # carries the latest triggers to every listed host


def listed_host(step: Step, host: str) -> ListedHost:
    return LISTED_HOSTS.get(step, host) or ListedHost()


def is_chosen(step: Step, host: str) -> bool:
    """Whether the operator named a host, rather than the network."""
    config = config_of(step)
    return host in config.sources or host in config.directories


def said_offline(step: Step, host: str) -> bool:
    return listed_host(step, host).offline and not is_chosen(step, host)


def on_configure(step: Step, context: HostsContext, message: Configure) -> None:
    config = message.config
    old = adopt_config(step, config)
    if old is None:
        return
    if _who_is_sought(old) != _who_is_sought(config):
        TRIGGERS.put(step, "", triggers_of(step).model_copy(update={"scope": config.version}))
    directories.forget_unwanted(step)
    _add_sources(step, context)
    _start_scan(step)
    step.after_commit(lambda: context.listener.reconfigure(step.partition))


def on_dialled(step: Step, context: HostsContext, message: Dialled) -> None:
    _DIALLED.add(step, message.host)
    reconcile(step, context, message.host)


def on_collection_seen(step: Step, _context: HostsContext, message: CollectionSeen) -> None:
    if directories.learn(step, message.collection):
        for directory in directories_of(config_of(step)):
            if step.owns("jobs", directory):
                SCAN.set(step, directory, step.now)


def on_named(step: Step, context: HostsContext, message: Named) -> None:
    config = config_of(step)
    if message.source not in config.sources and message.version <= config.version:
        return
    row = listed_host(step, message.host)
    if message.source in row.named_by and message.offline == row.offline:
        return
    if row.offline and not message.offline:
        probe_now(step, context, message.host)
        listings.resume(step, context, message.host, SCAN)
    others = [source for source in row.named_by[-_MAX_NAMED_BY:] if source != message.source]
    row.pds, row.named_by, row.offline = True, (*others, message.source), message.offline
    LISTED_HOSTS.put(step, message.host, row)
    if message.version <= config.version:  # or else the configuration on its way will do this
        reconcile(step, context, message.host)


def on_sweep(step: Step, _context: HostsContext, sweep: Sweep) -> None:
    triggers = triggers_of(step)
    triggers.sweeps, triggers.swept_at = triggers.sweeps + 1, max(triggers.swept_at, sweep.at)
    TRIGGERS.put(step, "", triggers)
    _start_scan(step)


def on_scan(step: Step, context: HostsContext, unfinished_host: str) -> None:
    if unfinished_host:
        reconcile(step, context, unfinished_host)
    elif _add_sources(step, context):
        for host, _ in _SCAN.next_slice(step, "", LISTED_HOSTS):
            reconcile(step, context, host)
    else:
        SCAN.set(step, "", step.now)


def reconcile(step: Step, context: HostsContext, host: str) -> None:
    """Make a host's row and listings what the configuration and the triggers call for."""
    config, row = config_of(step), listed_host(step, host)
    row.named_by = tuple(source for source in row.named_by if source in config.sources)
    if not (row.named_by or is_chosen(step, host)):
        LISTED_HOSTS.delete(step, host)
        if not REFUSAL_COUNTS.get(step, host):
            REJECTED_GRANTS.delete(step, host)
    elif row != LISTED_HOSTS.get(step, host):
        LISTED_HOSTS.put(step, host, row)
    wanted = dict.fromkeys(_wanted(step, config, host, row))
    present = {listing.name: listing for listing in listings_of(step, host)}
    for name in present | wanted:
        if step.full:
            SCAN.set(step, host, step.now)
            return
        if name not in present:
            listings.begin(step, context, Listing(host=host, name=name))
        elif name in wanted:
            _apply_triggers(step, context, present[name])
        else:
            listings.stop(step, context, present[name])


def _who_is_sought(config: Config) -> tuple[object, ...]:
    return config.scope.mode, config.scope.signals, config.scope.excludes, by_directory(config)


def _add_sources(step: Step, context: HostsContext) -> bool:
    """Give each new source and directory its row. Returns whether the step had room for all."""
    config = config_of(step)
    for source in (*config.sources, *config.directories):
        if step.full:
            return False
        if step.owns("jobs", source) and LISTED_HOSTS.get(step, source) is None:
            reconcile(step, context, source)
    return True


def _wanted(step: Step, config: Config, host: str, row: ListedHost) -> list[str]:
    if config.scope.mode is Mode.MANUAL or config.no_backfill:
        return []
    dialled, names = _DIALLED.has(step, host), []
    if dialled and host in directories_of(config):
        names = [f"{listings.BY_COLLECTION}:{nsid}" for nsid in asked_collections(step, config)]
    if by_directory(config):
        return names
    if host not in config.sources:
        return [*names, listings.REPOS] if row.named_by else names
    if not dialled:
        return []
    if row.pds is None:
        return [listings.SERVER]
    # What looks like a relay is asked again with each pass: a proxy may have answered for a PDS.
    return [*names, listings.REPOS, listings.HOSTS] + ([] if row.pds else [listings.SERVER])


def _apply_triggers(step: Step, context: HostsContext, listing: Listing) -> None:
    triggers = triggers_of(step)
    if listing.triggers.scope < triggers.scope:
        listings.begin(step, context, listing)
        return
    if listing.triggers.sweeps < triggers.sweeps:
        if listing.started > triggers.swept_at:
            listing.triggers = triggers
            listings.LISTINGS.put(step, listing.key, listing)
        elif listing.between_passes or not listing.swept:
            listings.begin(step, context, listing, swept=True)
            return
    if listing.state is ListingState.PAUSED and Activity.CRAWL not in config_of(step).paused:
        listings.ask(step, context, listing)


def _start_scan(step: Step) -> None:
    # This scan needs no time, and format 1 holds a flag in its place, which 1 reads as.
    _SCAN.start(step, "", at=1)
