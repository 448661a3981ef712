"""A source's row, and which sources this partition should be dialling."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from streams.messages import Dialled
from streams.net.grants import Grants
from streams.net.urls import stream_url
from streams.runtime.api.config import adopt_config, config_of
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer
from streams.scope import Activity, Config
from streams.views.firehose import SourceState

Kind = Literal["relay", "pds", "unknown"]


class Source(Row):
    # The configuration version that added or last paused it. Older connections count for nothing.
    epoch: int
    kind: Kind = "unknown"
    state: SourceState = SourceState.NEW
    announced: bool = False  # `hosts` has been told that it may be listed

    cursor: int | None = None
    cursor_sum: int = 0  # the checksum of the cursor's own frame
    refused_sums: tuple[int, ...] = ()  # and of those after it that are in `dead-letters` already
    lost: str = ""  # why a cursor was given up: the reason for the next connection's sweep
    replayable: bool = True  # false while the window may hold a frame that breaks the socket
    skip_before: float = 0  # a replay from cursor 0 may begin before we first listened
    resuming: bool = False  # this connection's first frame has yet to be held against the cursor
    long_away: bool = False

    heard_at: float = 0  # when the stream last showed itself alive
    lag: float = 0  # how far behind it was then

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


SOURCES = Rows("source", Source)
RECONCILE = Timer("reconcile-sources")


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


def source_of(table: Table, dial: Dial) -> Source | None:
    """The row that `dial` speaks for, unless the source has been removed or paused since."""
    source = SOURCES.get(table, dial.host)
    return source if source and source.epoch == dial.epoch else None


def due_dial(table: Table, host: str, now: float, grants: Grants) -> Dial | None:
    """The attempt to make now, if any. A new grant ends a refusal at once."""
    source = SOURCES.get(table, host)
    if source is None or source.state in (SourceState.CONNECTED, SourceState.PAUSED):
        return None
    granted = source.state is SourceState.REFUSED and grants.is_new(host, source.grant)
    if now < source.retry_at and not granted:
        return None
    return Dial(host, source.epoch, source.kind, source.cursor, grants.fingerprint(host))


def announce(step: Step, host: str, source: Source) -> None:
    """Let `hosts` list a source, once."""
    if not source.announced:
        source.announced = True
        step.send("hosts-commands", host, Dialled(host=host).encode())


def on_config(step: Step, config: Config) -> None:
    if adopt_config(step, config) is not None:
        reconcile(step)


def reconcile(step: Step, _subject: str = "") -> None:
    """Add, remove, pause and resume this partition's sources, for as many steps as it takes."""
    config, known = config_of(step), dict(all_sources(step))
    owned = {host for host in config.sources if step.owns("firehose-commands", host)}
    for host in sorted(known.keys() | owned):
        if step.full:
            RECONCILE.set(step, "", step.now)
            return
        if host not in owned:
            SOURCES.delete(step, host)
            continue
        source = known[host].model_copy() if host in known else Source(epoch=config.version)
        if Activity.FIREHOSE in config.paused:
            source.epoch, source.state = config.version, SourceState.PAUSED
            announce(step, host, source)  # the crawl has a pause of its own
        elif source.state is SourceState.PAUSED:
            source.state, source.retry_at = SourceState.NEW, 0
        if source != known.get(host):
            SOURCES.put(step, host, source)


def on_open(step: Step) -> None:
    """Whatever connections the last owner had are gone."""
    for host, source in list(all_sources(step)):
        if source.state is SourceState.CONNECTED:
            source.state, source.retry_at = SourceState.NEW, 0
            SOURCES.put(step, host, source)
