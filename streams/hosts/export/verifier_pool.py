"""What verifies large exports: a thread while that keeps up, and processes when it does not.

Starting a process costs more than verifying several megabytes does. They end when idle.
"""

import asyncio
import sys
import threading
from asyncio.subprocess import PIPE, Process
from bisect import insort
from contextlib import suppress
from dataclasses import dataclass, field

from streams.hosts.export.verifier_process import VerifyRequest, VerifyResponse, serve

IDLE_SECONDS = 10.0
HUGE_BYTES = 64 << 20
# The thread shares the worker's memory and often its core, so it takes only so much: of one
# export, of all that wait for it, and of the pages of one, whose paths may share blocks.
THREAD_BYTES = 4 << 20
_THREAD_BACKLOG_BYTES = 16 << 20
_THREAD_PAGE_BYTES = 8 << 20


class VerifierDied(Exception):
    """The process ended without an answer: killed for its memory, perhaps."""


class _Stopped(Exception):
    """The thread has left an export unfinished."""


@dataclass(order=True)
class _Turn:
    rank: tuple[int, float]
    huge: bool = field(compare=False)
    granted: asyncio.Event = field(compare=False, default_factory=asyncio.Event)


class Verifiers:
    """At most `size` processes, and one more when all are busy with huge exports."""

    def __init__(self, size: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._waiting: list[_Turn] = []
        self._running = {True: 0, False: 0}  # by whether the export is huge
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._ending: set[asyncio.Task[int]] = set()
        self._thread = asyncio.Lock()
        self._thread_backlog = 0

    async def verify(
        self, request: VerifyRequest, size: int, rank: tuple[int, float]
    ) -> VerifyResponse:
        """Verify an export of `size` bytes. Cancelling this stops the work."""
        fits = size <= THREAD_BYTES and self._thread_backlog + size <= _THREAD_BACKLOG_BYTES
        if fits and not self._idle:
            self._thread_backlog += size
            try:
                with suppress(_Stopped):
                    async with self._thread:
                        return await _in_thread(request)
            finally:
                self._thread_backlog -= size
        return await self._in_process(request, size, rank)

    async def _in_process(
        self, request: VerifyRequest, size: int, rank: tuple[int, float]
    ) -> VerifyResponse:
        """Wait for a process, lowest `rank` first. Cancelling this kills the process."""
        turn = _Turn(rank, size > HUGE_BYTES)
        insort(self._waiting, turn)
        try:
            self._grant()
            await turn.granted.wait()
            return await self._ask(request)
        finally:
            if turn.granted.is_set():
                self._running[turn.huge] -= 1
            self._waiting = [each for each in self._waiting if each is not turn]
            self._grant()

    async def close(self) -> None:
        for process in list(self._idle):
            self._end(process)
        await asyncio.gather(*self._ending)

    def _grant(self) -> None:
        for turn in self._waiting:
            spare = not turn.huge and not self._running[False]
            if not turn.granted.is_set() and (spare or sum(self._running.values()) < self._size):
                self._running[turn.huge] += 1
                turn.granted.set()

    async def _ask(self, request: VerifyRequest) -> VerifyResponse:
        process = await self._process()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(request.model_dump_json().encode() + b"\n")
            line = await process.stdout.readline()
            if not line.endswith(b"\n"):
                raise VerifierDied(f"the verifier ended with status {await process.wait()}")
        except BaseException:
            self._end(process)
            raise
        loop = asyncio.get_running_loop()
        self._idle[process] = loop.call_later(self._idle_seconds, self._end, process)
        return VerifyResponse.model_validate_json(line)

    async def _process(self) -> Process:
        while self._idle:
            process, timer = self._idle.popitem()
            timer.cancel()
            if process.returncode is None:
                return process
        # Its own session spares it a terminal's Ctrl-C; -P keeps the current folder off its path.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "streams.hosts.export.verifier_process"),
            stdin=PIPE,
            stdout=PIPE,
            limit=1 << 20,
            start_new_session=True,
        )

    def _end(self, process: Process) -> None:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        with suppress(ProcessLookupError):
            process.kill()
        if process.stdin:
            process.stdin.close()
        ending = asyncio.create_task(process.wait())
        self._ending.add(ending)
        ending.add_done_callback(self._ending.discard)


async def _in_thread(request: VerifyRequest) -> VerifyResponse:
    cancelled, room = threading.Event(), _THREAD_PAGE_BYTES

    def on_page(page: bytes) -> None:
        nonlocal room
        room -= len(page)
        if room < 0 or cancelled.is_set():
            raise _Stopped

    thread = asyncio.get_running_loop().run_in_executor(None, serve, request, on_page)
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        cancelled.set()
        # Or it could make the file of pages again once that is removed.
        await asyncio.gather(thread, return_exceptions=True)
        raise
