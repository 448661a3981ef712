"""The sync position: which commit the copy is, and what waits to be applied to it."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import field

from streams.repos.model.hosting import HostingPart


class Purge(StrEnum):
    """Which records are being deleted from `events`."""

    ALL = "all"
    UNWANTED = "unwanted"


class Drain(StrEnum):
    """How far the held frames are being judged again."""

    READY = "ready"  # up to the first that is sound but must wait: later ones can do no better
    ALL = "all"  # after a look-up, which may settle any signature


class PositionPart(HostingPart):
    rev: str = ""
    commit: str = ""
    root: str = ""
    max_rev: str = field(default="", name="high")  # it tells duplicates, and never falls
    records: int = 0
    export_id: int = field(default=0, name="exported")  # of the last that was completed
    held: int = 0
    held_bytes: int = 0
    held_since: float = 0
    draining: Drain | None = None
    parked: int = 0  # pages that wait to be merged
    purging: Purge | None = field(default=None, name="erasing")
    purged_to: str = field(default="", name="erased_to")
    maybe_empty: tuple[str, ...] = field(default=(), name="doubts")  # collections, after deletes

    def reach(self, rev: str, commit: str, root: str) -> None:
        """With no `commit` and `root`, the copy is only on its way to `rev`."""
        self.rev, self.commit, self.root = rev, commit, root

    def raise_max_rev(self, rev: str) -> None:
        self.max_rev = max(self.max_rev, rev)

    def invalidate_copy(self) -> None:
        """The record index is not that of any commit, so only an export can continue it."""
        self.root = ""

    def exported(self, job_id: int) -> None:
        self.export_id, self.maybe_empty = job_id, ()

    def count_records(self, added: int) -> None:
        self.records += added

    def count_parked(self, added: int) -> None:
        self.parked += added

    def frame_held(self, size: int, now: float) -> None:
        self.held, self.held_bytes = self.held + 1, self.held_bytes + size
        self.held_since = self.held_since or now

    def frame_released(self, size: int) -> None:
        self.held, self.held_bytes = self.held - 1, self.held_bytes - size
        if not self.held:
            self.held_since, self.draining = 0, None

    def drain_later(self, extent: Drain | None) -> None:
        self.draining = extent

    def start_purge(self, what: Purge) -> None:
        """Start deleting records from `events`, from the first path on."""
        if self.records:
            self.purging = Purge.ALL if Purge.ALL in (what, self.purging) else what
            self.purged_to = ""

    def purged(self, upto: str, *, done: bool) -> None:
        self.purging, self.purged_to = (None, "") if done else (self.purging, upto)

    def note_maybe_empty(self, collections: Iterable[str]) -> None:
        self.maybe_empty = tuple(sorted(collections))
