"""An export's way from its host, through the spool and a verifier, to `snapshots`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from streams import metrics
from streams.hosts.context import HostsContext
from streams.hosts.export import spool
from streams.hosts.export.paging import Keep, Report, paginate
from streams.hosts.export.publish import send_pages, spec_for
from streams.hosts.export.spool import Spooled, size_of
from streams.hosts.export.verifier_pool import VerifierDied, Verifiers
from streams.hosts.export.verifier_process import VerifyRequest, read_pages
from streams.hosts.jobs.results import give_up, on_outcome
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.queue import Lane
from streams.hosts.model.range_read import RangeRead
from streams.hosts.scheduling.admission import SMALL_EXPORT_BYTES, verifier_count
from streams.hosts.scheduling.scheduler import Scheduler
from streams.logs import LastingConditions
from streams.net.client import Client
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.runtime.api.role import PartitionContext
from streams.runtime.api.step import MAX_BYTES, Step

log = logging.getLogger(__name__)

_STEP_BYTES = 3584 << 10  # of a large export's pages: enough that the step waits for no other work
# Most exports are shorter than this, and a file would cost more than verifying them.
_IN_MEMORY_BYTES = 192 << 10
_LAG_WAIT = 0.25


class _NotSmall(Exception):
    """A small export stands for many pages, because its paths share blocks."""


@cache
def _folder(root: Path, partition: int) -> Path:
    return root / str(partition)


class Downloads:
    def __init__(self, context: HostsContext, scheduler: Scheduler, client: Client) -> None:
        self.root = context.settings.data_dir.absolute() / "spool"
        self.verifiers = Verifiers(verifier_count(context.settings))
        self.under_way: dict[Attempt, Spooled] = {}
        self.of_reads: dict[RangeRead, Spooled] = {}
        self._context = context
        self._scheduler = scheduler
        self._client = client
        self._folders: set[Path] = set()  # known to exist
        self._turn = asyncio.Lock()
        self._conditions = LastingConditions(log)
        self._active = False

    async def run(self, partition_context: PartitionContext, attempt: Attempt) -> None:
        files = self.under_way[attempt] = self.files_for(attempt)
        finished = False
        try:
            async with self.spooling(partition_context, attempt):
                await self._export(partition_context, attempt, files)
            finished = True  # what is on a full disk has to go, or nothing else could be written
        finally:
            del self.under_way[attempt]
            files.remove(keep_whole=not (finished or attempt.withdrawn))

    def files_for(self, attempt: Attempt) -> Spooled:
        return Spooled(_folder(self.root, attempt.partition), attempt)

    @asynccontextmanager
    async def spooling(
        self, partition_context: PartitionContext, attempt: Attempt
    ) -> AsyncIterator[None]:
        """Around work with the spool and the verifiers, whose failures end here."""
        self._active = True
        try:
            yield
        except VerifierDied as error:
            await partition_context.submit(
                partial(give_up, context=self._context, attempt=attempt, detail=str(error))
            )
        except OSError as error:
            self._disk_trouble(str(error))
            if attempt.work.lane is not Lane.EXPORTS:  # or it would be sent again at once
                detail = f"the spool cannot be written: {error}"
                await partition_context.submit(
                    partial(give_up, context=self._context, attempt=attempt, detail=detail)
                )

    def remove_unused(self, partition_context: PartitionContext) -> None:
        in_use = {files.name for files in (*self.under_way.values(), *self.of_reads.values())}
        spool.remove_unused(
            self.root / str(partition_context.partition), partition_context.table, in_use
        )

    def was_active(self) -> bool:
        """Whether any export has been under way since this was last asked."""
        was_active, self._active = self._active, bool(self.under_way or self.of_reads)
        return was_active

    def measure(self) -> None:
        """Count unfinished downloads against the spool's cap."""
        admission = self._scheduler.admission
        for attempt, files in self.under_way.items():
            if attempt in admission.connections:
                admission.resize(attempt, size_of(files.car) or 0)

    async def _export(
        self, partition_context: PartitionContext, attempt: Attempt, files: Spooled
    ) -> None:
        kept = files.reuse()
        outcome = (
            await self._download(attempt, files) if kept is None else Reply("", 200, size=kept)
        )
        ended = time.time()
        self._scheduler.answered(attempt, outcome)

        def record(step: Step) -> bool:
            return kept is not None or on_outcome(step, self._context, attempt, outcome, ended)

        if isinstance(outcome, Failure) or outcome.status != 200:
            await partition_context.submit(record)
        elif small := await self._verify_if_small(attempt, files, outcome):
            outcome = replace(outcome, body=b"")  # hundreds may await a checkpoint
            await partition_context.submit(
                lambda step: record(step) and send_pages(step, self._context, attempt, *small)
            )
        elif await partition_context.submit(record):
            self._scheduler.observed(attempt)
            await self.verify_in_pool(partition_context, attempt, files, outcome.size)

    async def _download(self, attempt: Attempt, files: Spooled) -> Outcome:
        if files.folder not in self._folders:
            files.folder.mkdir(parents=True, exist_ok=True)
            self._folders.add(files.folder)
        limit = self._context.settings.max_export_bytes
        outcome = await self._client.download(
            attempt.url,
            files.car,
            stall=attempt.timeout,
            limit=limit,
            via=attempt.via,
            memory=_IN_MEMORY_BYTES,
        )
        if isinstance(outcome, Reply) and outcome.status == 200:
            if outcome.size > SMALL_EXPORT_BYTES:
                files.keep()
            self._conditions.ended("spool", "The spool can be written again")
            metrics.EXPORT_BYTES.add(amount=outcome.size)
        elif isinstance(outcome, Failure) and outcome.kind is Trouble.DISK:
            self._disk_trouble(outcome.detail)
        return outcome

    async def _verify_if_small(
        self, attempt: Attempt, files: Spooled, export: Reply
    ) -> tuple[list[bytes], Report] | None:
        """Verify an export if it is small. If it is not, it is left in its file."""
        if export.size > SMALL_EXPORT_BYTES:
            return None
        in_memory = export.size < _IN_MEMORY_BYTES

        def verify(keep: Keep) -> Report:
            car = export.body if in_memory else files.car.read_bytes()
            return paginate(spec_for(attempt, time.time()), car, keep)

        small = await self.verify_inline(attempt, verify)
        if small is None and in_memory:
            files.car.write_bytes(export.body)
        else:
            files.in_memory = in_memory
        return small

    async def verify_inline(
        self, attempt: Attempt, verify: Callable[[Keep], Report]
    ) -> tuple[list[bytes], Report] | None:
        """Verify on the event loop. None means that the pages are too many for one step."""
        pages: list[bytes] = []

        def keep(page: bytes) -> None:
            pages.append(page)
            if sum(map(len, pages)) > MAX_BYTES:
                raise _NotSmall

        async with nullcontext() if attempt.work.urgent else self._turn:
            await asyncio.sleep(0)  # one export for each turn of the loop, so that sockets are read
            try:
                report = verify(keep)
            except _NotSmall:
                return None
        self._scheduler.admission.verified(attempt, sum(map(len, pages)))
        self._scheduler.wake()
        return pages, report

    async def verify_in_pool(
        self, partition_context: PartitionContext, attempt: Attempt, files: Spooled, size: int
    ) -> None:
        job = attempt.work
        request = VerifyRequest(
            order=spec_for(attempt, time.time()), car=files.car, pages=files.pages
        )
        response = await self.verifiers.verify(request, size, (job.priority, job.queued_at))
        report = response.report
        if report is None:
            raise OSError(response.disk_error)
        send = partial(send_pages, context=self._context, attempt=attempt)
        if report.fault:
            await partition_context.submit(partial(send, pages=(), report=report))
            return
        with files.pages.open("rb") as file:
            wanted = True
            while wanted:
                while self._scheduler.admission.repos_lags:  # noqa: ASYNC110 (another role's lag has no event)
                    await asyncio.sleep(_LAG_WAIT)
                batch = list(read_pages(file, _STEP_BYTES))
                last = not file.peek(1)
                sent = await partition_context.submit(
                    partial(send, pages=batch, report=report if last else None)
                )
                wanted = sent and not last

    def _disk_trouble(self, detail: str) -> None:
        self._scheduler.admission.disk_full(time.time(), detail)
        self._folders.clear()
        sentence = f"Downloads are paused until the spool can be written: {detail}"
        self._conditions.holds("spool", sentence, time.time())
