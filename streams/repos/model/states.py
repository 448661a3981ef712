"""Every transition in a repo's life.

    discovered -> (signal check) -> pending -> syncing -> active <-> desynchronized

`no-signal`, `excluded` and `untracked` lie beside that line: the row and the record index are
kept, and nothing is emitted. `failed` is shown in place of any state while a request's attempts
are spent; the repo goes on from where it was when one succeeds. Hosting status (deactivated,
deleted...) is a separate field: an account that is not served rests in `active`, since there is
nothing to fetch.

An trigger that a state does not list leaves it as it is.
"""

from enum import Enum, auto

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
    UNSERVED = auto()  # the account became inactive


_LEAVE = {
    Trigger.CANDIDATE: State.DISCOVERED,
    Trigger.NO_SIGNAL: State.NO_SIGNAL,
    Trigger.EXCLUDED: State.EXCLUDED,
    Trigger.DROPPED: State.UNTRACKED,
}
_ENTER = _LEAVE | {Trigger.WANTED: State.PENDING}

TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.UNTRACKED: _ENTER,
    State.DISCOVERED: _ENTER,
    State.NO_SIGNAL: _ENTER,
    State.EXCLUDED: _ENTER,
    State.PENDING: {
        **_LEAVE,
        Trigger.EXPORT_ASKED: State.SYNCING,
        Trigger.UNSERVED: State.ACTIVE,
    },
    State.SYNCING: {
        **_LEAVE,
        Trigger.SYNCED: State.ACTIVE,
        Trigger.POSTPONED: State.PENDING,
        Trigger.BROKE: State.DESYNCHRONIZED,
    },
    State.ACTIVE: {
        **_LEAVE,
        Trigger.BROKE: State.DESYNCHRONIZED,
    },
    State.DESYNCHRONIZED: {
        **_LEAVE,
        Trigger.EXPORT_ASKED: State.SYNCING,
        Trigger.MENDED: State.ACTIVE,
        Trigger.UNSERVED: State.ACTIVE,
    },
}

TRACKED = frozenset({State.PENDING, State.SYNCING, State.ACTIVE, State.DESYNCHRONIZED})


def after(state: State, trigger: Trigger) -> State:
    return TRANSITIONS[state].get(trigger, state)
