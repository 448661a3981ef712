"""The sync position: which commit the copy is, and what waits to be applied to it."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import field

from streams.repos.model.hosting import HostingPart

MAX_VALUELESS = 200
MAX_ABSENT = 64
KEY_LEAD = 1  # seconds by which a new record's key may precede its commit's rev
_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"


def tid_at(seconds: float) -> str:
    """The highest TID of that microsecond."""
    number = int(seconds * 1e6) << 10 | 1023
    return "".join(_TID_DIGITS[number >> shift & 31] for shift in range(60, -1, -5))


def is_time(rev: str) -> bool:
    """Some hosts count their commits instead."""
    return rev > tid_at(1.6e9)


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
    max_rev: str = field(default="", name="high")  # it tells duplicates, within one PDS's tenure
    moved: bool = False  # to a PDS whose revs may be lower than `max_rev`
    # What listings said of its head, where that has had a head check since the copy last moved
    checked_listings: tuple[str, ...] = ()
    records: int = 0
    export_id: int = field(default=0, name="exported")  # of the last that was completed
    history_until: str = ""  # a TID: wanted records from before it have yet to be fetched
    no_backfill: bool = False  # the row agrees with `--backfill none`
    unchained: bool = False  # so the first verified commit starts its chain
    # The latest paths that consumers are known not to hold, though history might have had them
    absent: tuple[str, ...] = ()
    held: int = 0
    held_bytes: int = 0
    held_since: float = 0
    draining: Drain | None = None
    parked: int = 0  # pages that wait to be merged
    purging: Purge | None = field(default=None, name="erasing")
    purged_to: str = field(default="", name="erased_to")
    maybe_empty: tuple[str, ...] = field(default=(), name="doubts")  # collections, after deletes
    partial: bool = (
        False  # it was read by ranges, so only `describeRepo` told its other collections
    )
    described_at: float = 0  # when the signal check that told its collections was sent
    unproven: bool = False  # a commit was applied that may have left an operation out
    damage: str = ""  # what its PDS has lost
    damaged_since: float = 0
    valueless: tuple[str, ...] = ()  # paths that were emitted without a value
    synced_owed: bool = False  # pages have changed the copy since the last `synced` event
    sweep_at: float = 0  # its next head check, unless a listing covers it
    quiet_checks: int = 0  # sweeps or signal checks in a row that found no change

    def reach(self, rev: str, commit: str, root: str) -> None:
        """With no `commit` and `root`, the copy is only on its way to `rev`."""
        self.rev, self.commit, self.root, self.checked_listings = rev, commit, root, ()

    def raise_max_rev(self, rev: str) -> None:
        self.max_rev = max(self.max_rev, rev)

    def begin_tenure(self) -> None:
        self.moved = self.rev != ""

    def restart_revs(self, rev: str) -> None:
        """This rev is of the present PDS's making, so those of a former one no longer count."""
        self.max_rev, self.moved = rev, False

    def check_listing(self, head: str) -> bool:
        """Note what a listing says of its head, and say whether that has yet to be checked."""
        news = head not in self.checked_listings
        if news:
            self.checked_listings = (*self.checked_listings[-2:], head)
        return news

    def invalidate_copy(self) -> None:
        """The record index is not that of any commit, so only an export can continue it."""
        self.root = ""

    def exported(self, job_id: int, *, partial: bool) -> None:
        self.export_id, self.maybe_empty, self.partial = job_id, (), partial
        self.described_at, self.unproven, self.synced_owed = 0, False, False

    def lack_history(self, until: str) -> None:
        self.history_until = min(self.history_until or until, until)

    def history_read(self) -> None:
        self.history_until, self.absent = "", ()

    def end_history(self, rev: str, now: float) -> None:
        """Without backfill: the copy has all that came after `rev`, and may lack the rest."""
        self.history_until = rev if is_time(rev) else tid_at(now - KEY_LEAD)

    def go_without_backfill(self, *, off: bool) -> None:
        self.no_backfill, self.unchained = off, False

    def await_chain(self, *, first: bool) -> None:
        self.unchained = first

    def note_absent(self, path: str) -> None:
        if path not in self.absent:
            self.absent = (*self.absent[1 - MAX_ABSENT :], path)

    def described(self, at: float) -> None:
        self.described_at = at

    def note_unproven(self) -> None:
        self.unproven = True

    def note_damage(self, damage: str, now: float) -> None:
        self.damage, self.damaged_since = damage, (self.damaged_since or now) if damage else 0
        if not damage:
            self.valueless = ()  # those records cannot be read, and never will be

    def note_valueless(self, paths: Iterable[str]) -> None:
        self.valueless = tuple(sorted(paths)[:MAX_VALUELESS])

    def owe_synced(self) -> None:
        self.synced_owed = True

    def plan_sweep(self, at: float) -> None:
        self.sweep_at = at

    def count_quiet_check(self) -> None:
        self.quiet_checks += 1

    def note_change(self) -> None:
        self.quiet_checks = 0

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
