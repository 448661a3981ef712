"""Runs the requests that a queue in the table calls for, one at a time for each DID."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from streams.identity.did.fetches import Fetch
from streams.identity.handles.checks import Check
from streams.net.client import Client
from streams.runtime.api.role import PartitionContext
from streams.runtime.api.step import Step
from streams.settings import Settings

# Requests read from the table at once. It also bounds the results that await a checkpoint.
_AHEAD = 200


W = TypeVar("W", Fetch, Check)


class Result(NamedTuple):
    handle: Callable[[Step], None]
    # It may ban or pause the host, so nothing more is started until it is committed.
    may_block: bool = False


class Dispatcher(ABC, Generic[W]):
    """A request gives up its connection when it is answered, and its DID when that is committed."""

    def __init__(self, settings: Settings, client: Client, context: PartitionContext) -> None:
        self.settings = settings
        self.client = client
        self.context = context
        self.in_flight = 0
        self.uncommitted: set[str] = set()
        self.last_start = 0.0
        self._uncommitted_faults = 0
        self._ready: dict[object, deque[W]] = {}  # by `line_of`
        self._stale = True
        self._due_again_at = math.inf
        self._wake = asyncio.Event()

    @abstractmethod
    def due(self, now: float, limit: int) -> list[W]:
        """The requests to make, most urgent first."""

    @abstractmethod
    def start_at(self, request: W, now: float) -> float:
        """When `request` may begin; infinity if that depends on another's ending."""

    @abstractmethod
    async def perform(self, request: W, started: float) -> Result: ...

    def due_again_at(self, now: float) -> float:
        """When `due` will have more to give, though nothing is committed."""
        return math.inf

    def line_of(self, request: W) -> object:
        """A request waits only behind those of the same line."""
        return None

    def on_start(self, request: W, now: float) -> None:
        self.last_start = now

    def blocked_until(self) -> float:
        """Until when `due` holds requests back."""
        return 0

    async def wait_for_proxy(self) -> Result:
        """The result of a request that the proxy failed: none, so that it is made again."""
        await asyncio.sleep(self.settings.ban_delay)
        return Result(lambda _: None)

    def share(self, total: int) -> int:
        """This partition's part of a limit on the whole cluster. None goes without."""
        each, left_over = divmod(total, self.context.partitions)
        return max(1, each + (self.context.partition < left_over))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._notice_commits())
            while True:
                self._wake.clear()
                wait = self._start_some(group) - time.time()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if wait == math.inf else wait):
                        await self._wake.wait()

    def _start_some(self, group: asyncio.TaskGroup) -> float:
        """Start what may be started, and return when to try again if nothing happens first."""
        now = time.time()
        if self._stale or now >= self._due_again_at:
            if now < (until := self.blocked_until()):
                return until
            self._ready = {}
            for request in self.due(now, _AHEAD):
                if request.did not in self.uncommitted:
                    self._ready.setdefault(self.line_of(request), deque()).append(request)
            self._stale, self._due_again_at = False, self.due_again_at(now)
        soonest = self._due_again_at
        for line in self._ready.values():
            while line and not self._uncommitted_faults:
                if (at := self.start_at(line[0], now)) > now:
                    soonest = min(soonest, at)
                    break
                request = line.popleft()
                self.in_flight += 1
                self.uncommitted.add(request.did)
                self.on_start(request, now)
                group.create_task(self._perform_and_commit(request, now))
        return soonest

    async def _perform_and_commit(self, request: W, started: float) -> None:
        result = await self.perform(request, started)
        self.in_flight -= 1
        self._uncommitted_faults += result.may_block
        self._wake.set()
        await self.context.submit(result.handle)
        self._uncommitted_faults -= result.may_block
        self.uncommitted.remove(request.did)
        self._stale = True
        self._wake.set()

    async def _notice_commits(self) -> None:
        while True:
            await self.context.changed()
            self._stale = True
            self._wake.set()
