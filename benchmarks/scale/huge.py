"""One very large repo, added by hand while the others keep writing."""

import asyncio
import time
from contextlib import suppress

from benchmarks import race
from benchmarks.contenders import Failed, Standpipe
from benchmarks.fixture import Recipe, load
from benchmarks.playback import Playback
from benchmarks.report import Columns, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import percentile, staged, started

RECORDS = 2_000_000


async def run(sizes: Sizes) -> Columns:
    """Memory, and the delay of other repos' commits, beside a repo of 2 million records."""
    base, huge = load(sizes.base, Recipe(1, sizes.of(RECORDS), seed=100))
    (repo,) = huge.repos
    playback = Playback([base], unlisted=[huge])
    async with staged(Standpipe, playback) as standpipe, started(standpipe) as trial:
        await trial.backfill()
        reader, before, began = trial.reader, trial.reader.count, time.perf_counter()
        sent: dict[str, float] = {}
        reader.arrivals = arrivals = {}
        pacing = asyncio.create_task(playback.pace(len(base.frames), race.RATE, sent))
        await standpipe.ask("/admin/repos/add", {"dids": [repo.did]})
        while reader.count < (goal := before + repo.records + len(arrivals)):
            await reader.reach(goal)
        seconds = time.perf_counter() - began
        pacing.cancel()
        with suppress(asyncio.CancelledError):
            await pacing
        await reader.reach(before + repo.records + len(sent))
    if arrivals.keys() != sent.keys():
        raise Failed("The live events are not those of the commits that were sent.")
    delays = [arrivals[rev] - at for rev, at in sent.items()]
    figures = {
        "Records": repo.records,
        "Seconds to its last event": seconds,
        "Seconds of live commits meanwhile": len(sent) / race.RATE,
        "Delay p50, ms": percentile(delays, 0.5),
        "Delay p99, ms": percentile(delays, 0.99),
        "Longest delay, ms": max(delays) * 1000,
        "Largest process, MB": standpipe.meter.largest,
        "Peak memory, MB": standpipe.meter.peak,
        **by_process("Peak MB", standpipe.meter.peaks),
    }
    return {"huge": figures}
