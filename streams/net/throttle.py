"""When a host may be asked: timeouts, bans and probes. No I/O, no clock.

    healthy --third timeout in a row, no connection, or a gateway error--> banned
    banned  --`banned_until` passes--> one probe --answered--> healthy
                                                 --fails-----> banned, for twice as long

The pause and the budgets of `rate_limits` run beside that, and only delay requests.
"""

import math
from enum import StrEnum, auto

from pydantic import ConfigDict

from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.rate_limits import Budget, budget_after, pause_end
from streams.runtime.api.rows import Row
from streams.settings import HostSettings

_BANNING_STATUSES = frozenset({502, 503, 504, *range(521, 527), 530})  # from 521, Cloudflare's
_BANNING_TROUBLES = frozenset({Trouble.TIMEOUT, Trouble.CONNECT, Trouble.TLS})
# A ban may pass `ban_max_delay` by lasting this share of the time that the host has been dead.
_DEAD_SHARE = 0.25
# Timeouts further apart than this are not "in a row".
_TIMEOUTS_LAPSE = 3600


class Throttle(Row):
    """One host's throttle. The default is a healthy host."""

    model_config = ConfigDict(allow_inf_nan=False)  # JSON could not store them

    timeouts: int = 0
    timed_out_at: float = 0
    bans: int = 0
    banned_since: float = 0
    banned_until: float = 0  # stays set until a probe is answered
    cause: str = ""
    paused_until: float = 0
    calls: Budget | None = None
    exports: Budget | None = None


class Verdict(StrEnum):
    ANSWERED = auto()  # the outcome is the request's own, good or bad
    RECOVERED = auto()  # the same, and it ended a ban
    AGAIN = auto()  # the host's fault, but no new ban
    BANNED = auto()
    PAUSED = auto()


def host_fault(outcome: Outcome) -> str:
    """The label of a failure that counts against the host, or nothing."""
    if isinstance(outcome, Failure):
        return outcome.kind.value if outcome.kind in _BANNING_TROUBLES else ""
    return f"http-{outcome.status}" if outcome.status in _BANNING_STATUSES else ""


def observe(
    throttle: Throttle,
    outcome: Outcome,
    settings: HostSettings,
    *,
    started: float,
    now: float,
    export: bool = False,
) -> Verdict:
    """Change `throttle` by the outcome of a request that began at `started`."""
    # A request that was already under way when a ban began says nothing new.
    predates_ban = started < throttle.banned_until
    if cause := host_fault(outcome):
        return Verdict.AGAIN if predates_ban else _charge(throttle, cause, settings, started, now)
    if isinstance(outcome, Reply):
        if export:
            throttle.exports = budget_after(throttle.exports, outcome, settings, now)
        else:
            throttle.calls = budget_after(throttle.calls, outcome, settings, now)
        if outcome.status == 429:
            throttle.paused_until = max(throttle.paused_until, pause_end(outcome, settings, now))
            return Verdict.PAUSED
    if predates_ban:
        return Verdict.ANSWERED
    was_banned = bool(throttle.banned_until)
    lift(throttle)
    return Verdict.RECOVERED if was_banned else Verdict.ANSWERED


def ban(throttle: Throttle, cause: str, settings: HostSettings, now: float) -> None:
    """Begin a ban, or renew one for longer."""
    if not throttle.bans:
        throttle.banned_since = now
    earned = min((now - throttle.banned_since) * _DEAD_SHARE, settings.dead_ban_max_delay)
    longest = max(settings.ban_max_delay, earned)
    throttle.banned_until = now + doubled(settings.ban_delay, throttle.bans, longest)
    throttle.bans += 1
    throttle.cause = cause


def lift(throttle: Throttle) -> None:
    """End any ban and clear the counts. A pause that the host asked for stays."""
    if not (throttle.timeouts or throttle.bans or throttle.banned_until or throttle.cause):
        return
    throttle.timeouts = throttle.bans = 0
    throttle.timed_out_at = throttle.banned_since = throttle.banned_until = 0
    throttle.cause = ""


def timeout(throttle: Throttle, settings: HostSettings, timeouts: int = 0) -> float:
    """Seconds to allow a small request that has had `timeouts` itself. A probe gets the longest."""
    last = settings.timeouts_to_ban - 1
    doublings = last if throttle.banned_until else min(max(throttle.timeouts, timeouts), last)
    return doubled(settings.request_timeout, doublings, math.inf)


def start_at(
    throttle: Throttle, budget: Budget | None, now: float, *, in_flight: int, last_start: float = 0
) -> float:
    """The earliest time for the next request; ask again whenever an outcome has been observed.

    `in_flight` counts the requests that the budget does not yet reflect.
    """
    affordable = budget.start_at(now, in_flight, last_start) if budget else 0
    return max(throttle.banned_until, throttle.paused_until, affordable)


def forget_at(throttle: Throttle) -> float | None:
    """From when the row says nothing, so that it may be deleted. Never while it is banned."""
    if throttle.banned_until:
        return None
    resets = [budget.reset for budget in (throttle.calls, throttle.exports) if budget]
    lapses = throttle.timed_out_at + _TIMEOUTS_LAPSE if throttle.timeouts else 0
    return max(throttle.paused_until, lapses, *resets)


def doubled(first: float, times: int, most: float) -> float:
    """A delay that has been doubled `times` times, up to `most`."""
    return min(math.ldexp(first, min(times, 64)), most)


def _charge(
    throttle: Throttle, cause: str, settings: HostSettings, started: float, now: float
) -> Verdict:
    if cause == Trouble.TIMEOUT and not throttle.banned_until:
        # Requests that time out together count once, or a slow host would never get its 12 s.
        if started < throttle.timed_out_at:
            return Verdict.AGAIN
        throttle.timeouts += 1
        throttle.timed_out_at = now
        if throttle.timeouts < settings.timeouts_to_ban:
            return Verdict.AGAIN
    ban(throttle, cause, settings, now)
    return Verdict.BANNED
