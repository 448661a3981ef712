"""Which hosts are listed, by which methods, and when their passes start afresh."""

from streams.hosts.context import HostsContext
from streams.hosts.crawl import listings
from streams.hosts.crawl.listings import ORDERS, Listing, Orders, listings_of, orders_of
from streams.hosts.model.host_state import MARK_COUNTS, SPENT_GRANTS
from streams.hosts.model.messages import Named
from streams.runtime.api.config import adopt_config, config_of
from streams.runtime.api.rows import KeySet, Row, Rows
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.scope import Activity, Config, Mode
from streams.views.hosts import ListingState


class Lister(Row):
    """A source, or a PDS that a source named."""

    pds: bool | None = None  # not yet known
    named_by: tuple[str, ...] = ()


LISTERS = Rows("lister", Lister)
SCAN = Timer("walk-listers")
_DIALLED = KeySet("dialled")
_SCAN = Scans("lister-walk", SCAN)  # carries the latest orders to every lister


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
        ORDERS.put(step, "", orders_of(step).model_copy(update={"scope": config.version}))
    for source in config.sources:
        if step.owns("jobs", source):
            arrange(step, context, source, LISTERS.get(step, source) or Lister())
    _start_scan(step)
    step.after_commit(lambda: context.listener.reconfigure(step.partition))


def on_dialled(step: Step, context: HostsContext, host: str) -> None:
    _DIALLED.add(step, host)
    arrange(step, context, host, LISTERS.get(step, host) or Lister())


def on_named(step: Step, context: HostsContext, message: Named) -> None:
    config = config_of(step)
    if message.source not in config.sources and message.version <= config.version:
        return
    lister = LISTERS.get(step, message.host) or Lister()
    if message.source in lister.named_by:
        return
    lister.pds, lister.named_by = True, (*lister.named_by, message.source)
    if message.version > config.version:
        LISTERS.put(step, message.host, lister)  # the configuration that is on its way arranges it
    else:
        arrange(step, context, message.host, lister)


def on_sweep(step: Step, at: float) -> None:
    orders = orders_of(step)
    orders.sweeps, orders.swept_at = orders.sweeps + 1, max(orders.swept_at, at)
    ORDERS.put(step, "", orders)
    _start_scan(step)


def on_scan(step: Step, context: HostsContext, _subject: str) -> None:
    for host, value in _SCAN.next_slice(step, "", LISTERS):
        arrange(step, context, host, Lister.model_validate_json(value))


def arrange(step: Step, context: HostsContext, host: str, lister: Lister) -> None:
    """Save `lister`, and make its listings what the configuration and the orders call for."""
    config = config_of(step)
    lister.named_by = tuple(source for source in lister.named_by if source in config.sources)
    if not (lister.named_by or host in config.sources):
        LISTERS.delete(step, host)
        if not MARK_COUNTS.get(step, host):
            SPENT_GRANTS.delete(step, host)
    elif lister != LISTERS.get(step, host):
        LISTERS.put(step, host, lister)
    wanted = _wanted(step, config, host, lister)
    present = {listing.name: listing for listing in listings_of(step, host)}
    for name, listing in present.items():
        if name in wanted:
            _obey(step, context, listing, orders_of(step))
        else:
            listings.stop(step, context, listing)
    for name in wanted:
        if name not in present:
            listings.begin(step, context, Listing(host=host, name=name))


def _wanted(step: Step, config: Config, host: str, lister: Lister) -> list[str]:
    scope = config.scope
    if scope.mode is Mode.MANUAL:
        return []
    if host not in config.sources:
        return [listings.REPOS] if lister.named_by else []
    if not _DIALLED.has(step, host):
        return []
    if lister.pds is None:
        return [listings.SERVER]
    signals = scope.signals if scope.mode is Mode.SIGNAL else ()
    names = [f"{listings.BY_COLLECTION}:{nsid}" for nsid in signals if not nsid.endswith("*")]
    # What looks like a relay is asked again with each pass: a proxy may have answered for a PDS.
    return [*names, listings.REPOS, listings.HOSTS] + ([] if lister.pds else [listings.SERVER])


def _obey(step: Step, context: HostsContext, listing: Listing, orders: Orders) -> None:
    if listing.orders.scope < orders.scope:
        listings.begin(step, context, listing)
        return
    if listing.orders.sweeps < orders.sweeps:
        if listing.started > orders.swept_at:
            listing.orders = orders
            listings.LISTINGS.put(step, listing.key, listing)
        elif listing.between_passes or not listing.swept:
            listings.begin(step, context, listing, swept=True)
            return
    if listing.state is ListingState.PAUSED and Activity.CRAWL not in config_of(step).paused:
        listings.ask(step, context, listing)


def _start_scan(step: Step) -> None:
    # This scan needs no time, and format 1 holds a flag in its place, which 1 reads as.
    _SCAN.start(step, "", at=1)
