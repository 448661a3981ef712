"""Every condition that keeps wanted records from a consumer: gathered, merged, counted, logged."""

import asyncio
import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from streams import metrics
from streams.gateway.worker_queries import WorkerQueries
from streams.logs import LastingConditions
from streams.runtime.cluster.peers import Unavailable
from streams.scope import Activity
from streams.settings import StatefulRole
from streams.views.problems import Problem, Problems

log = logging.getLogger(__name__)

_START_SECONDS = 60  # for which a deployment that has yet to be healthy is only starting
_QUERY_SECONDS = 3
_LOW_BYTES, _LOW_SHARE = 1 << 30, 0.05  # a disk is nearly full below both
_PAUSES = {
    Activity.CRAWL: "no repos are listed",
    Activity.BACKFILL: "no repos are fetched",
    Activity.FIREHOSE: "no live changes arrive",
}


def sentence(problem: Problem) -> str:
    if problem.count > 1:
        return f"{problem.message.removesuffix('.')} ({problem.count:,} in all)."
    return problem.message


def merged(problems: Iterable[Problem]) -> list[Problem]:
    """One for each kind and subject, in the words of the oldest; the oldest come first."""
    found: dict[tuple[str, str], Problem] = {}
    for each in sorted(problems, key=lambda problem: problem.since):
        if first := found.get(key := (each.kind, each.subject)):
            first.count += each.count
        else:
            found[key] = each.model_copy()
    return list(found.values())


def pauses(paused: Iterable[Activity], now: float) -> Iterator[Problem]:
    for activity in sorted(paused):
        yield Problem(
            kind="paused",
            subject=activity,
            since=now,
            message=f"An operator has paused the {activity}, so {_PAUSES[activity]}.",
            remedy=f"Run `standpipe resume {activity}`.",
        )


def disk(data_dir: Path, now: float) -> Iterator[Problem]:
    """Under `run`, the gateway's folder may not exist, and lies beside the embedded broker's."""
    folder = data_dir if data_dir.exists() else data_dir.parent
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return
    if usage.free < min(_LOW_BYTES, _LOW_SHARE * usage.total):
        yield Problem(
            kind="disk-nearly-full",
            since=now,
            message=f"The disk of {folder.resolve()} has only {usage.free / 1e6:,.0f} MB left.",
            remedy="Free some space there, or enlarge the disk.",
        )


class RoleProblems:
    """What the roles say. While a partition cannot answer, its last answer stands."""

    def __init__(self, workers: WorkerQueries) -> None:
        self._peers = workers.peers
        self._answers: dict[tuple[str, int], list[Problem]] = {}

    async def gather(self) -> list[Problem]:
        asked = []
        for role in get_args(StatefulRole):
            with suppress(Unavailable):
                asked += [self._ask(role, number) for number in range(self._peers.partitions(role))]
        of_workers, _ = await asyncio.gather(self._peers.problems(), asyncio.gather(*asked))
        return [*of_workers, *(each for answer in self._answers.values() for each in answer)]

    async def _ask(self, role: str, partition: int) -> None:
        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                answer = await self._peers.ask(role, "problems", partition=partition)
            self._answers[role, partition] = Problems.model_validate(answer).items
        except (Unavailable, TimeoutError) as error:
            if "no such query" in str(error):  # a worker of an earlier release
                self._answers.pop((role, partition), None)


class ProblemLedger:
    """The problems that hold. One that is found afresh each time keeps its first `since`."""

    def __init__(self, now: float) -> None:
        self.updated_at = 0.0
        self._open: dict[str, Problem] = {}
        self._conditions = LastingConditions(log)
        self._quiet_until = now + _START_SECONDS
        self._kinds = {"kafka-away"}  # so that the metric is there before any problem is

    def update(self, found: Iterable[Problem], now: float, *, healthy: bool) -> list[Problem]:
        before, self._open = self._open, {f"{p.kind} {p.subject}": p for p in merged(found)}
        self.updated_at = now
        if healthy:
            self._quiet_until = 0
        for name, problem in self._open.items():
            if name in before:
                problem.since = min(problem.since, before[name].since)
            if now >= self._quiet_until:
                self._conditions.holds(name, f"{sentence(problem)} {problem.remedy}", now)
        for name in before.keys() - self._open.keys():
            self._conditions.ended(name, f"This problem is over: {before[name].message}")
        counts = Counter(problem.kind for problem in self._open.values())
        self._kinds |= counts.keys()
        for kind in self._kinds:
            metrics.PROBLEMS.set(counts[kind], kind)
        return sorted(self._open.values(), key=lambda problem: problem.since)
