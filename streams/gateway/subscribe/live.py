"""The one reader of `events` that serves every live client. It runs only while there is one."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from streams.consumer.transactions import (
    Boundary,
    LogChanged,
    TransactionFeed,
    TransactionLog,
    open_transaction_log,
)
from streams.gateway.subscribe.messages import Chunk, Outgoing
from streams.gateway.subscribe.recent import RecentChunks
from streams.gateway.subscribe.timeline import CHUNK_BYTES, REWIND_MS, Timeline
from streams.runtime.kafka import clients
from streams.runtime.kafka.admin import configs
from streams.runtime.kafka.admin.tombstones import FRESH_FOR
from streams.runtime.kafka.reader import Offsets
from streams.runtime.kafka.topics import declared, limit, overrides
from streams.settings import Settings
from streams.views.problems import Problem

log = logging.getLogger(__name__)

_FETCH_BYTES = 2 << 20
_FETCH_WAIT = 0.5
_BRIEF_WAIT = 0.001  # a fetch with no wait would queue on the connection of the replays
# Seconds between fetches. Each round costs a write to every client, so many get fewer and larger.
_PAUSE, _PAUSE_PER_CLIENT = 0.005, 0.000025
_STALLED_SECONDS = 30
_CLOCKS_SECONDS = 600  # for which a sign of clocks that differ stays a problem

# Writes events to a client that has had all before them, or returns False if it cannot take them.
Offer = Callable[[list[Outgoing]], bool]


class LiveReader:
    """`log` and `recent` are there once `opened` is set."""

    log: TransactionLog
    recent: RecentChunks

    def __init__(self, settings: Settings) -> None:
        self.clients = 0
        self.opened = asyncio.Event()
        self._settings = settings
        # By whether they want history.
        self._waiting: dict[bool, dict[Offer, asyncio.Future[tuple[Offsets, int]]]]
        self._waiting = {False: {}, True: {}}
        self._failing_since: dict[int, float] = {}
        self._clocks: Problem | None = None
        self._clocks_until = 0.0
        self._config = declared().topics["events"].config() | overrides(settings)["events"]
        self._config_until = 0.0
        self.task = asyncio.create_task(self._run())

    async def follow(self, offer: Offer, *, history: bool) -> tuple[Offsets, int]:
        """Offer all from now on until it is refused. Return the offsets and `time_us` reached."""
        refused: asyncio.Future[tuple[Offsets, int]] = asyncio.Future()
        self._waiting[history][offer] = refused
        try:
            return await refused
        finally:
            self._waiting[history].pop(offer, None)

    async def kept_ms(self, *, history: bool) -> float:
        """For how long `events` keeps every change, or with `history`, at least every delete."""
        if time.monotonic() > self._config_until:
            topic = self._settings.topic_prefix + "events"
            with suppress(configs.TopicForbidden):  # then what we ask for must do
                async with clients.admin(self._settings) as admin:
                    for found in (await configs.describe(admin, [topic])).values():
                        self._config |= found.in_force
            self._config_until = time.monotonic() + FRESH_FOR
        name = "delete.retention.ms" if history else "min.compaction.lag.ms"
        compacted = "compact" in self._config["cleanup.policy"]
        return limit(self._config[name if compacted else "retention.ms"])

    def problems(self, now: float) -> Iterator[Problem]:
        for number, since in self._failing_since.items():
            if now - since > _STALLED_SECONDS:
                yield Problem(
                    kind="subscribe-stalled",
                    since=since,
                    message=f"/subscribe cannot read partition {number} of `events`.",
                    remedy="Check the brokers. Its clients get what they missed when it is back.",
                )
        if self._clocks and now < self._clocks_until:
            yield self._clocks

    async def _run(self) -> None:
        async with open_transaction_log(self._settings) as self.log:
            start = await self.log.seek()
            self.recent = RecentChunks(start)
            self.opened.set()
            try:
                await self._read(start)
            except LogChanged:
                log.warning("`events` has lost its end, so the clients of /subscribe reconnect")

    async def _read(self, start: dict[int, Boundary]) -> None:
        timeline = Timeline(start, patient=False)
        with closing(TransactionFeed(self.log, start, _FETCH_BYTES)) as feed:
            while True:
                await feed.fetch(timeline.wanted, _BRIEF_WAIT if timeline.behind else _FETCH_WAIT)
                began = time.monotonic()
                for answer in feed.answers():
                    timeline.add(answer, began)
                    for part in answer:
                        if part.failed:
                            self._failing_since.setdefault(part.partition, time.time())
                        else:
                            self._failing_since.pop(part.partition, None)
                while chunks := self._take_some(timeline):
                    self._publish(chunks)
                    await asyncio.sleep(0)
                pause = _PAUSE + (0 if timeline.behind else _PAUSE_PER_CLIENT * self.clients)
                await asyncio.sleep(began + pause - time.monotonic())

    def _take_some(self, timeline: Timeline) -> list[Chunk]:
        chunks, size = [], 0
        while size < CHUNK_BYTES and (chunk := timeline.take()):
            chunks.append(chunk)
            size += chunk.size
            if timeline.broken_by:
                self._report_clocks(timeline.broken_by + REWIND_MS)
        return chunks

    def _publish(self, chunks: list[Chunk]) -> None:
        reached = dict(self.recent.ends), self.recent.last_us
        for chunk in chunks:
            self.recent.add(chunk)
        for history, waiting in self._waiting.items():
            if not waiting:
                continue
            if events := [each for chunk in chunks for each in chunk.events(history=history)]:
                for offer, refused in waiting.items():
                    if not (refused.done() or offer(events)):
                        refused.set_result(reached)

    def _report_clocks(self, milliseconds: int) -> None:
        now = time.time()
        self._clocks_until = now + _CLOCKS_SECONDS
        self._clocks = Problem(
            kind="broker-clocks",
            since=now,
            message=f"The brokers' clocks differ, or went back, by {milliseconds / 1000:,.0f} s, "
            "so a client of /subscribe that reconnects may miss events.",
            remedy="Keep them in step with NTP. Until then, have clients rewind by that much.",
        )
