"""Reads the PLC directory's export: by pages until it has caught up, then from the stream.

Whatever ends the stream, pages go on from the cursor, which is all that `OutdatedCursor` and
`ConsumerTooSlow` call for. A directory that has no stream is polled.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from aiohttp import WSMsgType

from streams.identity.did import plc_copy, plc_throttle
from streams.identity.did.operations import ExportedOperation, read_line
from streams.net.client import NETWORK_ERRORS, Client
from streams.net.outcomes import Failure, Outcome, Reply
from streams.net.rate_limits import pause_end
from streams.net.sockets import Socket, dial
from streams.net.throttle import doubled
from streams.runtime.api.role import PartitionContext
from streams.settings import Settings

log = logging.getLogger(__name__)

PAGE = 1000
MAX_LAG = 1000  # messages of `lookups`, of up to 100 operations each
POLL_INTERVAL = 5
_MAX_PAGE_BYTES = 32 << 20
_PUBLIC_PAGE_INTERVAL = 0.6  # the public directory is reported to allow 500 pages in 5 minutes
_STEP_BYTES = 1 << 20
_KEY_BYTES = 40
_GATHER = 0.5  # seconds of the stream that go into one step
# The stream has no heartbeat. After this much silence, a page shows whether it has missed any.
_SILENCE = 30
_PROGRESS_INTERVAL = 60
_UNSUPPORTED = (400, 404, 405, 410, 501)


class _Unread(Exception):
    def __init__(self, cause: str, *, unsupported: bool = True) -> None:
        super().__init__(cause)
        self.unsupported = unsupported


class ExportReader:
    """The task of the first partition. All that it must remember is in `ExportCursor`."""

    def __init__(self, settings: Settings, client: Client, context: PartitionContext) -> None:
        self._settings = settings
        self._client = client
        self._context = context
        self._next_page_at = 0.0
        self._logged_at = 0.0
        self._following = False

    @property
    def _cursor(self) -> plc_copy.ExportCursor:
        return plc_copy.cursor_of(self._context.table, self._settings)

    @property
    def _directory(self) -> plc_throttle.PlcThrottle:
        return plc_throttle.directory_of(self._context.table, self._settings)

    async def run(self) -> None:
        if not self._settings.plc_export or self._context.partition:
            return
        while True:
            if await self._read_pages():
                self._next_page_at = max(self._next_page_at, time.time() + POLL_INTERVAL)
                if await self._follow() == "FutureCursor":
                    await self._start_over_if_renumbered()

    async def _read_pages(self) -> bool:
        """Commit the pages that need no wait and fit in a step. Says if they end the export."""
        operations: list[ExportedOperation] = []
        size = 0
        while True:
            after = operations[-1].seq if operations else self._cursor.seq
            outcome, started = await self._get(after, PAGE)
            try:
                page = _operations_of(outcome, after)
                if not (page or after) and self._directory.answers:
                    raise _Unread("it is empty, though the directory answers look-ups")
            except _Unread as error:
                if operations:
                    await self._commit(operations, 0)
                await self._fail(outcome, str(error), unsupported=error.unsupported)
                return False
            operations += page
            size += sum(len(each.row) + _KEY_BYTES for each in page)
            # A mirror's pages may all be short. A busy directory's last page is seldom empty.
            last = not page or (len(page) < PAGE and page[-1].at > started - _SILENCE)
            if last or size > _STEP_BYTES or self._next_page_at > time.time():
                current_at = min(started, page[-1].at) if page else started
                await self._commit(operations, current_at if last and (page or after) else 0)
                self._log_progress(caught_up=last)
                return last

    async def _get(self, after: int, count: int) -> tuple[Outcome, float]:
        """Wait for a page's turn and fetch it. Returns when the request began, too."""
        settings = self._settings
        while (wait := await self._wait()) > 0:  # noqa: ASYNC110 (lag gives no event)
            await asyncio.sleep(min(wait, 1))
        started = time.time()
        interval = 1 / settings.host_rate.get(settings.plc, math.inf)
        if settings.plc == plc_throttle.PUBLIC_DIRECTORY:
            interval = max(interval, _PUBLIC_PAGE_INTERVAL)
        self._next_page_at = started + interval
        url = f"{settings.plc}/export?count={count}&after={after}"
        outcome = await self._client.follow(
            url, timeout=settings.stall_timeout, limit=_MAX_PAGE_BYTES
        )
        return outcome, started

    async def _wait(self) -> float:
        if await self._is_backed_up():
            return 0.1
        blocked_until = plc_throttle.blocked_until(self._directory, self._settings)
        return max(self._next_page_at, self._cursor.retry_at, blocked_until) - time.time()

    async def _is_backed_up(self) -> bool:
        return await self._context.lag("identity", "lookups") > MAX_LAG

    async def _follow(self) -> str:
        """Read the stream for as long as it flows. Returns the reason that it was closed with."""
        url = f"{self._settings.plc}/export/stream?cursor={self._cursor.seq}"
        timeout = self._settings.stall_timeout
        async with dial(
            self._client, url, timeout=timeout, ping_interval=_SILENCE, limit=_MAX_PAGE_BYTES
        ) as socket:
            if isinstance(socket, Reply | Failure):
                log.debug("The directory's stream is not open: %s", socket.detail)
                if isinstance(socket, Reply) and socket.status == 429:
                    await self._fail(socket, socket.detail)
                return ""
            while not await self._is_backed_up():
                operations, reason = await _gather(socket)
                if operations:
                    await self._commit(operations, min(time.time(), operations[-1].at))
                if reason is not None:
                    return reason
        return ""

    async def _start_over_if_renumbered(self) -> None:
        """One of a directory's servers may merely lag, so a page must confirm it."""
        seq = self._cursor.seq
        outcome, _ = await self._get(max(seq - 1, 0), 1)
        if seq and isinstance(outcome, Reply) and outcome.ok and not outcome.body.strip():
            log.warning("The PLC directory no longer has operation %d: copying it again", seq)
            await self._context.submit(partial(plc_copy.start_over, settings=self._settings))

    async def _commit(self, operations: list[ExportedOperation], current_at: float) -> None:
        await self._context.submit(
            lambda step: plc_copy.on_read(step, self._settings, operations, current_at)
        )

    async def _fail(self, outcome: Outcome, error: str, *, unsupported: bool = False) -> None:
        settings, now = self._settings, time.time()
        if isinstance(outcome, Reply) and outcome.status == 429:
            retry_at = pause_end(outcome, settings, now)
        else:
            delay = min(1, settings.ban_delay)
            retry_at = now + doubled(delay, self._cursor.failures, settings.ban_max_delay)
        await self._context.submit(
            lambda step: plc_copy.on_unread(
                step, settings, error, retry_at, unsupported=unsupported
            )
        )

    def _log_progress(self, *, caught_up: bool) -> None:
        cursor, now = self._cursor, time.time()
        if caught_up and cursor.seq and not self._following:
            log.info("The copy of the PLC directory is current, at operation %d", cursor.seq)
            self._following, self._logged_at = True, now
        elif not caught_up and now > max(cursor.reached, self._logged_at) + _PROGRESS_INTERVAL:
            date = datetime.fromtimestamp(max(cursor.reached, 0), UTC).date()
            log.info("Copying the PLC directory: at operation %d, of %s", cursor.seq, date)
            self._following, self._logged_at = False, now


def _operations_of(outcome: Outcome, after: int) -> list[ExportedOperation]:
    if isinstance(outcome, Failure) or not outcome.ok:
        unsupported = isinstance(outcome, Reply) and outcome.status in _UNSUPPORTED
        raise _Unread(outcome.detail, unsupported=unsupported)
    try:
        page = [read_line(line) for line in outcome.body.split(b"\n", PAGE)[:PAGE] if line.strip()]
    except ValueError:
        raise _Unread("its lines are not operations with a `seq`") from None
    if page and page[-1].seq <= after:
        raise _Unread("it ignores `after`")
    return page


async def _gather(socket: Socket) -> tuple[list[ExportedOperation], str | None]:
    """The stream's next operations and, if it is over, the reason that it gave, if any."""
    operations: list[ExportedOperation] = []
    with suppress(*NETWORK_ERRORS):  # which include a timeout, and a line that cannot be read
        try:
            async with asyncio.timeout(_SILENCE) as deadline:
                while len(operations) < PAGE:
                    message = await socket.receive()
                    if message.type is WSMsgType.PING:
                        await socket.pong(message.data)
                    elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        operations.append(read_line(message.data))
                        if len(operations) == 1:
                            deadline.reschedule(asyncio.get_running_loop().time() + _GATHER)
                    elif message.type is not WSMsgType.PONG:
                        return operations, message.extra or ""
        except TimeoutError:
            pass
        return operations, None if operations else ""
    return operations, ""
