"""The reads by ranges that are under way, kept from one of their requests to the next."""

from streams.hosts.model import queue
from streams.hosts.model.host_state import HostState
from streams.hosts.model.methods import Way
from streams.hosts.model.queue import Work, WorkKind
from streams.hosts.model.range_read import MAX_CIDS, RangeRead
from streams.hosts.scheduling.rate_limiter import LiveHost
from streams.runtime.api.step import Table
from streams.scope import BackfillMethod
from streams.settings import Settings


class OpenReads:
    def __init__(self, settings: Settings) -> None:
        self.count = 0
        self._max_bytes = settings.max_export_bytes

    def open(
        self, host: LiveHost, state: HostState, work: Work, backfill: BackfillMethod, now: float
    ) -> RangeRead:
        """The read for `work`, begun if need be."""
        if work.subject not in host.reads:
            lacks = state.lacking(now)
            free = work.kind is WorkKind.EXPORT and backfill in (
                BackfillMethod.AUTO,
                BackfillMethod.NONE,
            )
            host.reads[work.subject] = RangeRead(
                host.name,
                work,
                lacks=lacks,
                max_cids=(now < state.lacks_until and state.max_cids) or MAX_CIDS,
                max_bytes=self._max_bytes,
                may_export=free and Way.EXPORT not in (*lacks, *work.tried),
                now=now,
            )
            self.count += 1
        return host.reads[work.subject]

    def review(self, host: LiveHost, table: Table, subject: str) -> None:
        """Close a read that is over, or whose job has gone, moved or turned to another way."""
        if read := host.reads.get(subject):
            work = queue.current(table, host.name, read.work)
            same = work and work.way in (None, Way.RANGES) and work.url == read.work.url
            if read.query is None or not same:
                self.count -= 1
                host.reads.pop(subject).close()

    def close_all(self, host: LiveHost) -> None:
        self.count -= len(host.reads)
        while host.reads:
            host.reads.popitem()[1].close()
