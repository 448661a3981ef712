"""When a host may be asked: timeouts, bans, probes, pauses and rate limits. No I/O, no clock.

    healthy --third timeout in a row, no connection, or a gateway error--> banned
    banned  --`banned_until` passes--> one probe --answered--> healthy
                                                 --fails-----> banned, for twice as long

A pause (429) and the budgets (RateLimit headers) run beside that, and only delay requests.
"""

import math
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum, auto

from pydantic import BaseModel

from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.runtime.api.rows import Row
from streams.settings import HostSettings

_BANNING_STATUSES = frozenset({502, 503, 504, 522, 530})
_BANNING_TROUBLES = frozenset({Trouble.TIMEOUT, Trouble.CONNECT, Trouble.TLS})
# Once less than this share of a budget is left, the rest is spread over its window.
_SLOW_BELOW = 0.2
# A ban may pass `ban_max_delay` by lasting this share of the time that the host has been dead.
_DEAD_SHARE = 0.25
# Timeouts further apart than this are not "in a row".
_TIMEOUTS_LAPSE = 3600
# RateLimit-Reset is Unix time here, but a delay in the IETF's draft. No delay is this long.
_UNIX_TIMES = 1e9


class Budget(BaseModel):
    """What a host's RateLimit headers last said."""

    limit: int
    remaining: int
    reset: float


class Throttle(Row):
    """One host's throttle. The default is a healthy host."""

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
        _note_budget(throttle, outcome, settings, now, export)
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
    throttle.timeouts = throttle.bans = 0
    throttle.timed_out_at = throttle.banned_since = throttle.banned_until = 0
    throttle.cause = ""


def timeout(throttle: Throttle, settings: HostSettings) -> float:
    """Seconds to allow the next small request. A probe gets the longest."""
    last = settings.timeouts_to_ban - 1
    doublings = last if throttle.banned_until else min(throttle.timeouts, last)
    return doubled(settings.request_timeout, doublings, math.inf)


def start_at(
    throttle: Throttle,
    now: float,
    *,
    in_flight: int,
    last_start: float = 0,
    rate: float | None = None,
    export: bool = False,
) -> float:
    """The earliest time for the next request; ask again whenever an outcome has been observed.

    `in_flight` counts the requests that the budget does not yet reflect.
    """
    earliest = max(throttle.banned_until, throttle.paused_until)
    if rate:
        earliest = max(earliest, last_start + 1 / rate)
    budget = throttle.exports if export else throttle.calls
    if budget is None:
        return earliest
    if budget.reset <= now:
        # The new window is whole, but its end is not known until one of its requests returns.
        return earliest if in_flight < budget.limit else max(earliest, now + 1)
    left = budget.remaining - in_flight
    if left <= 0:
        return max(earliest, budget.reset)
    if left < budget.limit * _SLOW_BELOW:
        return max(earliest, last_start + (budget.reset - now) / (left + 1))
    return earliest


def forget_at(throttle: Throttle) -> float | None:
    """From when the row says nothing, so that it may be deleted. Never while it is banned."""
    if throttle.banned_until:
        return None
    resets = [budget.reset for budget in (throttle.calls, throttle.exports) if budget]
    lapses = throttle.timed_out_at + _TIMEOUTS_LAPSE if throttle.timeouts else 0
    return max(throttle.paused_until, lapses, *resets)


def pause_end(reply: Reply, settings: HostSettings, now: float) -> float:
    """Until when a 429 asks to be left alone."""
    named = _retry_after(reply, now) or _reset(reply, now) or now + settings.rate_limit_pause
    # A time that has passed, by a wrong clock perhaps, must not make a tight loop.
    soonest = now + min(1, settings.rate_limit_pause)
    return min(max(named, soonest), now + settings.rate_limit_max_pause)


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


def _note_budget(
    throttle: Throttle, reply: Reply, settings: HostSettings, now: float, export: bool
) -> None:
    remaining = _number(reply.headers.get("ratelimit-remaining"))
    reset = _reset(reply, now)
    if remaining is None or reset is None:
        return
    limit = _number(reply.headers.get("ratelimit-limit")) or remaining
    budget = Budget(
        limit=max(int(limit), 1),
        remaining=int(remaining),
        reset=min(reset, now + settings.rate_limit_max_pause),
    )
    known = throttle.exports if export else throttle.calls
    # Replies overtake each other, and within one window a budget only falls.
    if known and known.reset > now and budget.reset <= known.reset:
        if budget.reset < known.reset and budget.reset <= now + 1:
            return  # a straggler from the window before
        budget.remaining, budget.reset = min(budget.remaining, known.remaining), known.reset
    if export:
        throttle.exports = budget
    else:
        throttle.calls = budget


def _retry_after(reply: Reply, now: float) -> float | None:
    """The time that a reply's Retry-After names, in seconds or as a date."""
    text = reply.headers.get("retry-after", "")
    if (seconds := _number(text)) is not None:
        return now + seconds
    try:
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _reset(reply: Reply, now: float) -> float | None:
    value = _number(reply.headers.get("ratelimit-reset"))
    if value is None:
        return None
    return (value if value > _UNIX_TIMES else now + value) + 1  # hosts round it down


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return min(value, 1e15) if 0 <= value < math.inf else None
