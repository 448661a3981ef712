"""The bill of one small app: `python -m benchmarks.bill`."""

import asyncio
import gc
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.bill.app import App
from benchmarks.bill.proxy import CountingProxy
from benchmarks.bill.services import AppService, StandpipeForApp, TapForApp
from benchmarks.contenders import Failed
from benchmarks.fixture import PDSES
from benchmarks.readers import Reader
from benchmarks.report import (
    Figures,
    by_process,
    json_option,
    measure,
    show,
    size_option,
    tap_option,
)
from benchmarks.trial import SETTLE, percentile, rest
from streams.simulator.model.hosts import host_kinds, numbered
from streams.simulator.network import Network
from streams.simulator.server import Simulator

_STEADY_RATE = 20
# Head checks and the like may follow a backfill's last event, and belong to it.
_AFTER_BACKFILL = 4

Entrant = Callable[[Path, Network], AppService]


class AppSizes(NamedTuple):
    repos: int
    records: int
    users: int
    unwanted: int
    seconds: int


class Bill:
    """The phases of one service's measurement, in their order."""

    def __init__(self, service: AppService, app: App, network: Network, proxy: CountingProxy):
        self._service = service
        self._app = app
        self._network = network
        self._proxy = proxy

    async def backfill(self, reader: Reader) -> Figures:
        """Counted from the start of the service."""
        await reader.reach(self._app.notes)
        await asyncio.sleep(_AFTER_BACKFILL)
        methods = Counter(request.method for request in self._network.requests())
        return {
            "Requests until synced": methods.total(),
            "Bytes for the backfill": self._proxy.bytes,
            **by_process("Requests", methods),
        }

    async def live(self, reader: Reader, unwanted: int) -> Figures:
        meter, bytes_before = self._service.meter, self._proxy.bytes
        await asyncio.to_thread(self._app.prepare, unwanted)
        cpu_before = meter.cpu()
        await asyncio.to_thread(self._network.release)
        await reader.reach(self._app.notes)
        await asyncio.sleep(SETTLE)
        cpu = meter.cpu() - cpu_before
        return {
            "Bytes while live": self._proxy.bytes - bytes_before,
            "CPU while live, s": sum(cpu.values()),
            "Data folder, MB": self._service.disk_bytes() / 1e6,
            **by_process("CPU while live, s", cpu),
        }

    async def delay(self, reader: Reader, seconds: int) -> Figures:
        single = await self._app.delays(reader, 1, seconds)
        cpu_before, bytes_before = self._service.meter.cpu(), self._proxy.bytes
        steady = await self._app.delays(reader, _STEADY_RATE, seconds)
        cpu, sent = self._service.meter.cpu() - cpu_before, self._proxy.bytes - bytes_before
        return {
            "One note a second, delay p50, ms": percentile(single, 0.5),
            "One note a second, delay p99, ms": percentile(single, 0.99),
            "Steady notes, delay p50, ms": percentile(steady, 0.5),
            "Steady notes, delay p99, ms": percentile(steady, 0.99),
            "Steady notes, CPU for each, ms": sum(cpu.values()) / len(steady) * 1000,
            "Steady notes, bytes for each": sent / len(steady),
        }

    async def idle(self, seconds: int) -> Figures:
        await asyncio.sleep(SETTLE)
        cost, meter = await rest(self._service, seconds), self._service.meter
        return {
            "Idle, % of a core": cost.cores * 100,
            "Peak memory, MB": meter.peak,
            **by_process("Idle, % of a core", cost.cpu, 100 / seconds),
            **by_process("Peak MB", meter.peaks),
        }


async def draw_up(entrant: Entrant, sizes: AppSizes) -> Figures:
    proxy = CountingProxy([*host_kinds(PDSES, 1), *numbered("jetstream", 1)])
    simulator = Simulator(pdses=PDSES, urls=proxy.urls)
    app = App(simulator.network, sizes.repos, sizes.records, sizes.users)
    with simulator, tempfile.TemporaryDirectory(prefix="standpipe-benchmark-") as folder:
        service = entrant(Path(folder), simulator.network)
        bill = Bill(service, app, simulator.network, proxy)
        async with proxy.forwarding(simulator.ports), service.running():
            async with service.reading() as reader:
                figures = await bill.backfill(reader)
                figures |= await bill.live(reader, sizes.unwanted)
                figures |= await bill.delay(reader, sizes.seconds)
            figures |= await bill.idle(sizes.seconds)
    if reader.fold() != app.truth():
        raise Failed(f"The events of {service.name} do not fold to the app's notes.")
    figures["Events read"] = reader.count
    return dict(sorted(figures.items(), key=lambda row: ":" in row[0]))  # the parts come last


@click.command()
@tap_option
@click.option("--only", type=click.Choice(["standpipe", "tap"]), help="Run just this.")
@size_option("--repos", 2000, "Repos, of skewed size.")
@size_option("--records", 200_000, "Records in all of them.")
@size_option("--users", 20, "The largest repos, which also hold five notes each.")
@size_option("--unwanted", 10_000, "Commits of other apps, among which each user writes a note.")
@size_option("--seconds", 15, "Length of each of two measurements of delay, and of the rest.")
@json_option
@click.argument("options", nargs=-1)
def main(
    tap: Path | None, only: str | None, as_json: bool, options: tuple[str, ...], **sizes: int
) -> None:
    """Measure the requests, bytes, CPU, disk, memory and delay of syncing one small app.

    OPTIONS after `--` go to `standpipe run`.
    """
    entrants: dict[str, Entrant] = {"standpipe": partial(StandpipeForApp, options=options)}
    if tap:
        entrants["tap"] = partial(TapForApp, binary=tap)
    elif only == "tap":
        raise click.UsageError("--only tap needs --tap PATH.")
    gc.disable()  # a collection that walked the network's trees would show as a delay
    columns = {}
    for name in [only] if only else entrants:
        print(f"Measuring {name}", file=sys.stderr)
        columns[name] = measure(draw_up(entrants[name], AppSizes(**sizes)))
    show(columns, as_json=as_json)


if __name__ == "__main__":
    main()
