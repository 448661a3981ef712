"""The I/O of reads by ranges: each request, and where the blocks wait until the last is there.

A small read stays in memory and on the event loop. A large one, or any when memory is short, has
its blocks in the spool, walks them in a thread, and is verified like a large export.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from streams import metrics
from streams.hosts.context import HostsContext
from streams.hosts.export.block_file import open_blocks
from streams.hosts.export.downloads import Downloads
from streams.hosts.export.paging import paginate_ranges
from streams.hosts.export.publish import send_pages, spec_for
from streams.hosts.jobs.results import on_outcome
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.range_read import RangeRead
from streams.hosts.scheduling.admission import SMALL_EXPORT_BYTES
from streams.hosts.scheduling.scheduler import Scheduler
from streams.net.client import Client
from streams.net.outcomes import Failure, Outcome, Reply
from streams.runtime.api.role import PartitionContext
from streams.runtime.api.step import Step

MEMORY_BYTES = 32 << 20  # for the blocks of all reads together


class RangeReads:
    def __init__(
        self, context: HostsContext, scheduler: Scheduler, client: Client, downloads: Downloads
    ) -> None:
        self.bytes_in_memory = 0
        self._context = context
        self._scheduler = scheduler
        self._client = client
        self._downloads = downloads
        self._in_memory: dict[RangeRead, int] = {}
        self._files = downloads.of_reads

    async def run(
        self, partition_context: PartitionContext, attempt: Attempt, read: RangeRead
    ) -> None:
        """Make a read's next requests. After its last, send its pages."""
        read.on_close = partial(self._forget, read)
        try:
            async with self._downloads.spooling(partition_context, attempt):
                outcome, ended = await self._ask(attempt, read)
                self._scheduler.answered(attempt, outcome)
                record = partial(
                    on_outcome, context=self._context, attempt=attempt, outcome=outcome, ended=ended
                )
                await self._commit(partition_context, attempt, read, record)
                return
        except BaseException:
            read.query = None
            raise
        read.query = None  # the spool failed it, so it begins again

    async def _ask(self, attempt: Attempt, read: RangeRead) -> tuple[Outcome, float]:
        """Returns the last outcome, and its time."""
        while True:
            outcome = await self._client.get(attempt.url, timeout=attempt.timeout, via=attempt.via)
            ended = time.time()
            if not attempt.is_for_read(outcome):
                return outcome, ended
            await self._advance(attempt, read, outcome, ended)
            if isinstance(outcome, Failure):
                return outcome, ended
            metrics.RANGE_BYTES.add(amount=len(outcome.body))
            if outcome.refused or not self._scheduler.go_on(attempt, outcome, ended):
                return outcome, ended

    async def _advance(
        self, attempt: Attempt, read: RangeRead, outcome: Outcome, at: float
    ) -> None:
        arrived = len(outcome.body) if isinstance(outcome, Reply) else 0
        large = read.size + arrived > SMALL_EXPORT_BYTES
        crowded = self.bytes_in_memory > MEMORY_BYTES and not attempt.work.urgent
        if large or crowded or read in self._files:
            await self._take_in_spool(attempt, read, outcome, at)
        else:
            read.take(outcome, at)
            self.bytes_in_memory += read.size - self._in_memory.get(read, 0)
            self._in_memory[read] = read.size

    async def _commit(
        self,
        partition_context: PartitionContext,
        attempt: Attempt,
        read: RangeRead,
        record: Callable[[Step], bool],
    ) -> None:
        if read.commit is None or read.prefers_export or not attempt.work.wants_records:
            await partition_context.submit(record)
            return
        order = spec_for(attempt, time.time())
        if read not in self._files:
            paginate = partial(paginate_ranges, order, read.lookup)
            if small := await self._downloads.verify_inline(attempt, paginate):
                await partition_context.submit(
                    lambda step: record(step) and send_pages(step, self._context, attempt, *small)
                )
                return
            await self._take_in_spool(attempt, read, None, 0)
        self._scheduler.admission.fetched(attempt, read.size)
        if await partition_context.submit(record):
            self._scheduler.observed(attempt)
            files = self._files[read]
            await self._downloads.verify_in_pool(partition_context, attempt, files, read.size)

    async def _take_in_spool(
        self, attempt: Attempt, read: RangeRead, outcome: Outcome | None, at: float
    ) -> None:
        if read not in self._files:
            self._files[read] = self._downloads.files_for(attempt)
            self.bytes_in_memory -= self._in_memory.pop(read, 0)
        loop = asyncio.get_running_loop()
        thread = loop.run_in_executor(None, _take, read, outcome, at, self._files[read].car)
        try:
            await asyncio.shield(thread)
        except asyncio.CancelledError:
            await asyncio.wait([thread])  # or it would make the file again once that is removed
            raise

    def _forget(self, read: RangeRead) -> None:
        self.bytes_in_memory -= self._in_memory.pop(read, 0)
        if files := self._files.pop(read, None):
            files.remove(keep_whole=False)


def _take(read: RangeRead, outcome: Outcome | None, at: float, path: Path) -> None:
    """Give a read an outcome, if there is one, and leave all of its blocks in the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if outcome is not None:
        with open_blocks(path, {}) as read.spooled:
            read.take(outcome, at)
    with open_blocks(path, read.blocks):
        read.blocks = {}
