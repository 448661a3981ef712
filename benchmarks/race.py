"""The race: `python -m benchmarks.race`, or `make bench`."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks.contenders import Contender, Failed, Standpipe, Tap
from benchmarks.fixture import Fixture, Recipe, checksum, load
from benchmarks.playback import Playback
from benchmarks.report import (
    POSITIVE,
    Columns,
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
# More than the 32,768 parsed keys that a process keeps, which is the largest of its caches.
DEEP_REPOS = 34_000
PHASES = ("backfill", "burst", "paced")

# For `/channel`, with the default sizes and settings.
_TIMES_TAP = {
    "Backfill, records per CPU-second": 2.3,
    "Backfill, records/s": 2.8,
    "Live, commits per CPU-second": 2.6,
    "Live, commits/s": 3.2,
}
_AT_MOST = {"Paced, delay p99, ms": 50, "Paced, cores": 1, "Peak memory, MB": 850}
_AT_MOST_ON_32_PARTITIONS = {"Paced, cores": 1.2}
_BEHIND_MS = 1000  # a contender that does not keep the pace uses fewer cores for it

Entrant = Callable[[Path, Playback], Contender]


async def race(
    entrant: Entrant,
    fixture: Fixture,
    burst: int,
    rate: int,
    *,
    to_topic: bool,
    phases: Collection[str] = PHASES,
) -> Figures:
    """The backfill is run even if it is not among `phases`, since commits need synced repos."""
    figures: Figures = {}
    async with (
        staged(entrant, Playback([fixture])) as contender,
        started(contender, to_topic=to_topic, keep=True) as trial,
    ):
        start_up = sum(contender.meter.cpu().values())
        backfill = await trial.backfill()
        if "backfill" in phases:
            figures |= {
                "Backfill, records per CPU-second": backfill.count / backfill.cpu_seconds,
                "Backfill, records/s": backfill.rate,
                **by_process("us a record", backfill.cpu, 1e6 / backfill.count),
            }
        if "burst" in phases:
            live = await trial.burst(burst)
            figures |= {
                "Live, commits per CPU-second": live.count / live.cpu_seconds,
                "Live, commits/s": live.rate,
                **by_process("us a commit", live.cpu, 1e6 / live.count),
            }
        if "paced" in phases:
            paced, delays = await trial.paced(len(fixture.frames) - burst, rate)
            figures |= {
                "Paced, delay p50, ms": percentile(delays, 0.5),
                "Paced, delay p99, ms": percentile(delays, 0.99),
                "Paced, longest delay, ms": max(delays) * 1000,
                "Paced, cores": paced.cores,
                **by_process("Paced, cores", paced.cpu, 1 / paced.seconds),
            }
    if checksum(trial.reader.fold().items()) != fixture.checksum_after(contender.playback.released):
        raise Failed(f"The events of {contender.name} do not fold to the fixture's records.")
    figures |= {
        "Peak memory, MB": contender.meter.peak,
        "Start-up, s": contender.seconds_to_healthy,
        "Start-up, CPU-seconds": start_up,
        "Events read": trial.reader.count,
        **by_process("Peak MB", contender.meter.peaks),
    }
    return dict(sorted(figures.items(), key=lambda row: ": " in row[0]))  # by process comes last


def against_goals(medians: Columns, options: Sequence[str], *, usual_sizes: bool) -> list[str]:
    """A line for each ratio to Tap, and for each goal that applies to this race."""
    ours, tap = medians.get("channel", {}), medians.get("tap", {})
    by_default = usual_sizes and not options
    limits: Mapping[str, float] = _AT_MOST if by_default else {}
    if usual_sizes and " ".join(options) == "--partitions repos=32":
        limits = _AT_MOST_ON_32_PARTITIONS
    lines = []
    for name, goal in _TIMES_TAP.items():
        if name in ours and name in tap:
            ratio = ours[name] / tap[name]
            verdict = f" (goal {goal}: {'met' if ratio >= goal else 'missed'})"
            lines.append(f"{name}: {ratio:.2f} x Tap{verdict if by_default else ''}")
    for name, goal in limits.items():
        if name in ours:
            verdict = "met" if ours[name] <= goal else "missed"
            if name == "Paced, cores" and ours["Paced, delay p99, ms"] > _BEHIND_MS:
                verdict = "missed, as it fell behind"
            lines.append(f"{name}: {ours[name]:,.2f} (goal {goal}: {verdict})")
    return lines


@click.command()
@tap_option
@click.option(
    "--only",
    type=click.Choice(["channel", "topic", "tap"]),
    multiple=True,
    help="Run just this: Standpipe to /channel, Standpipe to the topic, or Tap.",
)
@click.option(
    "--phase",
    "phases",
    type=click.Choice(PHASES),
    multiple=True,
    default=PHASES,
    help="Measure just this. The repos are always synced first.",
)
@click.option(
    "--real-frames",
    is_flag=True,
    help="Frames of real size, from deep trees, in more repos than the caches hold.",
)
@size_option("--runs", 3, "Runs of each; the table has their medians.")
@click.option("--repos", type=POSITIVE, help=f"Repos: {REPOS}, or {DEEP_REPOS} with --real-frames.")
@click.option("--records", type=POSITIVE, help=f"Records in all of them: {RECORDS}.")
@size_option("--burst", BURST, "Commits sent as fast as they are taken.")
@size_option("--rate", RATE, "Commits a second in the paced phase.")
@size_option("--seconds", SECONDS, "Length of the paced phase.")
@json_option
@click.argument("options", nargs=-1)
def main(
    tap: Path | None,
    only: tuple[str, ...],
    phases: tuple[str, ...],
    real_frames: bool,
    runs: int,
    repos: int | None,
    records: int | None,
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
    commits = burst + rate * seconds
    if not real_frames:
        recipe = Recipe(repos or REPOS, records or RECORDS, commits)
    elif records:
        raise click.UsageError("With --real-frames, the trees' depth sets --records.")
    else:
        recipe = Recipe(repos or DEEP_REPOS, 0, commits, deep=True)
    (fixture,) = load(recipe)
    results: dict[str, list[Figures]] = {name: [] for name in only or entrants}
    # In turns, so that a machine whose speed drifts treats all alike.
    for run in range(runs):
        for name, figures in results.items():
            print(f"Run {run + 1} of {runs}: {name}", file=sys.stderr)
            to_topic = name == "topic"
            lap = race(entrants[name], fixture, burst, rate, to_topic=to_topic, phases=phases)
            figures.append(measure(lap))
    medians = {
        name: {row: median(each.get(row, 0) for each in laps) for row in laps[0]}
        for name, laps in results.items()
    }
    usual_sizes = (recipe[:2], burst, rate) == ((REPOS, RECORDS), BURST, RATE)
    goals = against_goals(medians, options, usual_sizes=usual_sizes)
    show(medians, as_json=as_json, runs=results, goals=goals)
    if goals and not as_json:
        print("", *goals, sep="\n")


if __name__ == "__main__":
    main()
