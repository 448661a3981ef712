"""The processes that verify large exports. They start on demand and end when idle."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from bisect import insort
from contextlib import suppress
from dataclasses import dataclass, field

from streams.hosts.export.verifier_process import VerifyRequest, VerifyResponse

IDLE_SECONDS = 10.0
HUGE_BYTES = 64 << 20


class VerifierDied(Exception):
    """The process ended without an answer: killed for its memory, perhaps."""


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

    async def verify(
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
