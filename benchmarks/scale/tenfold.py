"""The race's fixture, and ten networks like it behind one relay."""

import asyncio
from functools import partial

from benchmarks.contenders import Standpipe
from benchmarks.fixture import Fixture, load
from benchmarks.playback import Playback
from benchmarks.report import Columns, Figures, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import Trial, staged, started


async def run(sizes: Sizes) -> Columns:
    """The cost of a record, and memory, at ten times the fixture."""
    others = [sizes.base._replace(commits=0, seed=seed) for seed in range(1, 10)]
    fixtures = load(sizes.base, *others)
    return {
        "once": await _backfill(fixtures[:1]),
        "ten times": await _backfill(fixtures),
        "with 8 MiB of cache": await _backfill(fixtures, "--table-cache-bytes", "8MiB"),
    }


async def _backfill(fixtures: list[Fixture], *options: str) -> Figures:
    entrant = partial(Standpipe, options=options)
    async with staged(entrant, Playback(fixtures)) as standpipe, started(standpipe) as trial:
        cost, peaks = await asyncio.gather(trial.backfill(), _peaks(trial))
    return {
        "Records": cost.count,
        "Records/s": cost.rate,
        "us a record": cost.microseconds,
        **peaks,
        **by_process("us a record", cost.cpu, 1e6 / cost.count),
        **by_process("Peak MB", standpipe.meter.peaks),
    }


async def _peaks(trial: Trial) -> Figures:
    """Caches fill at first, so one peak cannot show whether memory goes on growing."""
    records = sum(repo.records for repo in trial.contender.playback.repos)
    peaks = {}
    for fifth in range(1, 6):
        await trial.reader.reach(records * fifth // 5)
        peaks[f"Peak memory by part {fifth} of 5, MB"] = trial.contender.meter.peak
    return peaks
