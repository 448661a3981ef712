"""One throttle for all handles that one operator answers for: a domain, or `--handle-resolver`.

Each partition uses its share of the rate, and tells the others of a pause.
"""

import math
from urllib.parse import urlsplit

from streams import metrics
from streams.identity.tables import PlcThrottleUpdate
from streams.net.guard import is_loopback
from streams.net.outcomes import Reply
from streams.net.rate_limits import pause_end
from streams.net.throttle import Throttle, Verdict
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

DEFAULT_RATE = 20  # checks a second
RESOLVER = ""  # the name of `--handle-resolver` among operators
# Before an operator's name in a `PlcThrottleUpdate`, whose `host` is otherwise an origin.
UPDATE_PREFIX = "handles:"

# Under a country's domain these are registries, as in co.uk, and not one operator.
_REGISTRIES = frozenset({"ac", "co", "com", "edu", "go", "gov", "me", "ne", "net", "or", "org"})
_MAX_TROUBLED = 1000


class OperatorThrottle(Row):
    """Kept only from an operator's first 429 or failure to its next answer."""

    paused_until: float = 0
    since: float = 0
    troubled_at: float = 0
    failures: int = 0  # in a row, of the resolver
    error: str = ""


_THROTTLES = Rows("resolver", OperatorThrottle)


def operator_of(settings: Settings, handle: str) -> str:
    """The domain that `handle` is registered under, unless the resolver answers for all."""
    if settings.handle_resolver:
        return RESOLVER
    labels = handle.split(".")
    registry = len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _REGISTRIES
    return ".".join(labels[-3 if registry else -2 :])


def rate(settings: Settings, operator: str) -> float:
    """Checks a second, for the whole cluster."""
    host = f"https://{operator}" if operator else settings.handle_resolver
    if host is None:
        return math.inf
    own = is_loopback(urlsplit(host).hostname or "")
    return settings.host_rate.get(host, math.inf if own else DEFAULT_RATE)


def paused_until(table: Table, operator: str) -> float:
    throttle = _THROTTLES.get(table, operator)
    return throttle.paused_until if throttle else 0


def troubled(table: Table) -> list[tuple[str, OperatorThrottle]]:
    return _THROTTLES.page(table, limit=_MAX_TROUBLED)


def on_429(step: Step, settings: Settings, operator: str, reply: Reply) -> float:
    """Pause the operator everywhere. Returns for how long it has given nothing else."""
    until = pause_end(reply, settings, step.now)
    step.count(metrics.RATE_LIMITS, step.role)
    if until > paused_until(step, operator):
        update = PlcThrottleUpdate(
            host=UPDATE_PREFIX + operator,
            partition=step.partition,
            at=step.now,
            verdict=Verdict.PAUSED,
            throttle=Throttle(paused_until=until),
        )
        step.broadcast("identity-commands", update.encode())
    return step.now - _pause(step, operator, until).since


def on_update(step: Step, update: PlcThrottleUpdate) -> None:
    if update.partition != step.partition and update.throttle.paused_until > step.now:
        _pause(step, update.host.removeprefix(UPDATE_PREFIX), update.throttle.paused_until)


def on_resolver_outage(step: Step, error: str) -> None:
    throttle = _THROTTLES.get(step, RESOLVER) or OperatorThrottle()
    throttle.since, throttle.troubled_at = throttle.since or step.now, step.now
    throttle.failures, throttle.error = throttle.failures + 1, error
    _THROTTLES.put(step, RESOLVER, throttle)


def on_answer(step: Step, operator: str, started: float) -> None:
    throttle = _THROTTLES.get(step, operator)
    if throttle and throttle.paused_until <= started:
        _THROTTLES.delete(step, operator)


def forget_old(step: Step, settings: Settings) -> None:
    """Drop the rows of operators that are no longer asked."""
    for operator, throttle in troubled(step):
        if max(throttle.paused_until, throttle.troubled_at) + settings.handle_rest < step.now:
            _THROTTLES.delete(step, operator)


def _pause(step: Step, operator: str, until: float) -> OperatorThrottle:
    throttle = _THROTTLES.get(step, operator) or OperatorThrottle()
    throttle.paused_until = max(throttle.paused_until, until)
    throttle.since = throttle.since or step.now
    _THROTTLES.put(step, operator, throttle)
    return throttle
