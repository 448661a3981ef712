"""Where a repo changes state: the table of transitions, and the conditions beside it.

    discovered -> (signal check) -> pending -> syncing -> active <-> desynchronized

`no-signal`, `excluded` and `untracked` lie beside that line: the row and the record index are
kept, and nothing is emitted. A trigger that the table lacks for a state is a bug, and raises.

The rest varies apart from the state, and `StateMachine` names each condition:

    identity   unresolved -> resolved <-> tombstoned;  foreign
    hosting    served -> awaits_confirmation -> confirmed -> inactive -> served
    copy       has_copy or not;  mendable -> awaits_export -> live_only;  incomplete
    history    skips_history: unchained -> has_copy
    backlog    parked, purging, draining: has_backlog
    requests   failed

An account that is not served rests in `active`, since there is nothing to fetch.
"""

from enum import Enum, auto

from msgspec import Struct, field

from streams.repos.model.hosting import HostingStatus
from streams.repos.model.requests import RequestsPart
from streams.views.repos import State


class Trigger(Enum):
    # The scope's verdict on the repo
    WANTED = auto()
    CANDIDATE = auto()  # wanted if it has a signal collection
    NO_SIGNAL = auto()
    EXCLUDED = auto()
    DROPPED = auto()
    # The copy of a tracked repo
    EXPORT_ASKED = auto()
    POSTPONED = auto()  # its first export was withdrawn or failed
    SYNCED = auto()
    BROKE = auto()  # it may no longer match the repo
    MENDED = auto()  # late commits closed the gap
    FOLLOWED = auto()  # there is no backfill, so nothing is to be fetched
    UNSERVED = auto()  # the account became inactive


_LEAVE = {
    Trigger.CANDIDATE: State.DISCOVERED,
    Trigger.NO_SIGNAL: State.NO_SIGNAL,
    Trigger.EXCLUDED: State.EXCLUDED,
    Trigger.DROPPED: State.UNTRACKED,
}
_ENTER = _LEAVE | {Trigger.WANTED: State.PENDING}

# Any change of scope repeats the verdict, so WANTED leaves a tracked repo where it is.
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.UNTRACKED: _ENTER,
    State.DISCOVERED: _ENTER,
    State.NO_SIGNAL: _ENTER,
    State.EXCLUDED: _ENTER,
    State.PENDING: {
        **_LEAVE,
        Trigger.WANTED: State.PENDING,
        Trigger.EXPORT_ASKED: State.SYNCING,
        Trigger.BROKE: State.PENDING,  # its first export is still to come, and mends anything
        Trigger.FOLLOWED: State.ACTIVE,
        Trigger.UNSERVED: State.ACTIVE,
    },
    State.SYNCING: {
        **_LEAVE,
        Trigger.WANTED: State.SYNCING,
        Trigger.SYNCED: State.ACTIVE,
        Trigger.POSTPONED: State.PENDING,
        Trigger.BROKE: State.DESYNCHRONIZED,
    },
    State.ACTIVE: {
        **_LEAVE,
        Trigger.WANTED: State.ACTIVE,
        Trigger.BROKE: State.DESYNCHRONIZED,
        Trigger.UNSERVED: State.ACTIVE,  # there was nothing to fetch before, either
    },
    State.DESYNCHRONIZED: {
        **_LEAVE,
        Trigger.WANTED: State.DESYNCHRONIZED,
        Trigger.EXPORT_ASKED: State.SYNCING,
        Trigger.BROKE: State.DESYNCHRONIZED,  # the reasons merge into one export
        Trigger.MENDED: State.ACTIVE,
        Trigger.FOLLOWED: State.ACTIVE,  # backfill was turned on, and off before any history came
        Trigger.UNSERVED: State.ACTIVE,
    },
}

_TRACKED = frozenset({State.PENDING, State.SYNCING, State.ACTIVE, State.DESYNCHRONIZED})


HISTORY_LENGTH = 12


class Entered(Struct, frozen=True, gc=False):
    """A state that a repo came into."""

    at: float
    state: State
    reason: str = field(name="why")


class InvalidTransition(Exception):
    """A trigger came in a state that cannot have it."""


class StateMachine(RequestsPart):
    state: State = State.UNTRACKED
    entered: tuple[Entered, ...] = ()  # the latest of its history, while it is among the arrivals

    def note_entered(self, entered: Entered) -> None:
        self.entered = (*self.entered, entered)[-HISTORY_LENGTH:]

    def forget_entered(self) -> None:
        self.entered = ()

    def after(self, trigger: Trigger) -> State:
        state = TRANSITIONS[self.state].get(trigger)
        if state is None:
            raise InvalidTransition(f"{self.did} is {self.state}, which has no {trigger.name}")
        return state

    def move(self, trigger: Trigger) -> bool:
        """Make a transition, and say whether it led to another state."""
        before, self.state = self.state, self.after(trigger)
        return self.state is not before

    @property
    def tracked(self) -> bool:
        return self.state in _TRACKED

    @property
    def candidate(self) -> bool:
        return self.state is State.DISCOVERED

    @property
    def on_trial(self) -> bool:
        """A write may yet make it tracked, and no backfill would bring what follows that write."""
        return self.no_backfill and self.state is State.DISCOVERED

    @property
    def unresolved(self) -> bool:
        """No look-up has found its key, or its tombstone."""
        return not (self.key or self.tombstoned)

    @property
    def foreign(self) -> bool:
        """The only host to name it is not the PDS in its document."""
        return self.host_unverified and self.pds != ""

    @property
    def inactive(self) -> bool:
        return self.status is not HostingStatus.ACTIVE and self.status is not HostingStatus.UNKNOWN

    @property
    def awaits_confirmation(self) -> bool:
        """Its PDS says that it is not served, but it may have moved."""
        return self.unconfirmed_status is not HostingStatus.UNKNOWN

    @property
    def confirmed(self) -> bool:
        """A look-up begun after its PDS said so has shown that it has not moved."""
        return self.awaits_confirmation and self.fresh_lookup_id > self.unconfirmed_serial

    @property
    def has_copy(self) -> bool:
        """The record index is that of a commit, which the next can follow."""
        return self.root != ""

    @property
    def skips_history(self) -> bool:
        """Consumers may hold records that `events` never had, and that are not to be fetched."""
        return self.no_backfill and self.history_until != ""

    @property
    def awaits_export(self) -> bool:
        """Only an export will do. Until then a resync is *mendable*: late commits may end it."""
        return self.resync is not None and self.resync.target == ""

    @property
    def incomplete(self) -> bool:
        """The record index may lack changes, so a commit's word for an old value does not hold."""
        return self.live_only or self.unproven or self.damage != ""

    @property
    def has_backlog(self) -> bool:
        """Pages, a purge or held frames were too much for one step, and go on in the next."""
        return bool(self.parked or self.purging or self.draining)

    @property
    def failed(self) -> bool:
        """A request's attempts are spent. The repo goes on from its state when one succeeds."""
        return (self.tracked or self.candidate) and any(
            retry and retry.spent for retry in (self.lookup_retry, self.job_retry)
        )

    @property
    def shown_state(self) -> State:
        return State.FAILED if self.retry and self.failed else self.state
