"""The race's fixture alone, and among a million tracked repos."""

import asyncio
import shutil
import time
from collections.abc import Awaitable, Callable

import orjson

from benchmarks.contenders import Failed, Standpipe
from benchmarks.fixture import load
from benchmarks.playback import Playback
from benchmarks.report import Columns, Figures, by_process
from benchmarks.scale import filler
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import Trial, rest, staged, started
from streams.broker.server import Broker
from streams.scope import Config

REPOS, RETRIES, HOSTS = 1_000_000, 100_000, 5000
_IDLE_SECONDS = 15
_PAGES = (
    "/admin/status",
    "/admin/repos",
    "/admin/repos?state=active",
    "/admin/queues/retry",
    "/admin/queues/resync",
    "/admin/hosts",
    "/admin/hosts?troubled=true",
    "/admin/sources",
    "/admin/listings",
    "/admin/dead-letters",
    "/admin/why/{did}",
    "/stats/repo-count",
    "/xrpc/com.atproto.sync.listReposByCollection?collection=app.bsky.feed.like",
    "/metrics",
)


async def run(sizes: Sizes) -> Columns:
    """Commits, idling, admin pages and restarts with a million repos and 5,000 hosts."""
    fixtures = load(sizes.base)
    async with staged(Standpipe, Playback(fixtures)) as standpipe, started(standpipe) as trial:
        await trial.backfill()
        few = await _examine(standpipe, trial, sizes)

    playback = Playback(fixtures, empty_hosts=sizes.of(HOSTS))
    async with staged(Standpipe, playback) as standpipe:
        async with started(standpipe) as trial:
            await trial.backfill()
            await trial.burst(1)  # with no cursor to resume from, a restart would sweep
            await _until(lambda: _all_listed(standpipe), "Not every host was listed.")
            config = Config.model_validate_json(await standpipe.ask("/admin/config"))
        await asyncio.to_thread(_fill, standpipe, config, sizes)
        for role in filler.ROLES:
            shutil.rmtree(standpipe.data_dir / f"{role}-0")
        async with standpipe.running():
            cold = standpipe.seconds_to_healthy
            restored = {
                role: await standpipe.metric("standpipe_restored_records_total", role=role)
                for role in filler.ROLES
            }
            restoring_peak = standpipe.meter.peak
        async with started(standpipe) as trial:
            many = await _examine(standpipe, trial, sizes)
    many |= {
        "Warm restart, s": standpipe.seconds_to_healthy,
        "Cold restore, s": cold,
        "Cold restore, rows/s": sum(restored.values()) / cold,
        "Cold restore, peak MB": restoring_peak,
        **by_process("Rows restored", restored),
    }
    return {"fixture": few, "million": many}


async def _examine(standpipe: Standpipe, trial: Trial, sizes: Sizes) -> Figures:
    await trial.burst(sizes.paced - 1)  # a broker that has just started is slower
    burst = await trial.burst(sizes.burst)
    idle = await rest(standpipe, sizes.of(_IDLE_SECONDS))
    did = standpipe.playback.repos[0].did
    pages = {path: await _slowest(standpipe, path.format(did=did)) for path in _PAGES}
    return {
        "Tracked repos": orjson.loads(await standpipe.ask("/stats/repo-count"))["repo_count"],
        "Retries waiting": await standpipe.metric("standpipe_queue_depth", queue="retry"),
        "Hosts": len(standpipe.playback.pdses),
        "us a commit": burst.microseconds,
        "Idle, % of a core": idle.cores * 100,
        "Slowest page, ms": max(pages.values()) * 1000,
        "Peak memory, MB": standpipe.meter.peak,
        **by_process("us a commit", burst.cpu, 1e6 / burst.count),
        **by_process("Idle, % of a core", idle.cpu, 100 / idle.seconds),
        **by_process("ms", pages, 1000),
    }


async def _slowest(standpipe: Standpipe, path: str) -> float:
    """Seconds for the slowest of three requests, the first included."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        await standpipe.ask(path)
        times.append(time.perf_counter() - began)
    return max(times)


async def _all_listed(standpipe: Standpipe) -> bool:
    passes = await standpipe.metric("standpipe_listing_passes_total")
    backlog = await standpipe.metric("standpipe_stage_backlog_messages")
    return passes > len(standpipe.playback.pdses) and not backlog


async def _until(condition: Callable[[], Awaitable[bool]], failure: str) -> None:
    for _ in range(600):
        if await condition():
            return
        await asyncio.sleep(1)
    raise Failed(failure)


def _fill(standpipe: Standpipe, config: Config, sizes: Sizes) -> None:
    with Broker(standpipe.data_dir / "kafka") as broker:
        hosts = standpipe.playback.pdses
        filler.fill(broker.bootstrap, config, sizes.of(REPOS), sizes.of(RETRIES), hosts)
