"""`standpipe demo`: a simulated network, an instance, and a check of what came out."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

from streams import logs
from streams.cli.commands.run import until_signal
from streams.cli.connect import instance_file, kafka
from streams.cli.output import console
from streams.cli.output.humanize import counted
from streams.cli.settings import loader, preflight
from streams.cli.supervisor.progress import Progress
from streams.cli.supervisor.supervisor import Supervisor
from streams.consumer.events import is_live
from streams.runtime.kafka.reader import open_reader
from streams.settings import Settings
from streams.simulator.fold import Fold
from streams.simulator.server import Simulator
from streams.tasks import until_one_ends

WRITES_A_SECOND = 20
LIVE_EVENTS = 100  # to see before the network goes still
IDLE_TIMEOUT = 120  # seconds without an event after which the verdict is in
_WIDTH = 300


class Demo:
    def __init__(self, simulator: Simulator, supervisor: Supervisor, progress: Progress) -> None:
        self.fold = Fold()
        self.differences: list[str] | None = None
        self.samples: dict[str, bytes] = {}
        self._simulator = simulator
        self._supervisor = supervisor
        self._progress = progress
        self._live = 0
        self._latest = time.monotonic()

    async def play(self) -> None:
        """Run the instance until there is a verdict."""
        await until_one_ends(self._supervisor.run(), self._judge())

    async def _judge(self) -> None:
        network = self._simulator.network
        await self._progress.healthy.wait()
        self._latest = time.monotonic()
        self._simulator.traffic.set_rate(WRITES_A_SECOND)
        reading = asyncio.create_task(self._read())

        async def until(reached: Callable[[], bool]) -> None:
            while not reached() and time.monotonic() - self._latest < IDLE_TIMEOUT:
                if (await asyncio.wait([reading], timeout=0.5))[0]:
                    reading.result()

        try:
            began = time.monotonic()
            await until(
                lambda: (
                    (len(self.fold.synced) == len(network.dids) and self._live >= LIVE_EVENTS)
                    or time.monotonic() - began > IDLE_TIMEOUT
                )
            )
            self._simulator.traffic.set_rate(0)
            await until(lambda: not self.fold.differences(network))
            self.differences = self.fold.violations + self.fold.differences(network)
        finally:
            reading.cancel()

    async def _read(self) -> None:
        async with open_reader(self._supervisor.settings, "events") as reader:
            async for batch in reader.read(await reader.starts()):
                self._latest = time.monotonic()
                for record in batch:
                    self.fold.add(record.key, record.value)
                    if record.value:
                        self._sample(record.value)

    def _sample(self, body: bytes) -> None:
        self._live += is_live(body)
        if is_live(body):
            self.samples.setdefault("A live change", body)
        elif body.startswith(b'{"type":"record"'):
            self.samples.setdefault("A record from history", body)
        elif body.startswith(b'{"type":"identity"'):
            self.samples.setdefault("An account", body)


@click.command()
@click.option("--repos", type=click.IntRange(1, 100_000), default=200, show_default=True)
@click.option("--records", type=click.IntRange(0, 10_000_000), default=20_000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
def demo(repos: int, records: int, seed: int) -> None:
    """Sync a simulated network into an embedded Kafka, and compare the topic with the truth.

    It talks to no real PDS or relay, and leaves behind only the download of Kafka, and of Java if
    there is none. The exit code is 0 if the topic is exact.
    """
    began = time.monotonic()
    console.show(f"Simulating a signed network: {repos:,} repos, {records:,} records, live writes.")
    with tempfile.TemporaryDirectory(prefix="standpipe-demo-") as folder, Simulator(seed) as sim:
        sim.network.populate(repos, records)
        settings = _settings(sim, Path(folder).resolve())
        logs.set_up(settings, "demo")
        with instance_file.claimed(settings.data_dir), Progress(settings) as progress:
            supervisor = Supervisor(settings, {}, progress)
            show = Demo(sim, supervisor, progress)
            kafka.complete(until_signal(show.play(), supervisor.kill))
    if show.differences is None:
        raise click.Abort

    for title, body in show.samples.items():
        line = body.decode()
        console.show("", console.text(title, "bold"), line[:_WIDTH] + "..." * (len(line) > _WIDTH))
    if show.differences:
        verdict = f"FAILED: {counted(len(show.differences), 'difference')} from the truth."
        console.show("", *show.differences[:10], console.text(verdict, "bold red"))
        sys.exit(1)
    held = sum(map(len, show.fold.records.values()))
    verdict = (
        f"PASSED: {show.fold.events:,} events fold to exactly the network's {held:,} records in "
        f"{counted(repos, 'repo')}, each change once and in order "
        f"({time.monotonic() - began:.0f} s)."
    )
    console.show("", console.text(verdict, "bold green"))


def _settings(simulator: Simulator, folder: Path) -> Settings:
    # The user's variables are meant for a real instance, and may name its broker.
    for name in [name for name in os.environ if name.upper().startswith(loader.VARIABLE_PREFIX)]:
        del os.environ[name]
    network = simulator.network
    return Settings(
        full_network=True,
        relay=(network.relay.url,),
        plc=network.plc.url,
        handle_resolver=network.resolver.url,
        allow_private_hosts=True,
        bind=preflight.free_bind("127.0.0.1:0"),
        data_dir=folder,
    )
