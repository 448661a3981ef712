"""Whether the database keeps up, judged by its own offsets and not by what its writers say."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from streams import metrics
from streams.database import problems
from streams.database.errors import DatabaseAway, DatabaseEmpty, DatabaseFailure, DatabaseSlow
from streams.database.location import DatabaseLocation
from streams.database.queries.pool import QueryPool
from streams.database.writer import commits, lineage, refill, validation
from streams.runtime.cluster.control import Control
from streams.runtime.cluster.peers import Peers
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.views.database import DatabaseView
from streams.views.problems import Problem

BEHIND_AFTER = 10  # seconds for which it may lag, or lack a writer, without that being a problem
_TIMEOUT = 2
_MOST_SIGHTINGS = 2000


class DatabaseLag:
    """How long the oldest end of the topic that was seen has gone without being reached."""

    def __init__(self) -> None:
        self._unreached: deque[tuple[float, Mapping[int, int]]] = deque()

    def measure(
        self, ends: Mapping[int, int], reached: Mapping[int, int], now: float
    ) -> tuple[int, float]:
        """In events and in seconds."""

        def short_of(offsets: Mapping[int, int]) -> int:
            return sum(max(0, end - reached.get(number, 0)) for number, end in offsets.items())

        if not short_of(ends):
            self._unreached.clear()
            return 0, 0
        if len(self._unreached) >= _MOST_SIGHTINGS:
            self._unreached.pop()
        self._unreached.append((now, ends))
        while not short_of(self._unreached[0][1]):
            self._unreached.popleft()
        return short_of(ends), now - self._unreached[0][0]


class DatabaseWatch:
    """It looks only when asked to."""

    def __init__(self) -> None:
        self._lag = DatabaseLag()
        self._unwritten_since: float | None = None

    async def look(
        self, database: QueryPool, peers: Peers, logs: PartitionLogs, control: Control
    ) -> tuple[DatabaseView, list[Problem]]:
        """The problems are those that its writers do not report themselves."""
        location, now = database.location, time.time()
        writers, (lag, meta, found) = await asyncio.gather(
            peers.statuses("database"), self._measure(database, logs)
        )
        reported = [problem for each in writers for problem in each.problems]
        taken = {number for each in writers for number in each.working}
        if reported or (writers and len(taken) >= peers.partitions("database")):
            self._unwritten_since = None
        else:
            self._unwritten_since = since = self._unwritten_since or now
            if now - since > BEHIND_AFTER:
                found.insert(0, await _why_unwritten(location, meta, control, since))
        events, seconds = lag or (None, None)
        usual = "up-to-date" if events == 0 else "catching-up"
        state = _state([*reported, *found]) or ("starting" if self._unwritten_since else usual)
        if events and seconds and seconds > BEHIND_AFTER and not (reported or found):
            found.append(problems.behind(location, events, now - seconds))
        if seconds is not None:
            metrics.DATABASE_LAG.set(seconds)
        view = DatabaseView(name=location.name, state=state, lag_events=events, lag_seconds=seconds)
        return view, found

    async def _measure(
        self, database: QueryPool, logs: PartitionLogs
    ) -> tuple[tuple[int, float] | None, Mapping[str, str], list[Problem]]:
        location, ends, now = database.location, None, time.time()
        with suppress(*KAFKA_ERRORS):
            ends = await asyncio.wait_for(lineage.stable_ends(logs), _TIMEOUT)
        try:
            standing = await asyncio.wait_for(database.ask(commits.look), _TIMEOUT)
        except DatabaseEmpty:
            standing = commits.Standing({}, {})
        except (TimeoutError, DatabaseSlow):
            silence = DatabaseAway(f"The database {location} does not answer in time.")
            return None, {}, [problems.of_failure(silence, location)]
        except DatabaseFailure as failure:
            return None, {}, [problems.of_failure(failure, location)]
        reached = {number: place.next_offset for number, place in standing.places.items()}
        lag = None if ends is None else self._lag.measure(ends, reached, now)
        return lag, standing.meta, list(_chores(location, standing.meta))


async def _why_unwritten(
    location: DatabaseLocation, meta: Mapping[str, str], control: Control, since: float
) -> Problem:
    """A worker that refuses the database at its start does not stay to say so."""
    with suppress(*KAFKA_ERRORS):
        documents = await asyncio.wait_for(control.documents(), _TIMEOUT)
        if (theirs := meta.get(lineage.DEPLOYMENT)) and lineage.KEY + theirs not in documents:
            return problems.of_failure(lineage.refusal(location.name), location, since)
    return problems.no_writer(location, since)


def _chores(location: DatabaseLocation, meta: Mapping[str, str]) -> Iterator[Problem]:
    if reason := meta.get(refill.REASON):
        yield problems.refilling(location, reason)
    if validation.REVALIDATE in meta:
        yield problems.validating(location)


def _state(found: Iterable[Problem]) -> str | None:
    return next((each.kind.removeprefix("database-") for each in found), None)
