"""One worker process under `run`."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from streams.broker.ports import LOOPBACK, free_port, is_free
from streams.broker.tether import tethered
from streams.cli.errors import PREFIX
from streams.cli.settings import tap_compat
from streams.cli.settings.loader import VARIABLE_PREFIX

# What a worker calls itself in the log.
NAME_VARIABLE = "STANDPIPE_PROCESS_NAME"
# Otherwise glibc returns every batch's buffers to the kernel, and takes a page fault on each again.
# It reads these as a process starts, so the Dockerfile sets them for workers without `run`.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class WorkerProcess:
    """A worker that dies with this process.

    Once spawned it does its imports, then waits on a pipe for `send_settings`.
    So workers warm up while Kafka starts, and no secret is on a command line or on disk.
    """

    def __init__(self, role: str, number: int, folder: Path) -> None:
        self.role = role
        self.name = f"{role}-{number}"
        self.data_dir = folder / self.name
        self.port = free_port()
        self.last_error = ""  # the sentence with which it last gave up
        self._process: asyncio.subprocess.Process | None = None
        self._settings_pipe: int | None = None
        self._relaying: asyncio.Task[None] | None = None

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    async def spawn(self) -> None:
        if not is_free(self.port):
            self.port = free_port()
        self.last_error = ""
        theirs, self._settings_pipe = os.pipe()
        # -P: a folder named `streams` in the user's directory must not be taken for this package.
        command = [sys.executable, "-P", "-m", "streams.cli", "worker", self.role]
        try:
            self._process = await asyncio.create_subprocess_exec(
                *tethered([*command, "--config", f"/dev/fd/{theirs}"]),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=[theirs],
                env=ALLOCATOR | _environment() | {NAME_VARIABLE: self.name},
                start_new_session=True,  # Ctrl-C is for `run`, which stops things in order
                limit=1 << 20,
            )
        finally:
            os.close(theirs)
        assert self._process.stdout
        self._relaying = asyncio.create_task(self._relay(self._process.stdout))

    async def send_settings(self, settings: Mapping[str, Any]) -> None:
        """Let the worker begin."""
        pipe, self._settings_pipe = self._settings_pipe, None
        assert pipe is not None

        def write() -> None:
            with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
                file.write(orjson.dumps(settings))  # JSON is YAML

        await asyncio.to_thread(write)

    async def exited(self) -> int:
        """Wait for the process to end; return its exit code, or minus the signal."""
        assert self._process
        assert self._process.stdin
        assert self._relaying
        # Not `wait`: that also waits for the pipes, which the worker's own subprocesses may hold.
        while self._process.returncode is None:
            await asyncio.wait([self._relaying], timeout=0.5)
            await asyncio.sleep(0.01)
        self._process.stdin.close()  # which ends those subprocesses
        await asyncio.wait([self._relaying], timeout=2)
        return self._process.returncode

    def ask_to_stop(self) -> None:
        # One that has not begun has nothing to finish.
        self._signal(signal.SIGTERM if self._settings_pipe is None else signal.SIGKILL)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    async def _relay(self, output: asyncio.StreamReader) -> None:
        """Pass on the worker's log, so that it scrolls above a live display."""
        while not output.at_eof():
            # A line over the limit is dropped, and a closed stderr must not block the worker.
            with suppress(ValueError, OSError):
                line = (await output.readline()).decode(errors="replace")
                if line.startswith(PREFIX):
                    self.last_error = line.removeprefix(PREFIX).strip()
                else:
                    sys.stderr.write(line)
                    sys.stderr.flush()


def _environment() -> dict[str, str]:
    """Ours without any setting: the worker gets those as `run` has resolved them."""
    taken = {*tap_compat.VARIABLES, *(each.variable for each in tap_compat.IGNORED)}
    return {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(VARIABLE_PREFIX) and key not in taken
    }
