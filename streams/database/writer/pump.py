"""Moving events from the topic to the tables, for as long as nothing changes under the writer.

One task reads and folds events while the other commits what was folded before. So a lone change is
written at once, and a backlog in transactions as large as `MAX_WEIGHT`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from streams import metrics
from streams.consumer.feed import Feed, FeedMoved, FeedStretch
from streams.consumer.offsets import CommittedOffset
from streams.consumer.tails import PAUSE
from streams.database.engines.thread import SessionThread
from streams.database.errors import DatabaseConflict
from streams.database.lexicons.catalog import Lexicons
from streams.database.positions import StoredPosition
from streams.database.writer import commits, lineage, validation
from streams.database.writer.changes import MAX_WEIGHT, Changes
from streams.database.writer.commits import Standing
from streams.runtime.kafka.clients import Record
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.tasks import until_one_ends

log = logging.getLogger(__name__)

_FETCH = 256  # records; few, because each may have 2 MiB
_IDLE_LOOK = 2  # seconds between looks at a database to which nothing is written
_LOG_CHECK = 10  # and between checks that the log is the one that was read
_CLOCK_SLACK = 300
# SQLite has no queue for its lock: a waiting program tries again each 100 ms.
_TURN, _GAP = 3, 0.11


class Pump:
    """`run` raises `FeedMoved` or `DatabaseConflict` when it is time for a new one."""

    def __init__(
        self,
        feed: Feed,
        database: SessionThread,
        logs: PartitionLogs,
        standing: Standing,
        *,
        tombstone_life: float,
        shares_lock: bool,
        on_success: Callable[[], None],
    ) -> None:
        self._feed, self._database, self._logs = feed, database, logs
        self._standing = standing  # as committed
        self._read = {number: standing.places[number] for number in feed.owned}
        self._moved: set[int] = set()  # the partitions in which `_read` is ahead of the database
        self._lexicons = Lexicons.restore(standing.meta.get(validation.LEXICONS, ""))
        self._changes = self._no_changes()
        self._news, self._room, self._committed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._began = time.time()
        self._life, self._shares_lock, self._on_success = tombstone_life, shares_lock, on_success

    async def run(self) -> None:
        await until_one_ends(self._fold(), self._write(), self._check(), self._mirror())

    async def _fold(self) -> None:
        stretches: list[FeedStretch] = []
        while True:
            # A transaction's marker moves the position without ending the wait.
            stretches = await self._feed.fetch(_FETCH, 0.02 if stretches else 0.5)
            for stretch in stretches:
                await self._take(stretch)
            await asyncio.sleep(0)

    async def _take(self, stretch: FeedStretch) -> None:
        number, messages = stretch.partition, stretch.records
        if messages and self._may_follow_a_loss(messages[0]):
            await self._require_same_log([self._read[number]])
        for message in messages:
            self._changes.add(message)
            if self._changes.weight >= MAX_WEIGHT:
                self._note(number, message.offset + 1, message)
                self._room.clear()
                await self._room.wait()
        self._note(number, stretch.next_offset, messages[-1] if messages else None)

    def _note(self, number: int, next_offset: int, last: Record | None) -> None:
        place = self._read[number]._replace(next_offset=next_offset)
        if last:
            place = place._replace(
                as_of=max(place.as_of, min(last.timestamp / 1000, time.time())),
                last_offset=last.offset,
                last_timestamp=last.timestamp,
                last_checksum=lineage.checksum(last),
            )
        self._move(place)

    def _move(self, place: StoredPosition) -> None:
        self._read[place.partition] = place
        self._moved.add(place.partition)
        self._news.set()

    def _may_follow_a_loss(self, message: Record) -> bool:
        """A broker that lost the log's end was away for a while, and what follows is new."""
        written, place = message.timestamp / 1000, self._read[message.partition]
        is_new = written > self._began - _CLOCK_SLACK
        return is_new and place.next_offset > 0 and written - place.last_timestamp / 1000 > PAUSE

    async def _require_same_log(self, places: list[StoredPosition]) -> dict[int, int]:
        ends = await lineage.stable_ends(self._logs)
        if not await lineage.is_same_log(self._logs, ends, places):
            raise FeedMoved
        return ends

    async def _write(self) -> None:
        call, turn_began = self._database.call, time.monotonic()
        while True:
            if not (self._moved or self._standing.has_chores):
                self._news.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_LOOK):
                        await self._news.wait()
            if self._moved:
                await self._commit()
            else:
                self._learn(await call(commits.look_again, self._standing))
            if self._standing.has_chores:
                self._learn(await call(commits.do_chore, self._standing, self._lexicons))
            is_busy = self._changes.weight > MAX_WEIGHT / 10 or self._standing.has_chores
            if not (is_busy and self._shares_lock):
                turn_began = time.monotonic()
            elif time.monotonic() - turn_began > _TURN:
                await asyncio.sleep(_GAP)
                turn_began = time.monotonic()

    async def _commit(self) -> None:
        changes, self._changes = self._changes, self._no_changes()
        moved, self._moved = {number: self._read[number] for number in self._moved}, set()
        self._room.set()
        self._learn(
            await self._database.call(commits.commit, self._standing, moved, changes), moved
        )
        self._committed.set()
        self._on_success()
        metrics.DATABASE_EVENTS.add(amount=changes.events)
        invalid = sum(bool(each and each.invalid) for each in changes.records.values())
        metrics.DATABASE_INVALID.add(amount=invalid)
        if changes.unreadable:
            log.warning(
                "Passed over %d messages of the events topic that are not Standpipe's, the first "
                "at offset %d of partition %d: see that nothing else writes to it",
                len(changes.unreadable),
                changes.unreadable[0].offset,
                changes.unreadable[0].partition,
            )

    def _learn(self, now: Standing, moved: Collection[int] = ()) -> None:
        """Raises `DatabaseConflict` if somebody else has moved one of our partitions."""
        for number in self._read.keys() - set(moved):
            if now.places[number].next_offset != self._standing.places[number].next_offset:
                raise DatabaseConflict(f"The database's offset of partition {number} has changed.")
        self._standing = now

    async def _check(self) -> None:
        """Notice a log that has changed though nothing comes, and keep an idle `as_of` fresh."""
        while True:
            now = time.time()
            ends = await self._require_same_log(list(self._read.values()))
            for number, place in self._read.items():
                is_old = now - place.as_of > min(600, self._life / 100)
                if is_old and place.next_offset >= ends[number]:
                    self._move(place._replace(as_of=now))
            if all(self._standing.places[n].next_offset >= ends[n] for n in self._read):
                self._on_success()
            await asyncio.sleep(_LOG_CHECK)

    async def _mirror(self) -> None:
        while True:
            self._committed.clear()
            places = [self._standing.places[number] for number in self._read]
            await self._feed.mirror(
                {p.partition: CommittedOffset(read=p.next_offset, as_of=p.as_of) for p in places}
            )
            await asyncio.sleep(1)
            await self._committed.wait()

    def _no_changes(self) -> Changes:
        return Changes(self._lexicons.why_invalid if self._lexicons.views else None)
