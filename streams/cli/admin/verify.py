"""`standpipe verify`."""

import asyncio
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

import click

from streams.cli.admin import compare
from streams.cli.admin.compare import (
    Comparison,
    Difference,
    FetchedRepo,
    FetchFailed,
    TopicCopies,
    Wanted,
)
from streams.cli.admin.host_jobs import HostJobs
from streams.cli.admin.verify_all import PartitionCheck
from streams.cli.connect import kafka, remote
from streams.cli.connect.partition_copy import CHANGELOG, partition_copy
from streams.cli.connect.remote import Remote
from streams.cli.errors import UsageError
from streams.cli.output.humanize import counted
from streams.cli.settings import options
from streams.messages import Priority
from streams.net.client import Client
from streams.runtime.api.step import partition_for
from streams.runtime.cluster.control import Control
from streams.runtime.kafka import provision
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import open_reader
from streams.scope import Config
from streams.settings import Settings

SAMPLED_FROM = 200_000  # repos listed, at most, to draw a sample from
_AT_ONCE = 4
_SHOWN = 20  # differences of one repo, for people
_LISTED = 1000  # repos of each result, with `--all`
_PROGRESS_INTERVAL = 2
_PATIENCE = 120  # seconds for a repo that was named, when the instance fetches it


class _Tally:
    """Counts results, and keeps those of `--all` that are worth listing, up to a limit."""

    def __init__(self) -> None:
        self.results: Counter[str] = Counter()
        self.listed: list[Comparison] = []
        self._said_at = time.monotonic()

    def add(self, comparison: Comparison) -> None:
        result = comparison.result
        self.results[result] += 1
        if result != "same" and self.results[result] <= _LISTED:
            comparison.more += len(comparison.differences[_SHOWN:])
            del comparison.differences[_SHOWN:]
            self.listed.append(comparison)

    def progress(self, where: str, line: str) -> None:
        if time.monotonic() - self._said_at > _PROGRESS_INTERVAL:
            self._said_at = time.monotonic()
            click.echo(f"{where}: {line}. {_totals(self.results)}", err=True)


@remote.command(
    more=(*options.CONNECTION, *remote.RESOLVING, "plc", "grants_file", "max_export_bytes"),
    needs_broker=True,
)
@click.argument("names", nargs=-1, metavar="[DID-OR-HANDLE]...")
@remote.file_option
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="N active repos at random.")
@click.option("--all", "everything", is_flag=True, help="Every repo; the instance fetches them.")
@click.option("--quick", is_flag=True, help="With --all: compare with the record index only.")
@click.option("--repair", is_flag=True, help="Mend the topic for each repo that differs.")
@click.option(
    "--settle",
    type=options.DurationParam(),
    default="3s",
    help="How long a recent change may take to reach the topic.  [3s]",
)
def verify(
    to: Remote,
    names: tuple[str, ...],
    file: Path | None,
    sample: int | None,
    everything: bool,
    quick: bool,
    repair: bool,
    settle: float,
) -> None:
    """Fetch repos afresh, and compare them with what the topic folds to.

    The exit code is 0 if all are the same, 1 if any differs, and 3 if none differs but some could
    not be checked.
    """
    if bool(names or file) + bool(sample) + everything != 1:
        raise UsageError(
            "Say what to verify with just one of these: DIDs or handles, --sample N, --all."
        )
    if quick and not everything:
        raise UsageError("--quick goes with --all.")
    if everything:
        tally = kafka.complete(_compare_all(to.settings, settle, quick=quick, repair=repair))
        counts = {result: tally.results[result] for result in ("same", "differs", "unchecked")}
        data = counts | {"repos": [_as_json(each, repair) for each in tally.listed]}
        to.answer(data, *_report(tally.listed, tally.results, repair))
        _exit(tally.results)
    config = Config.model_validate(to.admin.get("/admin/config"))
    if sample:
        active = [
            repo["did"] for repo in to.admin.items("/admin/repos", SAMPLED_FROM, state="active")
        ]
        comparisons = [Comparison(did) for did in random.sample(active, min(sample, len(active)))]
    else:
        comparisons = [
            Comparison(did, error="" if to.tracks(did) else "it is not tracked")
            for did in to.dids(names, file)
        ]
    histories = {
        each.did: to.admin.get(f"/admin/why/{quote(each.did, safe='')}")["repo"]["history_until"]
        for each in comparisons
        if config.no_backfill and not each.error
    }
    kafka.complete(_compare(comparisons, to.settings, config, histories, settle, repair=repair))
    results = Counter[str](each.result for each in comparisons)
    to.answer([_as_json(e, repair) for e in comparisons], *_report(comparisons, results, repair))
    _exit(results)


def _exit(results: Counter[str]) -> NoReturn:
    sys.exit(1 if results["differs"] else 3 if results["unchecked"] else 0)


def _as_json(comparison: Comparison, repair: bool) -> dict[str, object]:
    return vars(comparison) | {
        "result": comparison.result,
        "differences": [{"path": e.path, "problem": e.problem} for e in comparison.differences],
        "resync_queued": repair and comparison.result == "differs",
    }


async def _compare_all(settings: Settings, settle: float, *, quick: bool, repair: bool) -> _Tally:
    tally, count = _Tally(), (await provision.check(settings))[CHANGELOG]
    async with PartitionLogs(settings) as logs, Control(settings) as control:
        wanted = (await control.config()).scope.filter
        jobs = HostJobs(logs, control, wanted, Priority.BULK, settings.request_deadline)
        for number in range(count):
            progress = partial(tally.progress, f"Partition {number + 1} of {count}")
            async with partition_copy(logs, number) as copy:
                check = PartitionCheck(
                    copy, wanted, settle, control if repair else None, tally.add, progress
                )
                await check.run(None if quick else jobs)
    return tally


async def _compare(
    comparisons: list[Comparison],
    settings: Settings,
    config: Config,
    histories: dict[str, str],
    settle: float,
    *,
    repair: bool,
) -> None:
    """Fill in `comparisons`.

    A repo that is being written to differs for a moment, in other records each time. So a
    difference counts only if a second check finds it too.
    """
    permits = asyncio.Semaphore(_AT_ONCE)
    truths: dict[str, FetchedRepo] = {}

    async def fetch(comparison: Comparison) -> None:
        try:
            async with permits:
                did = comparison.did
                wanted = Wanted(config.scope.filter, histories.get(did, ""))
                partition = partition_for(did, reader.partitions)
                truth = await compare.fetch(client, settings, did, wanted, jobs, partition)
            comparison.error = "its host has lost part of it" if truth.holes else ""
            truths[did], comparison.records = truth, sum(e.due for e in truth.records.values())
        except FetchFailed as why:
            comparison.error, comparison.differences = str(why), []
            truths.pop(comparison.did, None)

    async def check(at: list[Comparison], pause: float) -> dict[str, list[Difference]]:
        await asyncio.gather(*map(fetch, at))
        await asyncio.sleep(pause)
        await topic.catch_up()
        return {
            each.did: [*topic.copies[each.did].differences(truths[each.did])]
            if each.did in truths
            else []
            for each in at
        }

    checkable = [each for each in comparisons if not each.error]
    async with (
        Client(settings) as client,
        open_reader(settings, "events") as reader,
        PartitionLogs(settings) as logs,
        Control(settings) as control,
    ):
        jobs = HostJobs(logs, control, config.scope.filter, Priority.HAND, _PATIENCE)
        client.trust(config.sources)
        topic = TopicCopies(reader, [each.did for each in checkable])
        first = await check(checkable, 0)
        if suspects := [each for each in checkable if first[each.did]]:
            second = await check(suspects, settle)
            for each in suspects:
                paths = {difference.path for difference in first[each.did]}
                each.differences = [found for found in second[each.did] if found.path in paths]
        orders = [(each.did, order) for each in checkable for order in compare.corrections(each)]
        if repair and orders:
            await control.send("repos", orders)


def _report(comparisons: list[Comparison], results: Counter[str], repair: bool) -> Iterator[str]:
    for each in comparisons:
        if each.result == "unchecked":
            yield f"{each.did}: not checked, as {each.error}"
        elif each.result == "same":
            yield f"{each.did}: the same, {counted(each.records, 'record')}"
        else:
            total = len(each.differences) + each.more
            yield f"{each.did}: {counted(total, 'difference')}"
            for path, problem, _ in each.differences[:_SHOWN]:
                yield f"  {path}: {problem}" if path else f"  {problem}"
            if total > _SHOWN:
                yield f"  and {total - _SHOWN:,} more" + ", which --json lists" * (not each.more)
    yield _totals(results)
    if results["differs"]:
        yield "A resync of those that differ is queued." if repair else "--repair mends them."


def _totals(results: Counter[str]) -> str:
    return (
        f"Of {counted(results.total(), 'repo')}: {results['same']:,} the same, "
        f"{results['differs']:,} different, {results['unchecked']:,} not checked."
    )
