"""The paths that hints have named, until they have been read at the repo's PDS."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field

from streams.atproto.syntax import tid_seconds
from streams.repos.model.position import KEY_LEAD, PositionPart, is_time, tid_at


class HintedPath(NamedTuple):
    rev: str  # at which it is said to have changed, or empty
    reads: int = 0  # that failed, or found the PDS short of that rev


class HintsPart(PositionPart):
    hints: dict[str, HintedPath] = field(default_factory=dict)
    hints_since: float = 0
    hints_due: float = 0
    range_rev: str = ""  # the newest at which any path was read since the last export

    def add_hints(self, paths: Mapping[str, HintedPath], *, now: float, due: float) -> None:
        if not paths:
            return
        self.hints_since = self.hints_since or now
        self.hints_due = min(self.hints_due, due) if self.hints else due
        for path, new in paths.items():
            old = self.hints.get(path, new)
            self.hints[path] = HintedPath(max(old.rev, new.rev), min(old.reads, new.reads))

    def date_history_by_hints(self) -> None:
        """Without backfill, history is what came before the first change that we hear of."""
        if self.unchained and self.hints:
            times = [tid_seconds(each.rev) for each in self.hints.values() if is_time(each.rev)]
            self.lack_history(tid_at(min([self.hints_since, *times]) - KEY_LEAD))

    def take_hints(self) -> dict[str, HintedPath]:
        taken, self.hints, self.hints_since, self.hints_due = self.hints, {}, 0, 0
        return taken

    def read_range_at(self, rev: str) -> None:
        self.range_rev = rev
