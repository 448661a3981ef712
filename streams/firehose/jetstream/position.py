"""How far Jetstream has been read, whichever server that was, and under which filter."""

from streams.firehose.held_rows import HeldRows
from streams.firehose.sources import SOURCES, all_sources, hang_up
from streams.runtime.api.rows import Row
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer
from streams.views.firehose import SourceState

# Wanted commits a second from which proving each costs more than reading the whole firehose.
BUSY_RATE = 50
_RATE_WINDOW = 60.0
# A connection is kept at least this long, however often the filter changes.
_SHORTEST_CONNECTION = 1.0


class Position(Row):
    # All that is wanted has been read up to this time. 0 if there is no cursor.
    microseconds: int = 0
    noted_at: float = 0  # by our own clock
    host: str = ""  # whose event it was; empty if the time is our own
    seq: int | None = None  # that event's, on a v2 server
    repeats: bool = False  # the filter still covers that event, so a replay must bring it again
    lost: str = ""  # why a cursor was given up: the reason for the next connection's sweep

    # The cursor moves only while these agree, so a new filter misses nothing from its time on.
    filter_version: int = 0
    dialled_version: int = 0

    refused: int = 0  # messages in a row
    counted_from: float = 0
    commits: int = 0
    busy_since: float = 0

    def give_up(self, reason: str) -> None:
        self.move_to(0, 0)
        self.lost = reason

    def move_to(
        self, microseconds: int, now: float, host: str = "", seq: int | None = None
    ) -> None:
        self.microseconds, self.noted_at, self.host, self.seq = microseconds, now, host, seq
        self.repeats = bool(host)

    @property
    def seconds(self) -> float:
        """A time in the future would be taken for the present, and skip all before it."""
        return min(self.microseconds / 1e6, self.noted_at)

    def count_commits(self, commits: int, now: float) -> None:
        self.commits += commits
        elapsed = now - self.counted_from
        if elapsed >= _RATE_WINDOW:
            busy = self.commits / elapsed > BUSY_RATE
            self.busy_since = (self.busy_since or self.counted_from) if busy else 0
            self.counted_from, self.commits = now, 0


POSITION = HeldRows("jetstream-position", Position)
REFILTER = Timer("refilter-jetstream")


def position_of(table: Table) -> Position:
    return POSITION.get(table) or Position()


def latest_position(step: Step) -> Position:
    return POSITION.latest(step) or Position()


def keep_position(step: Step, position: Position, *, source_saved: bool) -> None:
    """Write it along with its source's row, or when a query would tell the difference."""
    if source_saved or position.busy_since != position_of(step).busy_since:
        POSITION.put(step, "", position)
    else:
        POSITION.hold(step, "", position)


def on_new_filter(step: Step) -> None:
    position = latest_position(step)
    position.filter_version += 1
    position.repeats = False
    POSITION.put(step, "", position)
    refilter(step)


def refilter(step: Step, _subject: str = "") -> None:
    """Dial again if the filter is out of date: a server confirms no change to an open stream."""
    position = latest_position(step)
    if position.dialled_version == position.filter_version:
        return
    for host, _ in list(all_sources(step)):
        source = SOURCES.latest(step, host)
        if source is None or source.state is not SourceState.CONNECTED:
            continue
        if step.now < (due := source.connected_at + _SHORTEST_CONNECTION):
            REFILTER.set(step, "", due)
        else:
            hang_up(source, step.now)
            SOURCES.put(step, host, source)
