"""When a host allows its next request: after its 429, within its budget and its concurrency."""

import math
from collections import deque
from dataclasses import dataclass, field

from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import HostState
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.messages import Priority
from streams.net import throttle
from streams.net.rate_limits import Budget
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
    proven: bool = False
    metered: bool = False  # its last reply had RateLimit headers
    one_budget: bool = False  # `getRepo` has none of its own there
    last_start: float = 0


def allowed_at(lane: LiveLane, state: HostState, settings: HostSettings, now: float) -> float:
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
    budget, spenders = _budget_of(lane, state)
    allowed = throttle.start_at(
        state,
        budget,
        now,
        in_flight=sum(len(each.unobserved) for each in spenders),
        last_start=max(each.last_start for each in spenders),
    )
    interval = fixed_interval(host, settings)
    blind = host.metered and (budget is None or budget.reset <= now)
    if (blind or not host.proven) and any(each.unobserved for each in host.lanes.values()):
        interval = max(interval, _UNPROVEN_INTERVAL)
    return max(allowed, host.last_start + interval)


def fixed_interval(host: LiveHost, settings: HostSettings) -> float:
    """The least time between requests that the operator has set for a host, or zero."""
    return 1 / settings.host_rate.get(host.name, math.inf)


def timeout_for(work: Work, state: HostState, settings: HostSettings) -> float:
    if work.kind is WorkKind.EXPORT:
        return settings.stall_timeout
    return throttle.timeout(state, settings, work.timeouts)


def _budget_of(lane: LiveLane, state: HostState) -> tuple[Budget | None, list[LiveLane]]:
    """The budget that a lane's requests count against, and all lanes that spend it."""
    host, calls, exports = lane.host, state.calls, state.exports
    if calls and exports:
        host.one_budget = calls.limit == exports.limit
    if host.one_budget:
        known = filter(None, (calls, exports))
        latest = min(known, key=lambda budget: (-budget.reset, budget.remaining), default=None)
        return latest, list(host.lanes.values())
    return exports if lane.name is Lane.EXPORTS else calls, [lane]
