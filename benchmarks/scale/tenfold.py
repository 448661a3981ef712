"""The race's fixture, and ten networks like it behind one relay."""

from benchmarks.contenders import Standpipe
from benchmarks.fixture import Fixture, load
from benchmarks.playback import Playback
from benchmarks.report import Columns, Figures, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import staged, started


async def run(sizes: Sizes) -> Columns:
    """The cost of a record, and memory, at ten times the fixture."""
    others = [sizes.base._replace(commits=0, seed=seed) for seed in range(1, 10)]
    fixtures = load(sizes.base, *others)
    return {"once": await _backfill(fixtures[:1]), "ten times": await _backfill(fixtures)}


async def _backfill(fixtures: list[Fixture]) -> Figures:
    async with staged(Standpipe, Playback(fixtures)) as standpipe, started(standpipe) as trial:
        cost = await trial.backfill()
    return {
        "Records": cost.count,
        "Records/s": cost.rate,
        "us a record": cost.microseconds,
        "Peak memory, MB": standpipe.meter.peak,
        **by_process("us a record", cost.cpu, 1e6 / cost.count),
        **by_process("Peak MB", standpipe.meter.peaks),
    }
