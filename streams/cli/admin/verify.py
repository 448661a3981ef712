"""`standpipe verify`."""

import asyncio
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import click

from streams.cli.admin import compare
from streams.cli.admin.compare import Copy, Difference, FetchFailed, TopicCopies
from streams.cli.admin.repos import send_dids
from streams.cli.connect import kafka, remote
from streams.cli.connect.remote import Remote
from streams.cli.errors import UsageError
from streams.cli.output.humanize import counted
from streams.cli.settings import options
from streams.net.client import Client
from streams.runtime.kafka.reader import open_reader
from streams.scope import Config
from streams.settings import Settings

SAMPLED_FROM = 200_000  # repos listed, at most, to draw a sample from
_AT_ONCE = 4
_SHOWN = 20  # differences of one repo, for people


@dataclass
class Comparison:
    did: str
    records: int = 0
    differences: list[Difference] = field(default_factory=list)
    error: str = ""

    @property
    def result(self) -> Literal["same", "differs", "unchecked"]:
        return "unchecked" if self.error else "differs" if self.differences else "same"


@remote.command(
    more=(*options.CONNECTION, *remote.RESOLVING, "plc", "grants_file", "max_export_bytes"),
    needs_broker=True,
)
@click.argument("names", nargs=-1, metavar="[DID-OR-HANDLE]...")
@remote.file_option
@click.option("--sample", type=click.IntRange(min=1), metavar="N", help="N active repos at random.")
@click.option("--repair", is_flag=True, help="Queue a resync of each repo that differs.")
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
    repair: bool,
    settle: float,
) -> None:
    """Fetch repos afresh, and compare them with what the topic folds to.

    The exit code is 0 if all are the same, 1 if any differs, and 3 if none differs but some could
    not be checked.
    """
    if bool(names or file) == bool(sample):
        raise UsageError("Say what to verify with just one of these: DIDs or handles, --sample N.")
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
    kafka.complete(_compare(comparisons, to.settings, config, settle))

    differing = [each.did for each in comparisons if each.result == "differs"]
    if repair:
        send_dids(to, "/admin/resync", differing)
    data = [
        vars(each)
        | {
            "result": each.result,
            "differences": [difference._asdict() for difference in each.differences],
            "resync_queued": repair and each.result == "differs",
        }
        for each in comparisons
    ]
    to.answer(data, *_report(comparisons, repair))
    sys.exit(1 if differing else 3 if any(each.error for each in comparisons) else 0)


async def _compare(
    comparisons: list[Comparison], settings: Settings, config: Config, settle: float
) -> None:
    """Fill in `comparisons`.

    A repo that is being written to differs for a moment, in other records each time. So a
    difference counts only if a second check finds it too.
    """
    permits = asyncio.Semaphore(_AT_ONCE)
    truths: dict[str, Copy] = {}

    async def fetch(comparison: Comparison) -> None:
        try:
            async with permits:
                truth = await compare.fetch(client, settings, comparison.did, config.scope.filter)
            truths[comparison.did], comparison.records = truth, len(truth.records)
        except FetchFailed as why:
            comparison.error, comparison.differences = str(why), []

    async def check(at: list[Comparison], pause: float) -> dict[str, list[Difference]]:
        await asyncio.gather(*map(fetch, at))
        await asyncio.sleep(pause)
        await topic.catch_up()
        return {
            each.did: [] if each.error else [*topic.copies[each.did].differences(truths[each.did])]
            for each in at
        }

    checkable = [each for each in comparisons if not each.error]
    async with Client(settings) as client, open_reader(settings, "events") as reader:
        client.trust(config.sources)
        topic = TopicCopies(reader, [each.did for each in checkable])
        first = await check(checkable, 0)
        if suspects := [each for each in checkable if first[each.did]]:
            second = await check(suspects, settle)
            for each in suspects:
                paths = {difference.path for difference in first[each.did]}
                each.differences = [found for found in second[each.did] if found.path in paths]


def _report(comparisons: list[Comparison], repair: bool) -> Iterator[str]:
    for each in comparisons:
        if each.error:
            yield f"{each.did}: not checked, as {each.error}"
        elif not each.differences:
            yield f"{each.did}: the same, {counted(each.records, 'record')}"
        else:
            yield f"{each.did}: {counted(len(each.differences), 'difference')}"
            for path, problem in each.differences[:_SHOWN]:
                yield f"  {path}: {problem}" if path else f"  {problem}"
            if more := each.differences[_SHOWN:]:
                yield f"  and {len(more):,} more, which --json lists"
    results = [each.result for each in comparisons]
    yield (
        f"Of {counted(len(results), 'repo')}: {results.count('same'):,} the same, "
        f"{results.count('differs'):,} different, {results.count('unchecked'):,} not checked."
    )
    if "differs" in results:
        yield "A resync of those that differ is queued." if repair else "--repair queues a resync."
