"""Keeping the writer going, whatever happens to the database or to Kafka, and saying what does."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterator

from streams import metrics
from streams.consumer.feed import Feed, FeedMoved, open_feed, topic_identity
from streams.database import problems
from streams.database.engines.thread import SessionThread
from streams.database.errors import DatabaseAway, DatabaseConflict, DatabaseFailure
from streams.database.lexicons.catalog import Lexicons
from streams.database.location import DatabaseLocation
from streams.database.writer import commits, lineage, refill, validation
from streams.database.writer.commits import Standing
from streams.database.writer.pump import Pump
from streams.logs import LastingConditions
from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka.admin.tombstones import TombstoneLife
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import Offsets
from streams.settings import Settings
from streams.views.problems import Problem

log = logging.getLogger(__name__)

GROUP = "database"
_RETRY = 1.0
_SILENCE = 60  # seconds for which a transaction may be under way


class DatabaseKeeper:
    def __init__(
        self,
        settings: Settings,
        location: DatabaseLocation,
        database: SessionThread,
        lexicons: Lexicons,
    ) -> None:
        self.partitions: list[int] = []  # of `events`, that this writer has
        self.has_begun = False
        self._settings, self._location, self._database = settings, location, database
        self._lexicons, self._since = lexicons, time.time()
        self._life = TombstoneLife(settings, "events")
        self._trouble: Problem | None = None
        self._conditions = LastingConditions(log)

    async def run(self) -> None:
        """Until it is cancelled."""
        metrics.DATABASE_EVENTS.add(amount=0)
        metrics.DATABASE_INVALID.add(amount=0)
        while True:
            try:
                async with PartitionLogs(self._settings) as logs:
                    await self._follow(logs)
            except DatabaseFailure as failure:
                self._fail(problems.of_failure(failure, self._location))
            except KAFKA_ERRORS as error:
                self._fail(problems.of_kafka(error, self._location))
            self.partitions = []
            await asyncio.sleep(_RETRY)

    def problems(self) -> Iterator[Problem]:
        if (seconds := self._database.busy_seconds) > _SILENCE:
            silence = DatabaseAway(f"The database {self._location} has not answered for a minute.")
            yield problems.of_failure(silence, self._location, time.time() - seconds)
        elif self._trouble:
            yield self._trouble

    async def _follow(self, logs: PartitionLogs) -> None:
        settings = self._settings
        deployment = await self._prepare(logs)
        # SQLite has one writer, which need not wait for a group to notice that the last has died.
        sink = hashlib.sha256(self._location.name.encode()).hexdigest()[:16]
        group = settings.topic_prefix + GROUP
        async with open_feed(settings, group, sink if self._location.url else None) as feed:
            while True:
                try:
                    await self._pump(feed, logs, deployment)
                except (FeedMoved, DatabaseConflict) as news:
                    log.debug("Going back to the database's offsets: %r", news)
                    await asyncio.sleep(0.05)
                    deployment = await self._prepare(logs, deployment)

    async def _prepare(self, logs: PartitionLogs, known: str | None = None) -> str:
        """Returns the deployment's id in the database, which is checked unless it is `known`."""
        if (
            not known
            or (await self._database.call(commits.look)).meta.get(lineage.DEPLOYMENT) != known
        ):
            known = await lineage.claim(self._settings, self._database, logs)
        await self._database.call(validation.install, self._lexicons, self._since)
        return known

    async def _pump(self, feed: Feed, logs: PartitionLogs, deployment: str) -> None:
        await feed.join()
        owned = feed.owned
        standing = await self._database.call(commits.look)
        if standing.meta.get(lineage.DEPLOYMENT) != deployment:
            raise DatabaseConflict("It has been replaced.")
        ends = await lineage.stable_ends(logs)
        if len(ends) != feed.reader.partitions:
            raise TopicsUnfit("The events topic has changed its number of partitions.")
        topic = await topic_identity(self._settings, len(ends))
        if reason := await self._why_start_over(logs, standing, topic, ends, owned):
            standing = await self._database.call(commits.start_over, standing, topic, ends, reason)
            if refill.REASON in standing.meta:
                log.warning("%s", problems.refilling(self._location, reason).message)
        starts = await feed.reader.starts()
        if feed.owned != owned:
            raise FeedMoved
        feed.start({n: max(starts[n], standing.places[n].next_offset) for n in owned})
        if not self.has_begun:
            log.info("Writing to the database %s", self._location)
        self.partitions, self.has_begun = owned, True
        await Pump(
            feed,
            self._database,
            logs,
            standing,
            tombstone_life=self._life.seconds,
            shares_lock=not self._location.url,
            on_success=self._succeed,
        ).run()

    async def _why_start_over(
        self, logs: PartitionLogs, standing: Standing, topic: str, ends: Offsets, owned: list[int]
    ) -> str | None:
        life = await self._life.refresh()
        if not standing.places:
            return "it has no offsets"
        if standing.places.keys() != ends.keys() or standing.meta.get(lineage.TOPIC) != topic:
            return "the topic has moved"
        places = [standing.places[number] for number in owned]
        if any(p.next_offset < ends[p.partition] and time.time() - p.as_of > life for p in places):
            return "it was further behind than deletes are kept"
        if not await lineage.is_same_log(logs, ends, places):
            return "the topic no longer has the last event that it read"
        return None

    def _fail(self, problem: Problem) -> None:
        if self._trouble:
            problem.since = self._trouble.since
        self._trouble = problem
        self._conditions.holds(problem.kind, f"{problem.message} {problem.remedy}", time.time())

    def _succeed(self) -> None:
        if self._trouble:
            self._trouble = None
            self._conditions = LastingConditions(log)
            log.info("The database %s is being written again", self._location)
