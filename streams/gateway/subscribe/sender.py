"""Brings one client from its cursor to the live stream, and back there whenever it falls behind.

| The client is | It is served |
|---|---|
| Live | By the live reader, which writes to its socket |
| A little behind | From the recent chunks, at its own pace |
| Further behind | From Kafka, by a replay of its own |

It passes between them by offsets, never by times, so nothing is skipped or repeated on the way.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import closing

from streams import metrics
from streams.consumer.transactions import Boundary, TransactionFeed
from streams.gateway.subscribe.live import LiveReader
from streams.gateway.subscribe.messages import Chunk, Compression, Outgoing, frame, outdated_cursor
from streams.gateway.subscribe.options import SubscribeOptions
from streams.gateway.subscribe.replays import Replays
from streams.gateway.subscribe.timeline import CHUNK_BYTES, Timeline, resume_time
from streams.runtime.kafka.reader import Offsets

WRITE_SECONDS = 20  # for a client to take one write
BEHIND_SECONDS = 300  # for a client that was live, and wants no history, to be live again
_BUFFER_BYTES = 64 << 10  # unsent, beyond which a client is no longer live
_FETCH_BYTES = 256 << 10
_PLACE_SECONDS = 2  # of replay, before those in line get their turn
_IDLE_DELAY = 0.05


class TooSlow(Exception):
    """Its text is a reason for the client."""


class Sender:
    def __init__(
        self,
        options: SubscribeOptions,
        compression: Compression,
        transport: asyncio.Transport,
        drain: Callable[[], Awaitable[None]],
        reader: LiveReader,
        replays: Replays,
    ) -> None:
        self.wanted = options.wanted
        self._history = options.history
        self._cursor = 0 if options.history and options.cursor is None else options.cursor
        self._compression = compression
        self._transport = transport
        self._drain = drain
        transport.set_write_buffer_limits(_BUFFER_BYTES)
        self._reader = reader
        self._replays = replays
        self._sent: Offsets = dict(reader.recent.ends)
        self._since = 0  # commits before this are not wanted, though they lie beyond `_sent`
        self._last_us = self._limit_us = 0
        self._in_step = False  # with the live reader: it is neither ahead in offsets nor in time
        self._deadline = math.inf

    async def run(self) -> None:
        """Raises `TooSlow`, `LogChanged`, or one of `KAFKA_ERRORS`."""
        if self._cursor is not None:
            await self._seek(self._cursor)
        while True:
            if self._reader.recent.reaches(self._sent):
                await self._from_memory()
            else:
                async with self._replays.place():
                    await self._from_kafka()
            await self._wait_for_room()

    async def _seek(self, cursor: int) -> None:
        now, log = time.time() * 1000, self._reader.log
        since = resume_time(cursor)
        if offsets := self._reader.recent.offsets_since(since):
            self._sent = offsets
            return
        async with self._replays.place():
            kept = await self._reader.kept_ms(history=self._history)
            start = await log.seek(since)
            whole = await log.seek(int(now - kept)) if since < now - kept else start
        self._sent, self._since = {number: at.offset for number, at in start.items()}, since
        from_the_start = self._history and not cursor  # with no copy, it can have missed nothing
        if not from_the_start and any(whole[n].offset > self._sent[n] for n in whole):
            lost = "deletes may be" if self._history else "all but each record's last change may be"
            message = f"The cursor is over {kept / 3.6e6:,g} hours old: {lost} missing."
            self._transport.write(frame(outdated_cursor(since * 1000, message), self._compression))

    async def _from_kafka(self) -> None:
        """Replay until memory takes over, or until the place is better given to another."""
        start = {number: Boundary(offset) for number, offset in self._sent.items()}
        timeline = Timeline(start, self._since, patient=True)
        recent, until = self._reader.recent, time.monotonic() + _PLACE_SECONDS
        with closing(TransactionFeed(self._reader.log, start, _FETCH_BYTES)) as feed:
            while not recent.reaches(self._sent):
                if await self._send_some(timeline.take):
                    if not await self._has_room(_PLACE_SECONDS):
                        return
                elif await self._fetch(feed, timeline):
                    continue
                else:
                    await asyncio.sleep(_IDLE_DELAY)
                if self._replays.queued and time.monotonic() > until:
                    return

    async def _fetch(self, feed: TransactionFeed, timeline: Timeline) -> bool:
        """Return False if what the client lacks cannot be read just now."""
        await feed.fetch(timeline.wanted, 0)
        async with self._replays.turn():
            answers = list(feed.answers())
            for answer in answers:
                timeline.add(answer, time.monotonic())
        return any(part.transactions or part.behind for answer in answers for part in answer)

    async def _from_memory(self) -> None:
        recent = self._reader.recent
        number = recent.first_after(self._sent)

        def take() -> Chunk | None:
            nonlocal number
            while chunk := recent.get(number):
                number += 1
                if chunk.end > self._sent[chunk.partition]:
                    return chunk
            return None

        while recent.get(number):
            await self._send_some(take)
            await self._wait_for_room()
        if number < recent.next:
            return  # what it needs is no longer held
        self._in_step = self._sent == recent.ends and self._last_us <= recent.last_us
        offsets, last_us = await self._reader.follow(self._offer, history=self._history)
        self._sent = {number: max(offset, self._sent[number]) for number, offset in offsets.items()}
        self._last_us = max(self._last_us, last_us)
        if not self._history:
            self._deadline = time.monotonic() + BEHIND_SECONDS

    def _offer(self, events: list[Outgoing]) -> bool:
        if not self._in_step:
            return False
        if events := self.wanted.select(events):
            if self._transport.get_write_buffer_size() > _BUFFER_BYTES:
                return False
            self._write(events)
        return True

    async def _send_some(self, take: Callable[[], Chunk | None]) -> bool:
        """Return whether there was any chunk to take."""
        async with self._replays.turn():
            events, size = [], 0
            while size < CHUNK_BYTES and (chunk := take()):
                size += chunk.size
                self._sent[chunk.partition] = chunk.end
                self._limit_us = max(self._limit_us, chunk.limit_us)
                events += self._rising(self.wanted.select(chunk.events(history=self._history)))
            self._write(events)
        if time.monotonic() > self._deadline:
            raise TooSlow(f"it has been behind for {BEHIND_SECONDS} s")
        return size > 0

    def _rising(self, events: list[Outgoing]) -> list[Outgoing]:
        """A replay and the live reader may have given the same moment different times."""
        if events and events[0].time_us <= self._last_us:
            events = list(events)
            for index, event in enumerate(events):
                if event.time_us > self._last_us:
                    break
                self._last_us = max(self._last_us, min(self._last_us + 1, self._limit_us))
                events[index] = event.at(self._last_us)
        if events:
            self._last_us = events[-1].time_us
        return events

    def _write(self, events: list[Outgoing]) -> None:
        if events and not self._transport.is_closing():
            compression = self._compression
            self._transport.write(b"".join([each.frame(compression) for each in events]))
            metrics.SUBSCRIBE_EVENTS.add(amount=len(events))

    async def _wait_for_room(self) -> None:
        if not await self._has_room(WRITE_SECONDS):
            raise TooSlow(f"it has read too little for {WRITE_SECONDS} s")

    async def _has_room(self, patience: float) -> bool:
        if self._transport.is_closing():
            raise ConnectionResetError
        if self._transport.get_write_buffer_size() <= _BUFFER_BYTES:
            return True
        # Never cancelled: aiohttp would raise `CancelledError` at whoever waits next.
        draining = asyncio.ensure_future(self._drain())
        draining.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        await asyncio.wait([draining], timeout=patience)
        return draining.done()
