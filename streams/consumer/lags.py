"""How far each consumer group of `events` is behind, seen from outside."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import errors

from streams.consumer.offsets import CommittedOffset
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import Offsets, Reader, open_reader
from streams.settings import KafkaSettings

_UNRELATED_FOR = 600  # seconds for which a group that reads other topics is not asked about
_FIRST_BATCH_BYTES = 1024  # a broker sends at least one batch, whatever its size


class GroupLag(NamedTuple):
    group: str
    events: int  # counted in offsets, so never too few
    seconds: float  # for how long it has left something unread


class GroupLags:
    """Kafka lists only the groups that the login may describe."""

    def __init__(self, settings: KafkaSettings, admin: Any, reader: Reader) -> None:
        self.refused = False  # whether the last `measure` was denied some group, or the list
        self._settings = settings
        self._admin = admin
        self._reader = reader
        self._unrelated: dict[str, float] = {}
        self._written_at: dict[tuple[int, int], float] = {}  # by partition and offset
        self._nothing_until: dict[tuple[int, int], int] = {}

    async def measure(self, always: str) -> list[GroupLag]:
        """Each group that has committed in `events`. `always` is asked about even if unlisted."""
        self.refused, now = False, time.time()
        self._unrelated = {name: at for name, at in self._unrelated.items() if at > now}
        names = {always, *await self._names()} - self._unrelated.keys()
        groups = {name: found for name in sorted(names) if (found := await self._offsets(name))}
        if not groups:
            return []
        ends = await self._reader.ends()
        places = {(n, each.offset) for found in groups.values() for n, each in found.items()}
        await self._date(places, ends)
        return [self._lag(name, found, ends, now) for name, found in groups.items()]

    async def _names(self) -> list[str]:
        try:
            return [name for name, *_ in await self._admin.list_consumer_groups()]
        except (errors.ClusterAuthorizationFailedError, errors.GroupAuthorizationFailedError):
            self.refused = True
            return []

    async def _offsets(self, name: str) -> dict[int, CommittedOffset]:
        try:
            found = await self._admin.list_consumer_group_offsets(name)
        except errors.GroupAuthorizationFailedError:
            self.refused = True
            return {}
        topic = self._settings.topic_prefix + "events"
        offsets = {
            at.partition: CommittedOffset.restore(offset, metadata, now=0)
            for at, (offset, metadata) in found.items()
            if at.topic == topic and offset >= 0
        }
        if found and not offsets:
            self._unrelated[name] = time.time() + _UNRELATED_FOR
        return offsets

    async def _date(self, places: set[tuple[int, int]], ends: Offsets) -> None:
        """Find when the first event at or after each place was written.

        There may be none: most clients commit the offset of a transaction's last marker.
        """
        self._written_at = {at: t for at, t in self._written_at.items() if at in places}
        self._nothing_until = {at: n for at, n in self._nothing_until.items() if at in places}
        undated = [
            (number, offset)
            for number, offset in places - self._written_at.keys()
            if self._nothing_until.get((number, offset), offset) < ends.get(number, 0)
        ]
        if not undated:
            return
        # A reader of its own, because one that is left in the middle of a read goes on fetching.
        async with open_reader(
            self._settings,
            "events",
            max_partition_fetch_bytes=_FIRST_BATCH_BYTES,
            fetch_max_wait_ms=10,
        ) as reader:
            for number, offset in undated:
                async for batch in reader.read({number: offset}, ends):
                    self._written_at[number, offset] = batch[0].timestamp / 1000
                    break
                else:
                    self._nothing_until[number, offset] = ends[number]

    def _lag(
        self, name: str, offsets: Mapping[int, CommittedOffset], ends: Offsets, now: float
    ) -> GroupLag:
        events, oldest = sum(end for n, end in ends.items() if n not in offsets), now
        for number, committed in offsets.items():
            if (written_at := self._written_at.get((number, committed.offset))) is not None:
                events += committed.remaining(ends[number])
                # Our own consumers say until when they have seen every delete.
                oldest = min(oldest, committed.as_of or written_at)
        return GroupLag(name, events, now - oldest)


@asynccontextmanager
async def open_group_lags(settings: KafkaSettings) -> AsyncIterator[GroupLags]:
    """Between two measurements it sends Kafka nothing."""
    async with (
        clients.admin(settings) as admin,
        open_reader(settings, "events", consumer_timeout_ms=60_000) as reader,
    ):
        yield GroupLags(settings, admin, reader)
