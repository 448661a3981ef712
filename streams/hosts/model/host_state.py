"""What stands between us and a host: its throttle, a ban by hand, and what it has refused."""

from collections.abc import Collection
from typing import NamedTuple

from streams.hosts.context import HostsContext
from streams.messages import Cause
from streams.net.throttle import Throttle, forget_at
from streams.runtime.api.rows import SEP, Counters, KeySet, Row, Rows, encode_row
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer

FOREVER = 9e10  # still fits a timer's key
LACKS_SECONDS = 3600  # how long it is remembered what a host does not serve


class HostState(Throttle):
    by_hand_until: float = 0
    wanted_at: float = 0  # about when a ban last turned work away
    lacks: tuple[str, ...] = ()  # methods that it does not serve
    max_cids: int = 0  # that its URLs have room for, if that is fewer than usual
    lacks_until: float = 0
    dead: bool = False  # its ban is not expected to end

    def lacking(self, now: float) -> tuple[str, ...]:
        return self.lacks if now < self.lacks_until else ()

    @property
    def banned(self) -> bool:
        return bool(self.banned_until or self.by_hand_until)

    @property
    def offline(self) -> bool:
        """Banned, but no trouble: most hosts that the network has ever named are gone."""
        return self.dead and not self.by_hand_until

    @property
    def limited_until(self) -> float:
        """The end of a pause, or of the window of a budget that is spent."""
        spent = [each.reset for each in (self.calls, self.exports) if each and each.remaining <= 0]
        return max([self.paused_until, *spent])

    @property
    def ban_reason(self) -> str:
        if self.offline:
            return f"offline ({self.cause})"
        return "banned by hand" if self.by_hand_until else f"banned after a failure ({self.cause})"


class Refusal(Row):
    detail: str
    until: float


class RejectedGrant(Row):
    """The fingerprint of the grant, if any, that a host has turned down."""

    fingerprint: str = ""


class Blocked(NamedTuple):
    """Why a request cannot be made, and when to ask again."""

    cause: Cause
    detail: str
    retry_at: float


HOST_STATES = Rows("standing", HostState)
REFUSALS = Rows("refusal", Refusal)  # by host and resource
REFUSAL_COUNTS = Counters("refusals-of-host")
REJECTED_GRANTS = Rows("spent-grant", RejectedGrant)
# Kept so that counting the troubled does not read thousands of dead or busy hosts.
BANNED_COUNT = Counters("banned-hosts")
OFFLINE = KeySet("offline-host")  # those of the banned that are
OFFLINE_COUNT = Counters("offline-hosts")
LIMITED = KeySet("limited-host")  # those whose `limited_until` lay ahead when it was saved
REVIEW = Timer("review-host")


def host_state_of(table: Table, host: str) -> HostState:
    return HOST_STATES.get(table, host) or HostState()


def save(step: Step, context: HostsContext, host: str, state: HostState) -> None:
    """Store a host's state and time its next review, or drop it if it no longer says anything."""
    key = HOST_STATES.key(host)
    stored = step.get(key)
    was_banned = stored is not None and HostState.model_validate_json(stored).banned
    BANNED_COUNT.add(step, "", state.banned - was_banned)
    state.dead &= bool(state.banned_until)
    if state.offline != OFFLINE.has(step, host):
        (OFFLINE.add if state.offline else OFFLINE.delete)(step, host)
        OFFLINE_COUNT.add(step, "", 1 if state.offline else -1)
    if (limited := state.limited_until > step.now) != LIMITED.has(step, host):
        (LIMITED.add if limited else LIMITED.delete)(step, host)
    review = state.by_hand_until or state.banned_until
    review = review or max(forget_at(state) or 0, state.lacks_until)
    if not state.banned and review <= step.now:
        if stored is not None:
            step.delete(key)
            REVIEW.clear(step, host)
            context.touch(step, host)
        return
    REVIEW.set(step, host, review)
    if (value := encode_row(state)) != stored:
        step.put(key, value)
        context.touch(step, host)


def probe_now(step: Step, context: HostsContext, host: str) -> None:
    """Cut the wait for an offline host's next probe short."""
    state = host_state_of(step, host)
    if state.offline and state.banned_until > step.now:
        state.banned_until = step.now
        save(step, context, host, state)


def note_lacks(
    step: Step, context: HostsContext, host: str, lacks: Collection[str], max_cids: int = 0
) -> None:
    state = host_state_of(step, host)
    if step.now >= state.lacks_until:
        state.lacks, state.max_cids = (), 0
        state.lacks_until = step.now + LACKS_SECONDS
    state.lacks = tuple(sorted({*state.lacks, *map(str, lacks)}))
    state.max_cids = min(filter(None, (state.max_cids, max_cids)), default=0)
    save(step, context, host, state)


def why_banned(step: Step, context: HostsContext, host: str) -> Blocked | None:
    """The ban that turns work away from `host`, if any. Asking shows that the host is wanted."""
    state = HOST_STATES.get(step, host)
    if state is None or not state.banned:
        return None
    settings = context.settings
    if step.now - state.wanted_at > settings.ban_max_delay:
        state.wanted_at = step.now
        HOST_STATES.put(step, host, state)
    by_hand = min(state.by_hand_until, step.now + settings.dead_ban_max_delay)
    # Leave time for the probe: if it succeeds, `HostBack` ends the wait sooner.
    retry_at = max(state.banned_until, by_hand, step.now) + settings.request_timeout
    return Blocked(Cause.HOST, f"{host} is {state.ban_reason}", retry_at)


def why_blocked(step: Step, context: HostsContext, host: str, resource: str) -> Blocked | None:
    refusal = REFUSALS.get(step, host + SEP + resource)
    if refusal is not None and refusal.until > step.now:
        return Blocked(Cause.REFUSED, refusal.detail, refusal.until)
    return why_banned(step, context, host)
