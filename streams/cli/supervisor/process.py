"""One worker process under `run`."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from pydantic import SecretStr

from streams.broker.tether import tethered
from streams.cli.errors import PREFIX
from streams.cli.settings import tap_compat
from streams.cli.settings.loader import VARIABLE_PREFIX
from streams.cli.supervisor.worker import SupervisedWorker
from streams.settings import ScopeSettings, Settings

# What a worker calls itself in the log.
NAME_VARIABLE = "STANDPIPE_PROCESS_NAME"
# Otherwise glibc returns every batch's buffers to the kernel, and takes a page fault on each again.
# It reads these as a process starts, so the Dockerfile sets them for workers without `run`.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class WorkerProcess(SupervisedWorker):
    """A worker that dies with this process.

    Once spawned it does its imports, then waits on a pipe for `begin`.
    So workers warm up while Kafka starts, and no secret is on a command line or on disk.
    """

    def __init__(self, role: str, number: int, folder: Path) -> None:
        super().__init__(role, number, folder)
        self._process: asyncio.subprocess.Process | None = None
        self._settings_pipe: int | None = None
        self._relaying: asyncio.Task[None] | None = None

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    async def _spawn(self) -> None:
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

    async def begin(self, settings: Settings) -> None:
        pipe, self._settings_pipe = self._settings_pipe, None
        assert pipe is not None

        def write() -> None:
            with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
                file.write(orjson.dumps(_given(settings)))  # JSON is YAML

        await asyncio.to_thread(write)

    async def exited(self) -> int:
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


def _given(settings: Settings) -> dict[str, Any]:
    """The settings that a worker takes, as in a file. What to sync reaches it through Kafka."""
    given = settings.model_fields_set - {*ScopeSettings.model_fields, "broker_port", "directory"}
    values = settings.model_dump(mode="json", include=given)
    for name in given:
        if isinstance(secret := getattr(settings, name), SecretStr):
            values[name] = secret.get_secret_value()
    return values


def _environment() -> dict[str, str]:
    """Ours without any setting: the worker gets those as `run` has resolved them."""
    taken = {*tap_compat.VARIABLES, *(each.variable for each in tap_compat.IGNORED)}
    return {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(VARIABLE_PREFIX) and key not in taken
    }
