"""When a host allows its next request: after its 429, within its budget and its concurrency."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import HostState
from streams.hosts.model.methods import Way
from streams.hosts.model.queue import Lane, Work
from streams.hosts.model.range_read import GET_BLOCKS, RangeRead
from streams.messages import Priority
from streams.net import throttle
from streams.net.outcomes import Reply
from streams.net.rate_limits import Budget, budget_after
from streams.settings import HostSettings

# Results that may await a checkpoint, for each of a host's connections.
_UNCOMMITTED = 10
# Until a host has answered, and shown its budget if it has one, it gets a request only this often.
_UNPROVEN_INTERVAL = 1.0

Rank = tuple[Priority, float]


@dataclass(eq=False, slots=True)
class LiveLane:
    host: "LiveHost"
    name: Lane
    ahead: deque[Work] | None = None  # None: to be read again
    taken: dict[str, Attempt] = field(default_factory=dict)
    unobserved: set[Attempt] = field(default_factory=set)  # not yet in the host's stored budget
    last_start: float = 0
    turn: int = 0
    rank: Rank | None = None  # under which it is in a heap
    due: float = 0  # when it is in the waiting heap for


@dataclass(eq=False, slots=True)
class LiveHost:
    name: str
    partition: int
    lanes: dict[Lane, LiveLane] = field(default_factory=dict)
    state: HostState | None = None  # None: to be read again
    in_flight: set[Attempt] = field(default_factory=set)
    uncommitted_faults: set[Attempt] = field(default_factory=set)
    fetched: set[str] = field(default_factory=set)
    reads: dict[str, RangeRead] = field(default_factory=dict)  # by their work's subject
    # Both by whether the request is for an export: those not yet in the stored budget, and when.
    spending: Counter[bool] = field(default_factory=Counter)
    last_spent: dict[bool, float] = field(default_factory=dict)
    proven: bool = False
    metered: bool = False  # its last reply had RateLimit headers
    one_budget: bool = False  # `getRepo` has none of its own there
    last_start: float = 0
    proxy_pause: float = 0  # until when, after our proxy failed a request


def allowed_at(
    lane: LiveLane, state: HostState, settings: HostSettings, now: float, *, export: bool
) -> float:
    """When the host allows the lane a request; infinity if only news of it can change that."""
    host = lane.host
    if (
        host.uncommitted_faults
        or state.by_hand_until
        or (state.banned_until and lane.name is not Lane.PROBE)
        or len(host.in_flight) >= settings.host_concurrency
        or len(lane.unobserved) >= settings.host_concurrency * _UNCOMMITTED
    ):
        return math.inf
    budget, spenders = _budget_of(host, state, export)
    # A live change takes turns with others of its kind, not with bulk work.
    urgent = lane.name is Lane.RANGES
    last_spent = max(host.last_spent.get(each, 0) for each in spenders)
    allowed = throttle.start_at(
        state,
        budget,
        now,
        in_flight=sum(host.spending[each] for each in spenders),
        last_start=lane.last_start if urgent else last_spent,
    )
    blind = host.metered and (budget is None or budget.reset <= now)
    if (blind or not host.proven) and (lane.unobserved if urgent else host.spending.total()):
        last_start = lane.last_start if urgent else host.last_start
        allowed = max(allowed, last_start + _UNPROVEN_INTERVAL)
    return max(allowed, host.proxy_pause, host.last_start + fixed_interval(host, settings))


def has_room(
    host: LiveHost, state: HostState, reply: Reply, settings: HostSettings, now: float
) -> bool:
    """Whether a host is so far from every limit that a request need not wait for a checkpoint."""
    held = host.uncommitted_faults or state.banned or state.paused_until > now
    if held or fixed_interval(host, settings):
        return False
    budget = budget_after(None, reply, settings, now)
    # Others are sent by the stored budget, which lacks the requests that did not wait.
    return budget is None or not budget.start_at(now, 2 * settings.host_concurrency, now)


def fixed_interval(host: LiveHost, settings: HostSettings) -> float:
    """The least time between requests that the operator has set for a host, or zero."""
    return 1 / settings.host_rate.get(host.name, math.inf)


def timeout_for(work: Work, method: str, state: HostState, settings: HostSettings) -> float:
    if method == Way.EXPORT or (method == GET_BLOCKS and not work.urgent):
        return settings.stall_timeout
    return throttle.timeout(state, settings, work.timeouts)


def _budget_of(
    host: LiveHost, state: HostState, export: bool
) -> tuple[Budget | None, tuple[bool, ...]]:
    """The budget that a request counts against, and whether exports, others or both spend it."""
    calls, exports = state.calls, state.exports
    if calls and exports:
        host.one_budget = calls.limit == exports.limit
    if host.one_budget:
        known = filter(None, (calls, exports))
        latest = min(known, key=lambda budget: (-budget.reset, budget.remaining), default=None)
        return latest, (True, False)
    return exports if export else calls, (export,)
