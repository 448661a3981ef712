"""The line that says, each minute, what the crawl did and why it is paused if it is."""

import logging
import time
from collections import Counter

from streams.hosts.crawl.pages import TOTALS
from streams.hosts.model.queue import BY_KIND, JOB_KINDS, WorkKind
from streams.hosts.queries import listing_states
from streams.hosts.scheduling.scheduler import Scheduler
from streams.logs import log_progress, rates
from streams.runtime.api.role import PartitionContext
from streams.scope import Activity
from streams.views.hosts import ListingState

log = logging.getLogger(__name__)

_LISTINGS_WAIT = {
    ListingState.BACKLOG: "too many pending repos",
    ListingState.PAUSED: "an operator's pause",
    ListingState.BANNED: "a banned host",
    ListingState.RATE_LIMITED: "a rate limit",
    ListingState.REFUSED: "a refusal",
    ListingState.RETRYING: "a page that failed",
}
_EXPORTS_WAIT = {
    "disk-full": "the spool cannot be written",
    "repos-lags": "repos is behind on snapshots",
    "spool-full": "the spool is full",
}


class CrawlProgress:
    def __init__(self, scheduler: Scheduler) -> None:
        self.requests: Counter[WorkKind] = Counter()
        self._scheduler = scheduler
        self._partitions: dict[int, PartitionContext] = {}
        self._listed: dict[int, int] = {}  # each partition's total at the last line
        self._since = time.time()

    def open(self, context: PartitionContext) -> None:
        self._partitions[context.partition] = context
        self._listed[context.partition] = TOTALS.get(context.table, "listed")

    def close(self, partition: int) -> None:
        del self._partitions[partition], self._listed[partition]

    async def run(self, interval: float) -> None:
        await log_progress(log, interval, lambda: self.line(time.time()))

    def line(self, now: float) -> str:
        """What happened since the last line; nothing if there is no crawl and no job."""
        seconds, self._since = max(now - self._since, 0.001), now
        listed = queued = 0
        states: Counter[ListingState] = Counter()
        for partition, context in self._partitions.items():
            total = TOTALS.get(context.table, "listed")
            listed += total - self._listed[partition]
            self._listed[partition] = total
            queued += sum(BY_KIND.get(context.table, kind) for kind in JOB_KINDS)
            states += listing_states(context.table, now)
        counts = {"listed": listed} | {
            f"{kind} requests": self.requests[kind] for kind in JOB_KINDS
        }
        self.requests.clear()
        if not (states or queued or any(counts.values())):
            return ""
        parts = [f"Crawl: {rates(counts, seconds)}", f"jobs queued {queued:,}"]
        parts += [
            f"listings held up by {why}: {states[state]:,}"
            for state, why in _LISTINGS_WAIT.items()
            if states[state]
        ]
        pauses = self._scheduler.admission.pauses(now)
        parts += [f"exports paused: {_EXPORTS_WAIT[why]}" for why, holds in pauses.items() if holds]
        if any(Activity.BACKFILL in each.paused for each in self._scheduler.configs.values()):
            parts.append("exports paused by an operator")
        return "; ".join(parts)
