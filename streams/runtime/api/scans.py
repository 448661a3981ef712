"""Scans: work on more rows than one step can take, done a slice at a time from a cursor row."""

from collections.abc import Iterator
from itertools import islice

from streams.runtime.api.rows import Keyspace, Row, Rows
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer

SLICE = 1000


class ScanCursor(Row):
    """A scan that was asked for `at` some time. `again` is that of one asked for meanwhile."""

    at: float = 0
    after: str = ""
    again: float | None = None


class Scans(Rows[ScanCursor]):
    """The scans under way, by name. `timer` fires with a scan's name whenever it has more to do."""

    def __init__(self, keyspace: str, timer: Timer) -> None:
        super().__init__(keyspace, ScanCursor)
        self._timer = timer

    def start(self, step: Step, name: str, at: float) -> None:
        """Begin a scan. One under way ends first, so that repeats cannot starve its tail."""
        cursor = self.get(step, name) or ScanCursor()
        if cursor.after:
            cursor.again = max(at, cursor.again or at)
        else:
            cursor.at = max(at, cursor.at)
        self._go_on(step, name, cursor)

    def next_slice(
        self, step: Step, name: str, rows: Keyspace, under: str = ""
    ) -> Iterator[tuple[str, bytes]]:
        """The rows for this step, until it is full. The cursor moves once all have been taken."""
        cursor = self.get(step, name)
        if cursor is None:
            return
        found = list(islice(rows.items(step, under, cursor.after), SLICE))
        for cursor.after, value in found:
            yield cursor.after, value
            if step.full:
                break
        else:
            if len(found) < SLICE:
                self.delete(step, name)
                if cursor.again is not None:
                    self.start(step, name, cursor.again)
                return
        self._go_on(step, name, cursor)

    def _go_on(self, step: Step, name: str, cursor: ScanCursor) -> None:
        self.put(step, name, cursor)
        self._timer.set(step, name, step.now)
