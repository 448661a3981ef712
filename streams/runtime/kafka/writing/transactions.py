"""Which transactional id a partition's checkpoints go under: its own, or the one for the role.

Most of a transaction's cost is the same however many partitions it covers, so a worker that is
alone in its group commits for all of them at once, under the id `ROLE-all`. Two rules keep that as
safe as an id for each:

1. Whoever takes a partition fences its own id, and then the shared one.
2. A partition joins an epoch of the shared id only by committing under its own after that began.

If 2 succeeds, a successor has yet to do 1, and will fence that epoch before it reads the changelog.
"""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain
from typing import NamedTuple

from streams.runtime.api.step import Output
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.writing.producer import (
    TIMEOUT,
    BatchProducer,
    CommitFailed,
    TransactionalProducer,
    as_commit_failed,
    open_idempotent,
    open_transactional,
)
from streams.settings import KafkaSettings

SHARED_PART = "all"
# Workers that take partitions at the same moment fence each other's use of the shared id.
_ABORT_ATTEMPTS = 6
_ABORT_JITTER = 0.2

Written = Mapping[Source, int]  # the last offset in each partition


class _Share(NamedTuple):
    """One partition's part of a transaction. The outcome is None if its epoch ended first."""

    epoch: TransactionalProducer
    outputs: Sequence[Output]
    outcome: asyncio.Future[Written | None]


class SharedProducer:
    """A worker's hold on the role's shared id. `wanted` says whether to commit under it now."""

    def __init__(self, settings: KafkaSettings, role: str, wanted: Callable[[], bool]) -> None:
        self.wanted = wanted
        self._settings = settings
        self._role = role
        self._epoch: TransactionalProducer | None = None
        self._opened = AsyncExitStack()
        self._opened_at = -math.inf
        self._contested = False  # another worker may have fenced this epoch
        self._turn = asyncio.Lock()
        self._waiting: list[_Share] = []
        self._sending: asyncio.Task[None] | None = None

    def current(self) -> TransactionalProducer | None:
        """The epoch to join, if there is one and it is wanted."""
        self._contested |= not self.wanted()
        return None if self._contested else self._epoch

    async def fence(self) -> None:
        """Return once an epoch has begun after this call. Callers that wait together share one."""
        asked = time.monotonic()
        async with self._turn:
            if self._epoch is None or self._opened_at <= asked:
                await self._reopen()

    async def renew(self, old: TransactionalProducer | None) -> None:
        """See that `old` has ended, markers and all, and that there is an epoch if wanted."""
        async with self._turn:
            if self._epoch in (old, None) or (self.wanted() and not self.current()):
                await self._reopen()

    async def commit(
        self, epoch: TransactionalProducer, outputs: Sequence[Output]
    ) -> Written | None:
        """Commit with whoever else is ready. If `epoch` is over, send nothing and return None."""
        share = _Share(epoch, outputs, asyncio.get_running_loop().create_future())
        self._waiting.append(share)
        if self._sending is None or self._sending.done():
            # Not in the caller's task: one partition's end must not end the others' transaction.
            self._sending = asyncio.create_task(self._send_waiting())
        return await share.outcome

    async def write_aborted(self, targets: Sequence[Source]) -> None:
        for attempts_left in reversed(range(_ABORT_ATTEMPTS)):
            async with self._turn:
                epoch = self._epoch or await self._reopen()
                try:
                    await epoch.write_aborted(targets)
                    return
                except BaseException as error:
                    await self._drop()
                    if not (attempts_left and isinstance(error, CommitFailed)):
                        raise
            await asyncio.sleep(random.uniform(0, _ABORT_JITTER))

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])
        await self._drop()

    async def _send_waiting(self) -> None:
        while self._waiting:
            async with self._turn:
                waiting, self._waiting = self._waiting, []
                epoch, shares = self.current(), []
                for share in waiting:
                    if share.outcome.cancelled():
                        continue
                    if share.epoch is epoch:
                        shares.append(share)
                    else:
                        share.outcome.set_result(None)
                if epoch and shares:
                    await self._send(epoch, shares)

    async def _send(self, epoch: TransactionalProducer, shares: list[_Share]) -> None:
        try:
            await epoch.commit_all(chain.from_iterable(share.outputs for share in shares))
        except Exception as error:
            for share in shares:
                if not share.outcome.cancelled():
                    share.outcome.set_exception(error)
            await self._drop()
        else:
            for share in shares:
                if not share.outcome.cancelled():
                    share.outcome.set_result(epoch.written)

    async def _reopen(self) -> TransactionalProducer:
        await self._drop()
        self._opened_at, self._contested = time.monotonic(), not self.wanted()
        opening = open_transactional(self._settings, self._role, SHARED_PART)
        self._epoch = await self._opened.enter_async_context(opening)
        return self._epoch

    async def _drop(self) -> None:
        self._epoch = None
        await self._opened.aclose()


class PartitionProducer:
    """All that one partition writes, from when it is taken. After `CommitFailed` it is of no use.

    `barrier` is a record that means nothing in its changelog.
    """

    def __init__(
        self,
        own: TransactionalProducer,
        barrier: Output,
        shared: SharedProducer | None,
        idempotent: BatchProducer | None,
    ) -> None:
        self.own = own
        self.written: Written = {}  # by the latest commit, which may have been for others too
        self._barrier = barrier
        self._shared = shared
        self._idempotent = idempotent
        self._epoch: TransactionalProducer | None = None

    async def commit(self, outputs: Iterable[Output], last: Output) -> int:
        """Write everything in one transaction and return the offset of `last`."""
        everything = [*outputs, last]
        while self._shared and (epoch := await self._join(self._shared)):
            if written := await self._shared.commit(epoch, everything):
                self.written = written
                return written[last[:2]]
        await self.own.commit_all(everything)
        self.written = self.own.written
        return self.written[last[:2]]

    async def send(self, outputs: Iterable[Output]) -> Written:
        """Write with no transaction, and so with no fencing."""
        assert self._idempotent
        with as_commit_failed():
            async with asyncio.timeout(TIMEOUT):
                return await self._idempotent.send(outputs)

    async def abort_remains(self, targets: Sequence[Source]) -> None:
        """End what a lost tail has left of a transaction there, under whichever id it was."""
        await self.own.write_aborted(targets)
        if self._shared and targets:
            await self._shared.write_aborted(targets)

    async def _join(self, shared: SharedProducer) -> TransactionalProducer | None:
        """The epoch to commit under, if any.

        Kafka writes a transaction's markers after it has answered, and holds back only the next
        one of the same id. Each change of id here waits for them, so offsets stay predictable.
        """
        while self._epoch is not shared.current() or (shared.wanted() and not self._epoch):
            if self._epoch or not shared.current():
                # A worker that has been replaced stops here, before it fences its successor.
                await self.own.commit_all([self._barrier])
                await shared.renew(self._epoch)
            self._epoch = shared.current()
            if self._epoch:
                await self.own.commit_all([self._barrier])
        return self._epoch


@asynccontextmanager
async def take_partition(
    settings: KafkaSettings,
    role: str,
    barrier: Output,
    shared: SharedProducer | None,
    *,
    idempotent: bool = False,
) -> AsyncIterator[PartitionProducer]:
    """Become the only writer of the partition that `barrier` is for."""
    async with AsyncExitStack() as stack:
        own = await stack.enter_async_context(open_transactional(settings, role, barrier[1]))
        if shared:
            await shared.fence()
        plain = await stack.enter_async_context(open_idempotent(settings)) if idempotent else None
        yield PartitionProducer(own, barrier, shared, plain)
