"""Has the running `hosts` workers fetch repos, so that every host's throttle holds.

The jobs have an id that no repo's row has, so `repos` ignores the answers, and we read them.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from streams.messages import Cancel, Cause, Head, Job, JobFailed, JobKind, Page, Priority, decode
from streams.runtime.cluster.control import Control
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.scope import Filter

AT_ONCE = 200
_POLL = 0.1
_ANSWERS = ("snapshots", "heads", "retries")

Answer = Page | Head | JobFailed


@dataclass(slots=True)
class _Out:
    job: Job
    heard_at: float
    page: int = 0


class HostJobs:
    """`patience` is the seconds that a job may go without any answer."""

    def __init__(
        self,
        logs: PartitionLogs,
        control: Control,
        wanted: Filter,
        priority: Priority,
        patience: float,
    ) -> None:
        self._logs = logs
        self._control = control
        self._wanted = wanted
        self._priority = priority
        self._patience = patience

    async def answers(
        self,
        repos: Iterator[tuple[str, str, str]],
        partition: int,
        between: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Answer]:
        """Fetch each (DID, PDS, key) of one partition. Pages come in order, and may start over."""
        job_id = (1 << 40) + secrets.randbits(40)
        reached = await self._ends(partition)
        out: dict[str, _Out] = {}
        while True:
            if len(out) <= AT_ONCE // 2:
                jobs = [self._job(job_id, *repo) for repo in islice(repos, AT_ONCE - len(out))]
                out |= {job.did: _Out(job, time.monotonic()) for job in jobs}
                await self._send(jobs)
            if not out:
                return
            await asyncio.sleep(_POLL)
            ends = await self._ends(partition)
            if between:
                await between()
            for source, end in ends.items():
                async for batch in self._logs.read(source, reached[source], end):
                    for record in batch:
                        if (record.key or b"").decode(errors="replace") in out:
                            answer = _decode(source[0], record.value or b"")
                            if answer and answer.job == job_id and _takes(out, answer):
                                yield answer
            reached = ends
            late = [e.job for e in out.values() if time.monotonic() - e.heard_at > self._patience]
            await self._send([Cancel(host=j.host, did=j.did, kind=j.kind, id=j.id) for j in late])
            for job in late:
                del out[job.did]
                detail = f"no answer came in {self._patience:g} s"
                yield JobFailed(did=job.did, job=job_id, cause=Cause.OTHER, detail=detail)

    def _job(self, job_id: int, did: str, pds: str, key: str) -> Job:
        return Job(
            host=pds,
            did=did,
            kind=JobKind.EXPORT,
            id=job_id,
            priority=self._priority,
            key=key,
            filter=self._wanted,
        )

    async def _send(self, orders: list[Job] | list[Cancel]) -> None:
        if orders:
            await self._control.produce("jobs", [(o.host.encode(), o.encode(), ()) for o in orders])

    async def _ends(self, partition: int) -> dict[Source, int]:
        extents = await self._logs.extents(_ANSWERS)
        return {source: each.stable for source, each in extents.items() if source[1] == partition}


def _decode(topic: str, value: bytes) -> Answer | None:
    with suppress(ValueError):
        if topic == "snapshots":
            return Page.decode(value)
        return decode(value, Head) if topic == "heads" else decode(value, JobFailed)
    return None


def _takes(out: dict[str, _Out], answer: Answer) -> bool:
    """Whether an answer is the next of its job, which it may end."""
    waiting = out.get(answer.did)
    if waiting is None:
        return False
    if isinstance(answer, Page):
        if answer.number not in (0, waiting.page):
            return False
        waiting.page, waiting.heard_at = answer.number + 1, time.monotonic()
    if not isinstance(answer, Page) or answer.final:
        del out[answer.did]
    return True
