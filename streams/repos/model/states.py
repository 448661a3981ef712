"""Every transition in a repo's life.

    discovered -> (signal check) -> pending -> syncing -> active <-> desynchronized

`no-signal`, `excluded` and `untracked` lie beside that line: the row and the record index are
kept, and nothing is emitted. `failed` is shown in place of any state while a request's attempts
are spent; the repo goes on from where it was when one succeeds. Hosting status (deactivated,
deleted...) is a separate field: an account that is not served rests in `active`, since there is
nothing to fetch.

An event that a state does not list leaves it as it is.
"""

from enum import Enum, auto

from streams.views.repos import State


class Event(Enum):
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
    Event.CANDIDATE: State.DISCOVERED,
    Event.NO_SIGNAL: State.NO_SIGNAL,
    Event.EXCLUDED: State.EXCLUDED,
    Event.DROPPED: State.UNTRACKED,
}
_ENTER = _LEAVE | {Event.WANTED: State.PENDING}

TRANSITIONS: dict[State, dict[Event, State]] = {
    State.UNTRACKED: _ENTER,
    State.DISCOVERED: _ENTER,
    State.NO_SIGNAL: _ENTER,
    State.EXCLUDED: _ENTER,
    State.PENDING: {
        **_LEAVE,
        Event.EXPORT_ASKED: State.SYNCING,
        Event.UNSERVED: State.ACTIVE,
    },
    State.SYNCING: {
        **_LEAVE,
        Event.SYNCED: State.ACTIVE,
        Event.POSTPONED: State.PENDING,
        Event.BROKE: State.DESYNCHRONIZED,
    },
    State.ACTIVE: {
        **_LEAVE,
        Event.BROKE: State.DESYNCHRONIZED,
    },
    State.DESYNCHRONIZED: {
        **_LEAVE,
        Event.EXPORT_ASKED: State.SYNCING,
        Event.MENDED: State.ACTIVE,
        Event.UNSERVED: State.ACTIVE,
    },
}

TRACKED = frozenset({State.PENDING, State.SYNCING, State.ACTIVE, State.DESYNCHRONIZED})


def after(state: State, event: Event) -> State:
    return TRANSITIONS[state].get(event, state)
