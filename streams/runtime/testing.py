"""Roles on an in-memory cluster, for tests: the real executor, with no broker and no real clock."""

import asyncio
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from streams.messages import M, Message, decode
from streams.metrics import Metric
from streams.runtime.api.role import PartitionContext, Role
from streams.runtime.api.step import Headers, Incoming, Item, Step, partition_for
from streams.runtime.api.timers import upcoming
from streams.runtime.engine.executor import MAX_INPUTS, Executor, Submission
from streams.runtime.kafka.topics import declared
from streams.runtime.worker.gauges import Series, combined

T = TypeVar("T")

START = 1_800_000_000.0
_TICK = 0.001
_MAX_ROUNDS = 100_000


class MemoryTable:
    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def get(self, key: bytes) -> bytes | None:
        return self.rows.get(key)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        keys = self._keys
        at = bisect_left(keys, max(prefix, start))
        while at < len(keys) and (key := keys[at]).startswith(prefix):
            yield key, self.rows[key]
            at = bisect_left(keys, key + b"\0")

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is not None:
                if key not in self.rows:
                    insort(self._keys, key)
                self.rows[key] = value
            elif self.rows.pop(key, None) is not None:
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


class _Partition:
    """One partition of one role. It is also the `PartitionContext` that the role's tasks see."""

    def __init__(self, cluster: "Cluster", role: Role, partition: int, partitions: int) -> None:
        self.role = role
        self.partition = partition
        self.partitions = partitions
        self.table = MemoryTable()
        self.offsets = dict.fromkeys(role.handlers, 0)
        self.executor: Executor | None = None
        self.next_timer: float | None = None
        self.committed = asyncio.Event()
        self._cluster = cluster

    async def submit(self, work: Callable[[Step], T]) -> T:
        await asyncio.sleep(0)
        return self._cluster.submit(self.role.name, work, partition=self.partition)

    async def changed(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.committed.wait()

    async def lag(self, role: str, topic: str) -> int:
        return self._cluster.lags.get((role, topic), self._cluster.backlog(role, topic))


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
        self._parts = {
            role.name: [
                _Partition(self, role, number, by_role[role.name])
                for number in range(by_role[role.name])
            ]
            for role in roles
        }
        self._timer_batch = timer_batch
        self._strict = strict
        self._logs: defaultdict[tuple[str, int | None], list[Incoming]] = defaultdict(list)
        self._taken: Counter[str] = Counter()
        self._counts: defaultdict[Series, float] = defaultdict(float)
        self._stirred: asyncio.Event | None = None  # set while `running`

    def feed(
        self,
        topic: str,
        key: str | None,
        value: bytes | Message,
        headers: Headers = (),
        partition: int | None = None,
    ) -> None:
        """Send a message. With neither key nor partition, it goes to every partition."""
        count = self.partitions[topic]
        if partition is None and key is not None:
            partition = partition_for(key, count)
        raw = value.encode() if isinstance(value, Message) else value
        message = Incoming(topic, None if key is None else key.encode(), raw, headers, self._time())
        for number in range(count) if partition is None else (partition,):
            self._append(number, message)

    def messages(self, topic: str, partition: int | None = None) -> list[Incoming]:
        """Everything sent so far, in order. A tombstone's value is None."""
        return list(self._logs[topic, partition])

    def take(self, topic: str) -> list[Incoming]:
        """What was sent since the last call."""
        new = self._logs[topic, None][self._taken[topic] :]
        self._taken[topic] += len(new)
        return new

    def decoded(self, topic: str, *types: type[M]) -> list[M]:
        return [decode(message.value, *types) for message in self.take(topic)]

    def backlog(self, role: str, topic: str) -> int:
        parts = self._parts.get(role, ())
        return sum(len(self._logs[topic, p.partition]) - p.offsets.get(topic, 0) for p in parts)

    def table(self, role: str, *, key: str | None = None, partition: int = 0) -> MemoryTable:
        return self._part(role, key, partition).table

    def owner(self, role: str, partition: int = 0) -> PartitionContext:
        return self._parts[role][partition]

    def query(
        self,
        role: str,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        partition: int = 0,
    ) -> BaseModel | None:
        return self._roles[role].queries[name](self._part(role, key, partition).table, params or {})

    def gauges(self, role: str) -> dict[Series, float]:
        read = self._roles[role].gauges
        return combined(each for p in self._parts[role] for each in read(p.table, self._time()))

    def count(self, metric: Metric, *labels: str) -> float:
        """What committed steps have added to a counter."""
        return self._counts[metric, labels]

    def crash(self, role: str, partition: int = 0) -> None:
        """Lose all that is not in the table."""
        self._parts[role][partition].executor = None

    def submit(
        self, role: str, work: Callable[[Step], T], *, key: str | None = None, partition: int = 0
    ) -> T:
        """Commit a step that does only `work`."""
        part, submission = self._part(role, key, partition), Submission(work)
        executor, step = self._begin(part)
        executor.perform(step, submission)
        if submission.error:
            raise submission.error
        self._commit(part, step)
        return cast("T", submission.result)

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
        self._open(part)
        most = MAX_INPUTS if limit is None else limit
        inputs = {
            topic: deque(waiting)
            for topic, at in part.offsets.items()
            if (topics is None or topic in topics)
            and (waiting := self._logs[topic, partition][at : at + most])
        }
        timers = part.next_timer is not None and part.next_timer < self._time()
        if not inputs and not timers:
            return False
        offered = {topic: len(messages) for topic, messages in inputs.items()}
        executor, step = self._begin(part)
        executor.run(step, deque(), inputs, timers=timers)
        if lose:
            self.crash(role, partition)
            return True
        for topic, left in inputs.items():
            part.offsets[topic] += offered[topic] - len(left)
        self._commit(part, step)
        return True

    def settle(self) -> None:
        """Run until no message waits and no timer is due, or all but due."""
        for _ in range(_MAX_ROUNDS):
            busy = self._round()
            due = self.next_timer()
            if due is not None and due <= self.now + 2 * _TICK:
                self.now = max(self.now, due + _TICK)
            elif not busy:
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
        times = (part.next_timer for parts in self._parts.values() for part in parts)
        return min((due for due in times if due is not None), default=None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the roles' background tasks and steps by the wall clock, during a block."""
        self._stirred = stirred = asyncio.Event()
        async with AsyncExitStack() as stack:
            for role in self._roles.values():
                await stack.enter_async_context(role.lifespan())
            parts = [part for parts in self._parts.values() for part in parts]
            for part in parts:
                self._open(part)
            jobs = [self._pump(stirred), *(task(p) for p in parts for task in p.role.tasks)]
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                outcomes = await asyncio.gather(*tasks, return_exceptions=True)
                self._stirred = None
                for outcome in outcomes:
                    if isinstance(outcome, Exception):
                        raise outcome

    async def _pump(self, stirred: asyncio.Event) -> None:
        while True:
            stirred.clear()
            self._round()
            await asyncio.sleep(0)
            due = self.next_timer()
            with suppress(TimeoutError):
                async with asyncio.timeout(due and max(due - time.time(), 0) + _TICK):
                    await stirred.wait()

    def _round(self) -> bool:
        stepped = [self.step(r, n) for r, parts in self._parts.items() for n in range(len(parts))]
        return any(stepped)

    def _time(self) -> float:
        if self._stirred:
            self.now = time.time()
        return self.now

    def _part(self, role: str, key: str | None, partition: int) -> _Partition:
        parts = self._parts[role]
        return parts[partition if key is None else partition_for(key, len(parts))]

    def _open(self, part: _Partition) -> Executor:
        if part.executor is None:
            part.executor = Executor(
                part.role, part.partition, self.partitions, self._timer_batch, self._failed
            )
            _, step = self._begin(part)
            part.role.on_open(step)
            self._commit(part, step)
        return part.executor

    def _begin(self, part: _Partition) -> tuple[Executor, Step]:
        executor, now = self._open(part), self._time()
        watermarks = {
            topic: log[at].time if at < len(log := self._logs[topic, part.partition]) else now
            for topic, at in part.offsets.items()
        }
        return executor, executor.begin(part.table, now, watermarks)

    def _commit(self, part: _Partition, step: Step) -> None:
        for topic, number, key, value, headers in step.outputs:
            self._append(number, Incoming(topic, key, cast("bytes", value), headers, step.now))
        part.table.write(step.changes)
        part.next_timer = next((due.time for due in upcoming(part.table, 1)), None)
        for series, amount in step.counted().items():
            self._counts[series] += amount
        for callback in step._callbacks:
            callback()
        part.committed.set()
        part.committed = asyncio.Event()
        if self._stirred:
            self._stirred.set()

    def _append(self, partition: int, message: Incoming) -> None:
        self._logs[message.topic, partition].append(message)
        self._logs[message.topic, None].append(message)
        if self._stirred:
            self._stirred.set()

    def _failed(self, error: Exception) -> None:
        if self._strict:
            raise error
        self.failures.append(error)
