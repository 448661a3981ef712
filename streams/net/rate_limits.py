"""Obeying a host's rate limit: the pause that a 429 asks for, and the budget in its headers.

`throttle.observe` keeps both in the host's row, and `throttle.start_at` holds requests to them.
"""

import math
from datetime import UTC
from email.utils import parsedate_to_datetime

from pydantic import BaseModel

from streams.net.outcomes import Outcome, Reply
from streams.settings import HostSettings

# Once less than this share of a budget is left, the rest is spread over its window.
_SLOW_BELOW = 0.2
# RateLimit-Reset is Unix time here, but a delay in the IETF's draft. No delay is this long.
_UNIX_TIMES = 1e9


class Budget(BaseModel):
    """What a host's RateLimit headers last said."""

    limit: int
    remaining: int
    reset: float

    def start_at(self, now: float, in_flight: int, last_start: float) -> float:
        if self.reset <= now:
            # The new window is whole, but its end is not known until one of its requests returns.
            return 0 if in_flight < self.limit else now + 1
        left = self.remaining - in_flight
        if left <= 0:
            return self.reset
        return (
            last_start + (self.reset - now) / (left + 1) if left < self.limit * _SLOW_BELOW else 0
        )


def is_429(outcome: Outcome) -> bool:
    return isinstance(outcome, Reply) and outcome.status == 429


def pause_end(reply: Reply, settings: HostSettings, now: float) -> float:
    """Until when a 429 asks to be left alone."""
    named = _retry_after(reply, now) or _reset(reply, now) or now + settings.rate_limit_pause
    # A time that has passed, by a wrong clock perhaps, must not make a tight loop.
    soonest = now + min(1, settings.rate_limit_pause)
    return min(max(named, soonest), now + settings.rate_limit_max_pause)


def budget_after(
    known: Budget | None, reply: Reply, settings: HostSettings, now: float
) -> Budget | None:
    remaining = _number(reply.headers.get("ratelimit-remaining"))
    reset = _reset(reply, now)
    if remaining is None or reset is None:
        return known
    limit = _number(reply.headers.get("ratelimit-limit")) or remaining
    budget = Budget(
        limit=max(int(limit), 1),
        remaining=int(remaining),
        reset=min(reset, now + settings.rate_limit_max_pause),
    )
    # Replies overtake each other, and within one window a budget only falls.
    if known and known.reset > now and budget.reset <= known.reset:
        if budget.reset < known.reset and budget.reset <= now + 1:
            return known  # a straggler from the window before
        budget.remaining, budget.reset = min(budget.remaining, known.remaining), known.reset
    return budget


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
