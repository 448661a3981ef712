"""The programs that are measured, each aimed at loopback and at nothing else."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.playback import Playback
from benchmarks.usage import Meter
from streams.broker.ports import free_port
from streams.broker.tether import tethered

_START_SECONDS = 900
_STOP_SECONDS = 60


class Failed(Exception):
    """A run gave no result that could be trusted."""


class Service:
    """A sync service with Tap's `/health` and `/channel`. It keeps its files in `folder`."""

    name: str
    health = "/health"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.seconds_to_healthy = 0.0

    def command(self) -> list[str]:
        raise NotImplementedError

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enter once it is healthy. Entering again restarts it on the same data."""
        began, log = time.perf_counter(), self.folder / "log"
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("STANDPIPE_", "TAP_"))
        }
        with log.open("ab") as output:
            self._process = await asyncio.create_subprocess_exec(
                *tethered(self.command()),
                cwd=self.folder,
                # With a state folder of its own, `standpipe tail` does not take it for the user's.
                env=inherited | {"XDG_STATE_HOME": str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.meter = Meter(self._process.pid, self.name)
        watching = asyncio.create_task(self.meter.watch())
        try:
            async with aiohttp.ClientSession(self.url, raise_for_status=True) as self._http:
                await self._until_healthy()
                self.seconds_to_healthy = time.perf_counter() - began
                yield
        except Exception:
            print(*log.read_text().splitlines()[-30:], sep="\n", file=sys.stderr)
            raise
        finally:
            watching.cancel()
            await self._stop()

    async def ask(self, path: str, body: Any = None, method: str = "POST") -> bytes:
        """GET a path, or send it a JSON body."""
        async with self._http.request(method if body else "GET", path, json=body) as answer:
            return await answer.read()

    async def _until_healthy(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.returncode is None and time.monotonic() < deadline:
            with suppress(aiohttp.ClientError):
                await self.ask(self.health)
                return
            await asyncio.sleep(0.1)
        raise Failed(f"{self.name} did not become healthy.")

    async def _stop(self) -> None:
        assert self._process.stdin
        with suppress(ProcessLookupError, TimeoutError):
            self._process.terminate()
            await asyncio.wait_for(self._process.wait(), _STOP_SECONDS)
        self._process.stdin.close()  # which kills whatever is left
        await self._process.wait()


class Contender(Service):
    """One that syncs from a playback."""

    def __init__(self, folder: Path, playback: Playback) -> None:
        super().__init__(folder)
        self.playback = playback

    async def track_everything(self) -> None:
        self.playback.open.set()


class Standpipe(Contender):
    """`standpipe run` with its embedded broker and default settings, but for `options`."""

    name = "standpipe"

    def __init__(self, folder: Path, playback: Playback, options: Sequence[str] = ()) -> None:
        super().__init__(folder, playback)
        self.data_dir = folder / "data"
        self.broker_port = free_port()
        self.broker = f"127.0.0.1:{self.broker_port}"
        self._options = options

    def command(self) -> list[str]:
        return [
            *(sys.executable, "-m", "streams.cli", "run", "--disable-acks"),
            *("--relay", self.playback.relay, "--plc", self.playback.plc),
            *("--handle-resolver", self.playback.plc, "--allow-private-hosts"),
            *("--bind", f"127.0.0.1:{self.port}", "--broker-port", str(self.broker_port)),
            *("--data-dir", str(self.data_dir), *self._options),
        ]

    async def track_everything(self) -> None:
        await super().track_everything()
        await self.ask("/admin/config", {"mode": "full"}, "PATCH")

    async def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families((await self.ask("/metrics")).decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class Tap(Contender):
    """Tap, with the settings under which it is fastest on two cores."""

    name = "tap"

    def __init__(self, folder: Path, playback: Playback, binary: Path) -> None:
        super().__init__(folder, playback)
        self._binary = binary.resolve()

    def command(self) -> list[str]:
        return [
            *(str(self._binary), "run", "--disable-acks", "--full-network"),
            *("--relay-url", self.playback.relay, "--plc-url", self.playback.plc),
            *("--bind", f"127.0.0.1:{self.port}", "--log-level", "warn"),
            *("--resync-parallelism", "5", "--firehose-parallelism", "2"),
        ]
