"""What clients that are behind must share, so that they slow neither live clients nor ingest."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MAX_REPLAYS = 8  # that read Kafka at once: each holds up to a transaction of every partition
_REST = 2  # times as long as the work took, so that together they have a third of the event loop
_SLICE = 0.002  # seconds of rest that may be put off


class Replays:
    def __init__(self) -> None:
        self.queued = 0
        self._places = asyncio.Semaphore(MAX_REPLAYS)
        self._turn = asyncio.Lock()
        self._rested_at = 0.0

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Leave to read Kafka. Its holder gives it up now and then while others are `queued`."""
        self.queued += 1
        try:
            await self._places.acquire()
        finally:
            self.queued -= 1
        try:
            yield
        finally:
            self._places.release()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Leave to work for a few milliseconds, without waiting for anything."""
        async with self._turn:
            owed = self._rested_at - time.monotonic()
            await asyncio.sleep(owed if owed > _SLICE else 0)
            began = time.monotonic()  # not CPU time, of which a busy machine gives less
            try:
                yield
            finally:
                now = time.monotonic()
                self._rested_at = max(self._rested_at, now) + (now - began) * _REST
