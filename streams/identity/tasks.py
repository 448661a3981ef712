"""The I/O of `identity`. The directory, did:web hosts and handles each have their own slots."""

import math

from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.identity.did import plc_throttle
from streams.identity.did.documents import NO_DOCUMENT
from streams.identity.did.fetches import Fetch, due_fetches, on_fetched
from streams.identity.dispatch import Dispatcher, Result
from streams.identity.handles import checks
from streams.identity.handles.checks import Check
from streams.identity.tables import UPKEEP, FetchLane
from streams.net import throttle as rules
from streams.net.client import Client
from streams.net.handles import HandleResolution, HandleResolver
from streams.net.outcomes import Reply
from streams.runtime.api.role import PartitionContext
from streams.settings import Settings

# Each did:web is on a host of its own, and many of those are dead.
_WEB_SLOTS = 64


class WebFetcher(Dispatcher[Fetch]):
    """Fetches did:web documents."""

    lane = FetchLane.WEB

    def __init__(self, settings: Settings, client: Client, owner: PartitionContext) -> None:
        super().__init__(owner)
        self.settings = settings
        self.client = client
        self.slots = _WEB_SLOTS
        self._upkeep_slots = plc_throttle.share(
            settings.handle_concurrency, owner.partition, owner.partitions
        )

    def due(self, now: float, limit: int) -> list[Fetch]:
        return due_fetches(self.owner.table, self.settings, self.lane, now, limit)

    def start_at(self, request: Fetch, now: float) -> float:
        slots = self.slots
        if request.priority == UPKEEP:  # always leave room for a key
            slots = min(self._upkeep_slots, max(1, slots // 2))
        return now if self.on_wire < slots else math.inf

    async def perform(self, request: Fetch, started: float) -> Result:
        outcome = await self.client.follow(
            request.url, timeout=request.timeout, limit=MAX_DOCUMENT_BYTES
        )
        answered = isinstance(outcome, Reply) and (outcome.ok or outcome.status in NO_DOCUMENT)
        return Result(
            lambda step: on_fetched(step, self.settings, request, outcome, started),
            alarming=self.lane is FetchLane.PLC and not answered,
        )


class PlcFetcher(WebFetcher):
    """Fetches did:plc documents, within this partition's share of the directory's limits."""

    lane = FetchLane.PLC

    def __init__(self, settings: Settings, client: Client, owner: PartitionContext) -> None:
        super().__init__(settings, client, owner)
        self.slots = plc_throttle.share(
            settings.host_concurrency, owner.partition, owner.partitions
        )
        self._rate = settings.host_rate.get(settings.plc, 0) / owner.partitions
        self._throttle = rules.Throttle()

    def blocked_until(self) -> float:
        standing = plc_throttle.directory_of(self.owner.table, self.settings)
        self._throttle = standing.throttle
        return plc_throttle.blocked_until(standing, self.settings)

    def start_at(self, request: Fetch, now: float) -> float:
        allowed = rules.start_at(
            self._throttle,
            now,
            # The other partitions draw on the same budget, and are taken to be as busy.
            in_flight=len(self.uncommitted) * self.owner.partitions + self._reserve(),
            last_start=self.last_start,
            rate=self._rate,
        )
        return max(allowed, super().start_at(request, now))

    def _reserve(self) -> int:
        """What the other partitions may send before they learn that the budget is spent."""
        budget, theirs = self._throttle.calls, self.settings.host_concurrency - self.slots
        return min(theirs, budget.limit // 4) if budget else 0


class HandleChecker(Dispatcher[Check]):
    """Asks the local PDS for a DID's handle, if there is one, and asks the handle for its DID."""

    def __init__(self, settings: Settings, client: Client, owner: PartitionContext) -> None:
        super().__init__(owner)
        self._settings = settings
        self._client = client
        self._resolver = HandleResolver(client, settings)
        self._slots = plc_throttle.share(
            settings.handle_concurrency, owner.partition, owner.partitions
        )

    def due(self, now: float, limit: int) -> list[Check]:
        return checks.due_checks(self.owner.table, now, limit)

    def blocked_until(self) -> float:
        return checks.paused_until(self.owner.table)

    def start_at(self, request: Check, now: float) -> float:
        return now if self.on_wire < self._slots else math.inf

    async def perform(self, request: Check, started: float) -> Result:
        handle = await self._ask_local_pds(request.did) or request.handle
        claim = await self._resolver.resolve(handle) if handle else HandleResolution()
        return Result(
            lambda step: checks.on_checked(step, self._settings, request, handle, claim, started),
            alarming=claim.slow_down is not None,
        )

    async def _ask_local_pds(self, did: str) -> str:
        if self._settings.local_pds is None:
            return ""
        url = checks.local_url(self._settings.local_pds, did)
        described = await self._client.get(url, timeout=self._settings.request_timeout)
        return checks.local_handle(did, described)
