"""What hosts that hang or fail cost the healthy ones: `python -m benchmarks.failing_hosts`."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

import aiohttp
import click

from benchmarks.contenders import Failed, Standpipe
from benchmarks.playback import Playback
from benchmarks.report import Figures, by_process, json_option, measure, show, size_option
from streams.simulator.model.hosts import Host
from streams.simulator.network import Network
from streams.simulator.server import Simulator

_RECORDS_PER_REPO = 10
_POLL = 0.5
_STUCK_SECONDS = 300
_BY_HAND_AT = 0.2  # the share of the repos that is synced when one is added by hand


class _Simulated(Playback):
    """Stands in for a playback, to aim the instance at the simulator, which has faults."""

    def __init__(self, net: Network) -> None:
        self.relay, self.plc, self.open = net.relay.url, net.plc.url, asyncio.Event()


def spoil(net: Network, host: Host, number: int) -> None:
    """Each host fails in one of six ways. The last three list their repos and then fail them."""
    match number % 6:
        case 0:
            net.fault(host, "hang")
        case 1:
            net.set_down(host, True)
        case 2:
            net.fault(host, "status", status=503)
        case 3:
            net.fault(host, "hang", method="getRepo")
        case 4:
            net.fault(host, "stall", method="getRepo")
        case _:
            net.fault(host, "status", method="getRepo", status=500)


async def crawl(net: Network, repos: int) -> Figures:
    """Time a fresh instance until the healthy hosts' `repos` are synced."""
    with tempfile.TemporaryDirectory(prefix="standpipe-benchmark-") as folder:
        standpipe = Standpipe(Path(folder), _Simulated(net))
        async with standpipe.running():
            before, began = standpipe.meter.cpu(), time.perf_counter()
            await standpipe.track_everything()
            await _until_synced(standpipe, int(repos * _BY_HAND_AT))
            by_hand = await _add_by_hand(net, standpipe)
            await _until_synced(standpipe, repos + 1)
            seconds = time.perf_counter() - began
            bans = await standpipe.metric("standpipe_bans_total")
            cpu = by_process("CPU seconds", standpipe.meter.cpu() - before)
    return {"Healthy repos/s": repos / seconds, "Seconds": seconds, "Bans": bans, **by_hand, **cpu}


async def _add_by_hand(net: Network, standpipe: Standpipe) -> Figures:
    host = net.pdses[0]
    with net.lock:
        did = net.create_account(pds=host, records=_RECORDS_PER_REPO, listed=False)
        host.dids.remove(did)  # no listing may find it first
    net.forget_requests()
    began = time.perf_counter()
    await standpipe.ask("/admin/repos/add", {"dids": [did]})
    while not await _is_active(standpipe, did):
        if time.perf_counter() - began > _STUCK_SECONDS:
            raise Failed("The repo that was added by hand was not synced.")
        await asyncio.sleep(0.1)
    seconds = time.perf_counter() - began
    fetched = [request.did for request in net.requests("getRepo", host=host)]
    view = json.loads(await standpipe.ask(f"/admin/why/{did}"))["host"]
    return {
        "By hand: seconds to synced": seconds,
        "By hand: exports of its host that began first": fetched.index(did),
        "By hand: jobs still queued at its host": view["jobs"] if view else 0,
    }


async def _is_active(standpipe: Standpipe, did: str) -> bool:
    try:
        answer = json.loads(await standpipe.ask(f"/admin/why/{did}"))
    except aiohttp.ClientResponseError:
        return False
    return bool(answer["repo"]["state"] == "active")


async def _until_synced(standpipe: Standpipe, goal: int) -> None:
    seen, since = 0.0, time.perf_counter()
    while (synced := await standpipe.metric("standpipe_events_total", kind="synced")) < goal:
        if synced > seen:
            seen, since = synced, time.perf_counter()
        elif time.perf_counter() - since > _STUCK_SECONDS:
            raise Failed(f"The crawl stopped at {synced:,.0f} of {goal:,} repos.")
        await asyncio.sleep(_POLL)


def trial(repos: int, hosts: int, latency: float, *, failing: bool) -> Figures:
    """`hosts` healthy PDSes with `repos` between them; with `failing`, as many again that fail."""
    with Simulator(seed=1, pdses=hosts * 2 if failing else hosts) as simulator:
        net, each = simulator.network, repos // hosts
        # A few at a time from each, so that the relay lists good and bad hosts' repos mixed.
        for done in range(0, each, 10):
            for host in net.pdses:
                count = min(10, each - done)
                net.populate(count, count * _RECORDS_PER_REPO, pds=host, skew=False, handles=False)
        for host in net.pdses[:hosts]:
            net.fault(host, "delay", seconds=latency)
        for number, host in enumerate(net.pdses[hosts:]):
            spoil(net, host, number)
        return measure(crawl(net, each * hosts))


@click.command()
@size_option("--repos", 20_000, "Repos in all; half are on failing hosts.")
@size_option("--hosts", 12, "PDSes in all; half fail.")
@size_option("--latency", 200, "Milliseconds that a healthy host takes to answer.")
@json_option
def main(repos: int, hosts: int, latency: int, as_json: bool) -> None:
    """Crawl the healthy half of a network alone, and then beside the failing half."""
    if not 2 <= hosts <= repos:
        raise click.BadParameter("give at least 2, and no more than --repos", param_hint="--hosts")
    alone = trial(repos // 2, hosts // 2, latency / 1000, failing=False)
    beside = trial(repos // 2, hosts // 2, latency / 1000, failing=True)
    beside["% of the rate alone"] = 100 * beside["Healthy repos/s"] / alone["Healthy repos/s"]
    show({"alone": alone, "beside failing hosts": beside}, as_json=as_json)


if __name__ == "__main__":
    main()
