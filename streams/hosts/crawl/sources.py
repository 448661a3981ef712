"""Which hosts are listed, by which methods, and when their passes start afresh."""

from streams.hosts.context import HostsContext
from streams.hosts.crawl import listings
from streams.hosts.crawl.listings import TRIGGERS, Listing, PassTriggers, listings_of, triggers_of
from streams.hosts.model.host_state import REFUSAL_COUNTS, REJECTED_GRANTS
from streams.hosts.model.messages import Named
from streams.runtime.api.config import adopt_config, config_of
from streams.runtime.api.rows import KeySet, Row, Rows
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.scope import Activity, Config, Mode
from streams.views.hosts import ListingState


class ListedHost(Row):
    """A source, or a PDS that a source named."""

    pds: bool | None = None  # not yet known
    named_by: tuple[str, ...] = ()


LISTED_HOSTS = Rows("lister", ListedHost)
SCAN = Timer("walk-listers")
_DIALLED = KeySet("dialled")
_SCAN = Scans("lister-walk", SCAN)  # carries the latest triggers to every listed host


def on_configure(step: Step, context: HostsContext, config: Config) -> None:
    old = adopt_config(step, config)
    if old is None:
        return
    before, after = old.scope, config.scope
    if (before.mode, before.signals, before.excludes) != (
        after.mode,
        after.signals,
        after.excludes,
    ):
        TRIGGERS.put(step, "", triggers_of(step).model_copy(update={"scope": config.version}))
    for source in config.sources:
        if step.owns("jobs", source):
            reconcile(step, context, source, LISTED_HOSTS.get(step, source) or ListedHost())
    _start_scan(step)
    step.after_commit(lambda: context.listener.reconfigure(step.partition))


def on_dialled(step: Step, context: HostsContext, host: str) -> None:
    _DIALLED.add(step, host)
    reconcile(step, context, host, LISTED_HOSTS.get(step, host) or ListedHost())


def on_named(step: Step, context: HostsContext, message: Named) -> None:
    config = config_of(step)
    if message.source not in config.sources and message.version <= config.version:
        return
    listed_host = LISTED_HOSTS.get(step, message.host) or ListedHost()
    if message.source in listed_host.named_by:
        return
    listed_host.pds, listed_host.named_by = True, (*listed_host.named_by, message.source)
    if message.version > config.version:
        LISTED_HOSTS.put(
            step, message.host, listed_host
        )  # the configuration that is on its way arranges it
    else:
        reconcile(step, context, message.host, listed_host)


def on_sweep(step: Step, at: float) -> None:
    triggers = triggers_of(step)
    triggers.sweeps, triggers.swept_at = triggers.sweeps + 1, max(triggers.swept_at, at)
    TRIGGERS.put(step, "", triggers)
    _start_scan(step)


def on_scan(step: Step, context: HostsContext, _subject: str) -> None:
    for host, value in _SCAN.next_slice(step, "", LISTED_HOSTS):
        reconcile(step, context, host, ListedHost.model_validate_json(value))


def reconcile(step: Step, context: HostsContext, host: str, listed_host: ListedHost) -> None:
    """Save the row, and make its listings what the configuration and the triggers call for."""
    config = config_of(step)
    listed_host.named_by = tuple(
        source for source in listed_host.named_by if source in config.sources
    )
    if not (listed_host.named_by or host in config.sources):
        LISTED_HOSTS.delete(step, host)
        if not REFUSAL_COUNTS.get(step, host):
            REJECTED_GRANTS.delete(step, host)
    elif listed_host != LISTED_HOSTS.get(step, host):
        LISTED_HOSTS.put(step, host, listed_host)
    wanted = _wanted(step, config, host, listed_host)
    present = {listing.name: listing for listing in listings_of(step, host)}
    for name, listing in present.items():
        if name in wanted:
            _apply_triggers(step, context, listing, triggers_of(step))
        else:
            listings.stop(step, context, listing)
    for name in wanted:
        if name not in present:
            listings.begin(step, context, Listing(host=host, name=name))


def _wanted(step: Step, config: Config, host: str, listed_host: ListedHost) -> list[str]:
    scope = config.scope
    if scope.mode is Mode.MANUAL:
        return []
    if host not in config.sources:
        return [listings.REPOS] if listed_host.named_by else []
    if not _DIALLED.has(step, host):
        return []
    if listed_host.pds is None:
        return [listings.SERVER]
    signals = scope.signals if scope.mode is Mode.SIGNAL else ()
    names = [f"{listings.BY_COLLECTION}:{nsid}" for nsid in signals if not nsid.endswith("*")]
    # What looks like a relay is asked again with each pass: a proxy may have answered for a PDS.
    return [*names, listings.REPOS, listings.HOSTS] + ([] if listed_host.pds else [listings.SERVER])


def _apply_triggers(
    step: Step, context: HostsContext, listing: Listing, triggers: PassTriggers
) -> None:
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
