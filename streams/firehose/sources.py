"""A source's row, and which sources this partition should be dialling."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from streams.firehose.held_rows import HeldRows
from streams.messages import Dialled
from streams.net.grants import Grants
from streams.net.urls import stream_url
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import Counters, KeySet, Row
from streams.runtime.api.step import Step, Table
from streams.runtime.api.sweeps import start_sweep
from streams.runtime.api.timers import Timer
from streams.scope import Activity, Config
from streams.views.firehose import SourceState

Kind = Literal["relay", "pds", "jetstream", "unknown"]


class Source(Row):
    # Rises when a connection is given up from our side. Older connections count for nothing.
    epoch: int
    kind: Kind = "unknown"
    state: SourceState = SourceState.NEW
    announced: bool = False  # `hosts` has been told that it may be listed

    cursor: int | None = None
    cursor_sum: int = 0  # the checksum of the cursor's own frame
    refused_sums: tuple[int, ...] = ()  # and of those after it that are in `dead-letters` already
    lost: str = ""  # why a cursor was given up: the reason for the next connection's sweep
    replayable: bool = True  # false while the window may hold a frame that breaks the socket
    skip_before: float = 0  # a replay may begin earlier than is wanted
    resuming: bool = False  # this connection's first frame has yet to be held against the cursor
    long_away: bool = False
    jump_swept: bool = False  # a sweep has begun for whatever the next frame skips

    heard_at: float = 0  # when the stream last showed itself alive
    lag: float = 0  # how far behind it was then
    behind_since: float = 0
    connected_at: float = 0
    flowed_at: float = 0  # when it last sent something new
    steady_since: float = 0  # and since when it had done so without a lull
    silences: int = 0  # connections in a row that were ended for sending nothing

    gap: str = ""  # the reason for a sweep that waits out the rest after the last
    gap_at: float = 0
    gap_swept_at: float = 0
    gap_sweeps: int = 0

    down_since: float = 0
    failures: int = 0
    retry_at: float = 0
    error: str = ""
    grant: str = ""  # the fingerprint of the grant that was refused

    def behind(self, now: float) -> float | None:
        """Seconds between the present and what has been read."""
        if not self.heard_at:
            return None
        away = 0 if self.state is SourceState.CONNECTED else max(0, now - self.heard_at)
        return self.lag + away


SOURCES = HeldRows("source", Source)
RECONCILE = Timer("reconcile-sources")
NO_SOURCE = Counters("no-source")  # since when the configuration has named none
_DIRECTORIES = KeySet("announced-directory")

IDLE_STATES = (SourceState.STANDBY, SourceState.LISTING_ONLY)
_DIALLED_STATES = (SourceState.NEW, SourceState.WAITING, SourceState.REFUSED)
# While nothing wanted arrives, a row is written this rarely, unless more than these has changed.
_SAVE_INTERVAL = 30.0
_PROGRESS = {"cursor", "cursor_sum", "heard_at", "lag", "flowed_at", "steady_since"}


class Dial(NamedTuple):
    """One attempt to follow a source. Every handler of that connection is given it."""

    host: str
    epoch: int
    kind: Kind
    cursor: int | None
    grant: str

    @property
    def url(self) -> str:
        return stream_url(self.host, self.cursor)


def all_sources(table: Table) -> Iterator[tuple[str, Source]]:
    return ((host, Source.model_validate_json(value)) for host, value in SOURCES.items(table))


def source_of(step: Step, dial: Dial) -> Source | None:
    """The row that `dial` speaks for, unless the source has been removed or paused since."""
    source = SOURCES.latest(step, dial.host)
    return source if source and source.epoch == dial.epoch else None


def due_dial(table: Table, host: str, now: float, grants: Grants) -> Dial | None:
    """The attempt to make now, if any. A new grant ends a refusal at once."""
    source = SOURCES.get(table, host)
    if source is None or source.state not in _DIALLED_STATES:
        return None
    granted = source.state is SourceState.REFUSED and grants.is_new(host, source.grant)
    if now < source.retry_at and not granted:
        return None
    return Dial(host, source.epoch, source.kind, source.cursor, grants.fingerprint(host))


def save_soon(step: Step, host: str, source: Source, interval: float = _SAVE_INTERVAL) -> bool:
    """Write a row, unless a transaction would be for its progress alone. Returns whether it did."""
    stored = None if len(step.outputs) > step.repeatable else SOURCES.get(step, host)
    if (
        stored is not None
        and step.now - stored.heard_at < interval
        and (stored.cursor is None) == (source.cursor is None)
        and stored.model_dump(exclude=_PROGRESS) == source.model_dump(exclude=_PROGRESS)
    ):
        SOURCES.hold(step, host, source)
        return False
    SOURCES.put(step, host, source)
    return True


def hang_up(source: Source, now: float) -> None:
    """Give up a connection that has not failed, and dial again at once."""
    source.epoch += 1
    source.state, source.retry_at = SourceState.WAITING, now
    source.down_since = source.down_since or now


def follows_jetstream(step: Step) -> bool:
    """The first partition follows it, and has the rows of all sources meanwhile."""
    return step.partition == 0 and bool(config_of(step).jetstreams)


def announce(step: Step, host: str, source: Source) -> None:
    """Let `hosts` list a source, once, and then whatever waited for a live stream's first dial."""
    if source.announced:
        return
    source.announced, config = True, config_of(step)
    if host in config.sources:
        step.send("hosts-commands", host, Dialled(host=host).encode())
    if config.jetstreams or config.directories:
        RECONCILE.set(step, "", step.now)


def reconcile(step: Step, _subject: str = "") -> None:
    """Add, remove, pause and resume this partition's sources, for as many steps as it takes."""
    config, known = config_of(step), dict(all_sources(step))
    states = _first_states(step, config, known)
    unconfigured = step.partition == 0 and not (config.sources or config.jetstreams)
    dialled = unconfigured or any(source.announced for source in known.values())
    for host in sorted(known.keys() | states):
        if step.full:
            RECONCILE.set(step, "", step.now)
            return
        if host not in states:
            if reason := known[host].gap:
                start_sweep(step, reason)
            SOURCES.delete(step, host)
            continue
        source = _reconciled(config, host, known.get(host), states[host], step.now)
        # The crawl has a pause of its own.
        if source.state is SourceState.PAUSED or (dialled and config.jetstreams):
            announce(step, host, source)
        if source != known.get(host):
            SOURCES.put(step, host, source)
    _announce_directories(step, config.directories if dialled else ())
    since = NO_SOURCE.get(step)
    NO_SOURCE.add(step, "", ((since or round(step.now)) if unconfigured else 0) - since)


def _first_states(step: Step, config: Config, known: dict[str, Source]) -> dict[str, SourceState]:
    """This partition's hosts, each with the state in which it would begin."""
    if not config.jetstreams:
        owned = [host for host in config.sources if step.owns("firehose-commands", host)]
        states = dict.fromkeys(owned, SourceState.NEW)
    elif follows_jetstream(step):
        in_use = (host for host in config.jetstreams if host in known)
        chosen = next(
            (h for h in in_use if known[h].state not in IDLE_STATES), config.jetstreams[0]
        )
        states = dict.fromkeys(config.sources, SourceState.LISTING_ONLY)
        states |= dict.fromkeys(config.jetstreams, SourceState.STANDBY) | {chosen: SourceState.NEW}
    else:
        states = {}
    paused = Activity.FIREHOSE in config.paused
    return {
        h: SourceState.PAUSED if paused and s is SourceState.NEW else s for h, s in states.items()
    }


def _reconciled(
    config: Config, host: str, known: Source | None, first: SourceState, now: float
) -> Source:
    is_jetstream = host in config.jetstreams
    if known and (known.kind == "jetstream") == is_jetstream:
        running = known.state in (*_DIALLED_STATES, SourceState.CONNECTED)
        if known.state is first or (running and first is SourceState.NEW):
            return known.model_copy()
    else:
        known = None if known is None else Source(epoch=known.epoch, announced=known.announced)
    source = Source(epoch=config.version) if known is None else known.model_copy()
    if first is SourceState.LISTING_ONLY:  # its cursor would lead back to all that Jetstream told
        source = Source(epoch=source.epoch, kind=source.kind, announced=source.announced)
    source.epoch = max(config.version, 0 if known is None else known.epoch + 1)
    source.kind = "jetstream" if is_jetstream else source.kind
    source.state, source.retry_at, source.down_since = first, 0, now
    return source


def _announce_directories(step: Step, directories: tuple[str, ...]) -> None:
    announced = {name for name, _ in _DIRECTORIES.items(step)}
    for host in sorted(announced ^ set(directories)):
        if step.full:
            RECONCILE.set(step, "", step.now)
            return
        if host in announced:
            _DIRECTORIES.delete(step, host)
        else:
            _DIRECTORIES.add(step, host)
            step.send("hosts-commands", host, Dialled(host=host).encode())


def on_open(step: Step) -> None:
    """Whatever connections the last owner had are gone."""
    for host, source in list(all_sources(step)):
        if source.state is SourceState.CONNECTED:
            source.state, source.retry_at, source.down_since = SourceState.NEW, 0, step.now
            SOURCES.put(step, host, source)
