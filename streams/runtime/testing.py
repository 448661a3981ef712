"""Roles on an in-memory cluster, for tests: the real checkpoint, with no broker and no clock."""

import asyncio
import math
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from streams.messages import M, Message, decode
from streams.metrics import Metric
from streams.runtime.api.role import PartitionContext, Role
from streams.runtime.api.step import Headers, Incoming, Item, Output, Step, murmur2, partition_for
from streams.runtime.engine.checkpoint import Checkpoint, WorkerContext
from streams.runtime.engine.executor import MAX_INPUTS
from streams.runtime.engine.tables.changelog import ChangelogRestorer
from streams.runtime.kafka.fetcher import LONG_POLL, FetchedBatch
from streams.runtime.kafka.topics import changelog_of, declared
from streams.runtime.worker.gauges import Series, combined
from streams.settings import Settings

T = TypeVar("T")

START = 1_800_000_000.0
_TICK = 0.001
_MAX_ROUNDS = 100_000


class MemoryTable:
    """In the place of RocksDB."""

    def __init__(self) -> None:
        self.wipe()

    @property
    def rows(self) -> dict[bytes, bytes]:
        """The role's rows, without the runtime's own."""
        return {key: value for key, value in self._rows.items() if not key.startswith(b"\0")}

    def wipe(self) -> None:
        self._rows: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def check(self) -> None:
        """Memory does not fail."""

    def get(self, key: bytes) -> bytes | None:
        return self._rows.get(key)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        keys = self._keys
        at = bisect_left(keys, max(prefix, start))
        while at < len(keys) and (key := keys[at]).startswith(prefix):
            yield key, self._rows[key]
            at = bisect_left(keys, key + b"\0")

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is not None:
                if key not in self._rows:
                    insort(self._keys, key)
                self._rows[key] = value
            elif self._rows.pop(key, None) is not None:
                del self._keys[bisect_left(self._keys, key)]


def blank_step(table: MemoryTable | None = None, role: str = "repos", now: float = START) -> Step:
    """A step of a cluster in which every topic has one partition."""
    counts = dict.fromkeys(declared().topics, 1)
    return Step(
        table or MemoryTable(),
        role=role,
        partition=0,
        partitions=counts,
        now=now,
        watermarks=dict.fromkeys(counts, now),
        memo={},
    )


class _MemoryLog:
    """In the place of Kafka: the topics, and every partition's producer."""

    def __init__(self, clock: Callable[[], float]) -> None:
        # By topic and partition. Under the partition None are all of a topic's, in order.
        self.messages: defaultdict[tuple[str, int | None], list[Incoming]] = defaultdict(list)
        self.appended = asyncio.Event()
        self.written: Mapping[tuple[str, int], int] = {}
        self._clock = clock

    async def commit(self, outputs: Iterable[Output], last: Output) -> int:
        await self.send((*outputs, last))
        return len(self.messages[last[:2]]) - 1

    async def send(self, outputs: Iterable[Output]) -> Mapping[tuple[str, int], int]:
        now = self._clock()
        for topic, partition, key, value, headers in outputs:
            message = Incoming(topic, key, cast("bytes", value), headers, now)
            self.messages[topic, partition].append(message)
            self.messages[topic, None].append(message)
        self.appended.set()
        return self.written

    def fetch(self, topic: str, partition: int, start: int, limit: int) -> FetchedBatch:
        log = self.messages[topic, partition]
        stop = min(start + max(limit, 0), len(log))
        batch = FetchedBatch(topic, partition, start, stop, len(log), self._clock())
        batch.complete = stop == len(log)
        batch.messages, batch.offsets = log[start:stop], list(range(start, stop))
        return batch


@dataclass
class _MemoryPartition:
    context: WorkerContext
    number: int
    restorer: ChangelogRestorer
    checkpoint: Checkpoint | None = None  # None until it is opened, and after a crash


class Cluster:
    """Roles, their tables and their topics.

    With `strict`, a handler's exception reaches the test; without, it is dead-lettered as in
    production and kept in `failures`. `lags` overrides what `PartitionContext.lag` answers.
    """

    def __init__(
        self,
        *roles: Role,
        partitions: Mapping[str, int] | None = None,
        now: float = START,
        timer_batch: int = 1000,
        strict: bool = True,
    ) -> None:
        names = [*declared().partitions, *(role.name for role in roles)]
        by_role = dict.fromkeys(names, 1) | dict(partitions or {})
        self.now = now
        self.failures: list[Exception] = []
        self.lags: dict[tuple[str, str], int] = {}
        self.partitions = declared().counts(by_role)
        self.partitions |= {topic: by_role[role.name] for role in roles for topic in role.handlers}
        self._roles = {role.name: role for role in roles}
        self._strict = strict
        self._running = False
        self._log = _MemoryLog(self._time)
        self._taken: Counter[str] = Counter()
        self._counts: defaultdict[Series, float] = defaultdict(float)
        self._parts: dict[str, list[_MemoryPartition]] = {}
        settings = Settings.model_construct(retry_batch=timer_batch, commit_interval=_TICK)
        for role in roles:
            context = WorkerContext(
                role,
                settings,
                self.partitions | {changelog_of(role.name): by_role[role.name]},
                self._lag,
                wake=self._log.appended.set,
                clock=self._time,
                count=self._count,
                on_error=self._failed,
            )
            self._parts[role.name] = [
                _MemoryPartition(context, n, ChangelogRestorer(MemoryTable(), "", math.inf, now))
                for n in range(by_role[role.name])
            ]

    def feed(
        self,
        topic: str,
        key: str | bytes | None,
        value: bytes | Message,
        headers: Headers = (),
        partition: int | None = None,
    ) -> None:
        """Send a message. With neither key nor partition, it goes to every partition."""
        count = self.partitions[topic]
        key = key.encode() if isinstance(key, str) else key
        if partition is None and key is not None:
            partition = murmur2(key) % count
        raw = value.encode() if isinstance(value, Message) else value
        for number in range(count) if partition is None else (partition,):
            _finish(self._log.commit((), (topic, number, key, raw, headers)))

    def messages(self, topic: str, partition: int | None = None) -> list[Incoming]:
        """Everything sent so far, in order. A tombstone's value is None."""
        return list(self._log.messages[topic, partition])

    def take(self, topic: str) -> list[Incoming]:
        """What was sent since the last call."""
        new = self._log.messages[topic, None][self._taken[topic] :]
        self._taken[topic] += len(new)
        return new

    def decoded(self, topic: str, *types: type[M]) -> list[M]:
        return [decode(message.value, *types) for message in self.take(topic)]

    def backlog(self, role: str, topic: str) -> int:
        """How many messages lie beyond the role's committed offsets."""
        parts = self._parts.get(role, ())
        records = (part.restorer.checkpointed() for part in parts)
        handled = sum(record.offsets.get(topic, 0) for record in records if record)
        return len(self._log.messages[topic, None]) - handled if parts else 0

    def table(self, role: str, *, key: str | None = None, partition: int = 0) -> MemoryTable:
        return cast("MemoryTable", self._part(role, key, partition).restorer.store)

    def context(self, role: str, partition: int = 0) -> PartitionContext:
        return self._open(self._parts[role][partition])

    def query(
        self,
        role: str,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        partition: int = 0,
    ) -> BaseModel | None:
        table = self.table(role, key=key, partition=partition)
        return self._roles[role].queries[name](table, params or {})

    def gauges(self, role: str) -> dict[Series, float]:
        read = self._roles[role].gauges
        tables = (part.restorer.store for part in self._parts[role])
        return combined(sample for table in tables for sample in read(table, self._time()))

    def count(self, metric: Metric, *labels: str) -> float:
        """What committed steps have added to a counter."""
        return self._counts[metric, labels]

    def crash(self, role: str, partition: int = 0) -> None:
        """Lose all that is not in the table."""
        self._parts[role][partition].checkpoint = None

    def submit(
        self, role: str, work: Callable[[Step], T], *, key: str | None = None, partition: int = 0
    ) -> T:
        """Commit a step that does only `work`."""
        checkpoint = self._open(self._part(role, key, partition))
        submission = checkpoint.enqueue(work)
        self._fetch(checkpoint, (), 0)
        while not submission.committed.is_set():
            checkpoint.fill((), timers=False)
            _finish(checkpoint.flush())
        return cast("T", submission.outcome())

    def step(
        self,
        role: str,
        partition: int = 0,
        *,
        topics: Collection[str] | None = None,
        limit: int | None = None,
        lose: bool = False,
    ) -> bool:
        """Run one step if there is anything to do. With `lose`, crash before it is committed."""
        part = self._parts[role][partition]
        checkpoint = self._open(part)
        waiting = [
            topic
            for topic, buffer in checkpoint.buffers.items()
            if (buffer.messages or buffer.position < len(self._log.messages[topic, partition]))
            and (topics is None or topic in topics)
        ]
        if not waiting and checkpoint.next_timer >= self._time():
            return False
        self._fetch(checkpoint, waiting, MAX_INPUTS if limit is None else limit)
        part.checkpoint = None  # a step that raises is lost too
        checkpoint.fill(waiting)
        if not lose:
            _finish(checkpoint.flush())
            part.checkpoint = checkpoint
        return True

    def settle(self) -> None:
        """Run until no message waits and no timer is due, or all but due."""
        for _ in range(_MAX_ROUNDS):
            stepped = [self.step(p.context.role.name, p.number) for p in self._all_parts()]
            due = self.next_timer()
            if due is not None and due <= self.now + 2 * _TICK:
                self.now = max(self.now, due + _TICK)
            elif not any(stepped):
                return
        raise AssertionError(f"the roles are still busy after {_MAX_ROUNDS} rounds")

    def advance(self, seconds: float) -> None:
        """Move the clock on, settling at each timer on the way."""
        end = self.now + seconds
        self.settle()
        while (due := self.next_timer()) is not None and due <= end + 2 * _TICK:
            self.now = max(self.now, due + _TICK)
            self.settle()
        self.now = max(self.now, end)

    def next_timer(self) -> float | None:
        due = min([self._open(part).next_timer for part in self._all_parts()], default=math.inf)
        return None if due == math.inf else due

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the checkpoints and the roles' tasks as a worker does, during a block."""
        async with AsyncExitStack() as stack:
            for role in self._roles.values():
                await stack.enter_async_context(role.lifespan())
            self._running = True
            jobs = [self._keep_fetching()]
            for part in self._all_parts():
                checkpoint = self._open(part)
                jobs += [checkpoint.run(), *(task(checkpoint) for task in part.context.role.tasks)]
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                outcomes = await asyncio.gather(*tasks, return_exceptions=True)
                self._running = False
                for part in self._all_parts():
                    part.checkpoint = None
                for outcome in outcomes:
                    if isinstance(outcome, Exception):
                        raise outcome

    async def _keep_fetching(self) -> None:
        while True:
            await asyncio.sleep(_TICK)  # as with Kafka, tasks start before any message comes
            self._log.appended.clear()
            for checkpoint in map(self._open, self._all_parts()):
                self._fetch(checkpoint, checkpoint.buffers, MAX_INPUTS)
            with suppress(TimeoutError):
                async with asyncio.timeout(LONG_POLL):
                    await self._log.appended.wait()

    def _fetch(self, checkpoint: Checkpoint, topics: Collection[str], limit: int) -> None:
        """Fill the buffers of `topics` up to `limit`, and the others enough for a watermark."""
        for topic, buffer in checkpoint.buffers.items():
            room = (limit if topic in topics else 1) - len(buffer.messages)
            checkpoint.accept(self._log.fetch(topic, checkpoint.partition, buffer.position, room))

    def _open(self, part: _MemoryPartition) -> Checkpoint:
        if part.checkpoint is None:
            part.checkpoint = Checkpoint(part.context, part.number, part.restorer, self._log)
            _finish(part.checkpoint.open())
        return part.checkpoint

    def _part(self, role: str, key: str | None, partition: int) -> _MemoryPartition:
        parts = self._parts[role]
        return parts[partition if key is None else partition_for(key, len(parts))]

    def _all_parts(self) -> list[_MemoryPartition]:
        return [part for parts in self._parts.values() for part in parts]

    def _time(self) -> float:
        if self._running:
            self.now = time.time()
        return self.now

    async def _lag(self, role: str, topic: str) -> int:
        return self.lags.get((role, topic), self.backlog(role, topic))

    def _count(self, metric: Metric, *labels: str, amount: float) -> None:
        self._counts[metric, labels] += amount

    def _failed(self, error: Exception) -> None:
        if self._strict:
            raise error
        self.failures.append(error)


def _finish(commit: Coroutine[Any, Any, object]) -> None:
    """Run a commit with no event loop, which it does not need: memory never makes it wait."""
    with suppress(StopIteration):
        commit.send(None)
        raise AssertionError("a commit to memory had to wait")
