"""The I/O of `identity`. The directory, did:web hosts and handles each have their own permits."""

import math
from functools import cached_property

from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.identity.did import plc_throttle
from streams.identity.did.documents import NO_DOCUMENT
from streams.identity.did.fetches import Fetch, due_fetches, on_fetched
from streams.identity.dispatch import Dispatcher, Result
from streams.identity.handles import checks, operators
from streams.identity.handles.checks import Check
from streams.identity.tables import REVALIDATION_PRIORITY, FetchLane
from streams.net import throttle as rules
from streams.net.handles import HandleResolution, HandleResolver
from streams.net.outcomes import Reply
from streams.net.proxies import is_proxy_fault

# Each did:web is on a host of its own, and many of those are dead.
_WEB_PERMITS = 64


class WebFetcher(Dispatcher[Fetch]):
    """Fetches did:web documents."""

    lane = FetchLane.WEB

    @property
    def permits(self) -> int:
        return _WEB_PERMITS

    def due(self, now: float, limit: int) -> list[Fetch]:
        return due_fetches(
            self.context.table, self.settings, self.lane, now, limit, self.uncommitted
        )

    def start_at(self, request: Fetch, now: float) -> float:
        permits = self.permits
        if request.priority == REVALIDATION_PRIORITY:  # always leave a permit for a key
            permits = min(self.share(self.settings.handle_concurrency), max(1, permits // 2))
        return now if self.in_flight < permits else math.inf

    async def perform(self, request: Fetch, started: float) -> Result:
        outcome = await self.client.follow(
            request.url,
            timeout=request.timeout,
            limit=MAX_DOCUMENT_BYTES,
            bulk=self.lane is FetchLane.PLC,
        )
        if is_proxy_fault(outcome):
            return await self.wait_for_proxy()
        answered = isinstance(outcome, Reply) and (outcome.ok or outcome.status in NO_DOCUMENT)
        return Result(
            lambda step: on_fetched(step, self.settings, request, outcome, started),
            may_block=self.lane is FetchLane.PLC and not answered,
        )


class PlcFetcher(WebFetcher):
    """Fetches did:plc documents, within this partition's share of the directory's limits."""

    lane = FetchLane.PLC
    _throttle = rules.Throttle()  # as it was when the queue was last read

    @property
    def permits(self) -> int:
        return self.share(self.settings.host_concurrency)

    def blocked_until(self) -> float:
        directory = plc_throttle.directory_of(self.context.table, self.settings)
        self._throttle = directory.throttle
        return plc_throttle.blocked_until(directory, self.settings)

    def start_at(self, request: Fetch, now: float) -> float:
        partitions = self.context.partitions
        allowed = rules.start_at(
            self._throttle,
            self._throttle.calls,
            now,
            # The other partitions draw on the same budget, and are taken to be as busy.
            in_flight=len(self.uncommitted) * partitions + self._reserve(),
            last_start=self.last_start,
        )
        interval = partitions / plc_throttle.rate(self.settings)
        return max(
            allowed, self.last_start + interval if interval else 0, super().start_at(request, now)
        )

    def _reserve(self) -> int:
        """What the other partitions may send before they learn that the budget is spent."""
        budget, theirs = self._throttle.calls, self.settings.host_concurrency - self.permits
        return min(theirs, budget.limit // 4) if budget else 0


class HandleChecker(Dispatcher[Check]):
    """Asks the local PDS for a DID's handle, if there is one, and asks the handle for its DID."""

    @cached_property
    def _resolver(self) -> HandleResolver:
        return HandleResolver(self.client, self.settings)

    @cached_property
    def _next_starts(self) -> dict[str, float]:
        """By operator, of those that were asked a moment ago."""
        return {}

    def due(self, now: float, limit: int) -> list[Check]:
        for operator in [name for name, at in self._next_starts.items() if at < now]:
            del self._next_starts[operator]
        return checks.due_checks(self.context.table, self.settings, now, limit)

    def due_again_at(self, now: float) -> float:
        ends = (throttle.paused_until for _, throttle in operators.troubled(self.context.table))
        return min((end for end in ends if end > now), default=math.inf)

    def line_of(self, request: Check) -> object:
        return None if request.misplaced else request.operator

    def start_at(self, request: Check, now: float) -> float:
        if request.misplaced:
            return now
        if self.in_flight >= self.share(self.settings.handle_concurrency):
            return math.inf
        return self._next_starts.get(request.operator, now)

    def on_start(self, request: Check, now: float) -> None:
        if not request.misplaced:
            interval = self.context.partitions / operators.rate(self.settings, request.operator)
            self._next_starts[request.operator] = now + interval

    async def perform(self, request: Check, started: float) -> Result:
        if request.misplaced:
            return Result(lambda step: checks.on_misplaced(step, request))
        handle = await self._ask_local_pds(request.did) or request.handle
        claim = await self._resolver.resolve(handle) if handle else HandleResolution()
        if claim.proxy_fault:
            return await self.wait_for_proxy()
        return Result(
            lambda step: checks.on_checked(step, self.settings, request, handle, claim, started),
            may_block=claim.slow_down is not None,
        )

    async def _ask_local_pds(self, did: str) -> str:
        if self.settings.local_pds is None:
            return ""
        url = checks.local_url(self.settings.local_pds, did)
        described = await self.client.get(url, timeout=self.settings.request_timeout)
        return checks.local_handle(did, described)
