"""The race: `python -m benchmarks.race`, or `make bench`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks.contenders import Contender, Failed, Standpipe, Tap
from benchmarks.fixture import Fixture, Recipe, checksum, load
from benchmarks.playback import Playback
from benchmarks.report import (
    Figures,
    by_process,
    json_option,
    measure,
    show,
    size_option,
    tap_option,
)
from benchmarks.trial import percentile, staged, started

REPOS, RECORDS, BURST, RATE, SECONDS = 2000, 500_000, 40_000, 500, 20

Entrant = Callable[[Path, Playback], Contender]


async def race(
    entrant: Entrant, fixture: Fixture, burst: int, rate: int, *, to_topic: bool
) -> Figures:
    async with (
        staged(entrant, Playback([fixture])) as contender,
        started(contender, to_topic=to_topic, keep=True) as trial,
    ):
        start_up = sum(contender.meter.cpu().values())
        backfill = await trial.backfill()
        live = await trial.burst(burst)
        paced, delays = await trial.paced(len(fixture.frames) - burst, rate)
    if checksum(trial.reader.fold().items()) != fixture.checksum:
        raise Failed(f"The events of {contender.name} do not fold to the fixture's records.")
    return {
        "Backfill, records per CPU-second": backfill.count / backfill.cpu_seconds,
        "Live, commits per CPU-second": live.count / live.cpu_seconds,
        "Backfill, records/s": backfill.rate,
        "Live, commits/s": live.rate,
        "Paced, delay p50, ms": percentile(delays, 0.5),
        "Paced, delay p99, ms": percentile(delays, 0.99),
        "Paced, longest delay, ms": max(delays) * 1000,
        "Paced, cores": paced.cores,
        "Peak memory, MB": contender.meter.peak,
        "Start-up, s": contender.seconds_to_healthy,
        "Start-up, CPU-seconds": start_up,
        "Events read": trial.reader.count,
        **by_process("us a record", backfill.cpu, 1e6 / backfill.count),
        **by_process("us a commit", live.cpu, 1e6 / live.count),
        **by_process("Paced, cores", paced.cpu, 1 / paced.seconds),
        **by_process("Peak MB", contender.meter.peaks),
    }


@click.command()
@tap_option
@click.option(
    "--only",
    type=click.Choice(["channel", "topic", "tap"]),
    multiple=True,
    help="Run just this: Standpipe to /channel, Standpipe to the topic, or Tap.",
)
@size_option("--runs", 3, "Runs of each; the table has their medians.")
@size_option("--repos", REPOS, "Repos, of skewed size.")
@size_option("--records", RECORDS, "Records in all of them.")
@size_option("--burst", BURST, "Commits sent as fast as they are taken.")
@size_option("--rate", RATE, "Commits a second in the paced phase.")
@size_option("--seconds", SECONDS, "Length of the paced phase.")
@json_option
@click.argument("options", nargs=-1)
def main(
    tap: Path | None,
    only: tuple[str, ...],
    runs: int,
    repos: int,
    records: int,
    burst: int,
    rate: int,
    seconds: int,
    as_json: bool,
    options: tuple[str, ...],
) -> None:
    """Measure a backfill, a burst of commits, and the delay of paced commits.

    OPTIONS after `--` go to `standpipe run`.
    """
    standpipe = partial(Standpipe, options=options)
    entrants: dict[str, Entrant] = {"channel": standpipe, "topic": standpipe}
    if tap:
        entrants["tap"] = partial(Tap, binary=tap)
    elif "tap" in only:
        raise click.UsageError("--only tap needs --tap PATH.")
    (fixture,) = load(Recipe(repos, records, burst + rate * seconds))
    results: dict[str, list[Figures]] = {name: [] for name in only or entrants}
    # In turns, so that a machine whose speed drifts treats all alike.
    for run in range(runs):
        for name, figures in results.items():
            print(f"Run {run + 1} of {runs}: {name}", file=sys.stderr)
            lap = race(entrants[name], fixture, burst, rate, to_topic=name == "topic")
            figures.append(measure(lap))
    medians = {
        name: {row: median(each.get(row, 0) for each in laps) for row in laps[0]}
        for name, laps in results.items()
    }
    show(medians, as_json=as_json, runs=results)


if __name__ == "__main__":
    main()
