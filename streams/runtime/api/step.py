"""A step: what handlers read and write between two checkpoints of one partition.

Nothing here waits or does I/O. Reads see the committed table under the step's own changes; the
changes and outputs take effect together when the checkpoint commits them, or not at all.
"""

import struct
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from heapq import merge
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from streams.metrics import Metric

Headers = Sequence[tuple[str, bytes]]
Item = tuple[bytes, bytes]
# Topic, partition, key, value, headers. A plain tuple: there is one for every backfilled record.
Output = tuple[str, int, bytes | None, bytes | None, Headers]

# A step takes no more work once it has passed either of these.
MAX_BYTES = 4 << 20
MAX_WRITES = 20_000
# The largest key and value, together, of a message or a row.
MAX_MESSAGE = 8_000_000


class Incoming(NamedTuple):
    """One Kafka record of an input topic. `topic` has no prefix; `time` is in seconds."""

    topic: str
    key: bytes | None
    value: bytes
    headers: Headers = ()
    time: float = 0.0


class Table(Protocol):
    """A partition's rows. Keys that begin with a zero byte belong to the runtime."""

    def get(self, key: bytes) -> bytes | None:
        """The value under `key`."""

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        """The rows under `prefix` in key order, from the full key `start` on, read lazily.

        Take what is needed before writing to the rows being scanned.
        """


class Savepoint(Struct, gc=False):
    """A point in a step to roll back to."""

    undo: int
    outputs: int
    counts: int
    callbacks: int
    size: int


@lru_cache(maxsize=1 << 14)
def murmur2(key: bytes) -> int:
    """The hash by which Kafka's Java clients choose a partition, made positive."""
    m, mask = 0x5BD1E995, 0xFFFFFFFF
    words = len(key) // 4
    h = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{words}I", key):
        k = word * m & mask
        h = (h * m ^ (k ^ k >> 24) * m) & mask
    if tail := key[words * 4 :]:
        h = (h ^ int.from_bytes(tail, "little")) * m & mask
    h = (h ^ h >> 13) * m & mask
    return int(h ^ h >> 15) & 0x7FFFFFFF


def partition_for(key: str, partitions: int) -> int:
    """The partition that owns `key`."""
    return murmur2(key.encode()) % partitions


class Step:
    """The changes and outputs of one checkpoint, staged over the committed `table`.

    `partitions` gives each topic's count. `watermarks` gives, for each input topic, the time
    before which every message has been handled. `memo` is for values derived from rows: it lasts
    while this worker owns the partition, and is emptied by any rollback.
    """

    def __init__(
        self,
        table: Table,
        *,
        role: str,
        partition: int,
        partitions: Mapping[str, int],
        now: float,
        watermarks: Mapping[str, float],
        memo: dict[str, Any],
    ) -> None:
        self.role = role
        self.partition = partition
        self.partitions = partitions
        self.now = now
        self.watermarks = watermarks
        self.memo = memo
        self.changes: dict[bytes, bytes | None] = {}
        self.outputs: list[Output] = []
        self.size = 0
        self.urgent = False  # a handler sets it when a live change waits on this step
        # How many of the outputs may be written twice, or by a worker that has been replaced. If
        # all may, they go out before the transaction, and none is made for them alone.
        self.repeatable = 0
        self._table = table
        self._undo: list[tuple[bytes, bool, bytes | None]] = []
        self._counts: list[tuple[Metric, tuple[str, ...], float]] = []
        self._callbacks: list[Callable[[], object]] = []
        self._sorted: list[bytes] = []
        self._unsorted: list[bytes] = []

    @property
    def writes(self) -> int:
        return len(self.outputs) + len(self.changes)

    @property
    def full(self) -> bool:
        """Whether the rest of any long work should wait for the next step."""
        return self.size > MAX_BYTES or self.writes > MAX_WRITES

    def get(self, key: bytes) -> bytes | None:
        if key in self.changes:
            return self.changes[key]
        return self._table.get(key)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        keys, changes = self._sorted_keys(), self.changes
        first = bisect_left(keys, max(prefix, start))
        staged = keys[first : bisect_left(keys, prefix + b"\xff", first)]  # names are UTF-8
        stored = self._table.scan(prefix, start)
        if not staged:
            return stored
        return merge(
            ((key, value) for key in staged if (value := changes[key]) is not None),
            (item for item in stored if item[0] not in changes),
        )

    def _sorted_keys(self) -> list[bytes]:
        """The staged keys in order. Most steps never scan, so sorting waits until one does."""
        if len(self._unsorted) * 16 < len(self._sorted):
            for key in self._unsorted:
                insort(self._sorted, key)
        elif self._unsorted:
            self._sorted = sorted(self._sorted + self._unsorted)
        self._unsorted.clear()
        return self._sorted

    def put(self, key: bytes, value: bytes) -> None:
        self.size += len(key) + len(value)
        self._stage(key, value)

    def delete(self, key: bytes) -> None:
        self.size += len(key)
        self._stage(key, None)

    def _stage(self, key: bytes, value: bytes | None) -> None:
        staged = key in self.changes
        if not staged:
            self._unsorted.append(key)
        self._undo.append((key, staged, self.changes.get(key)))
        self.changes[key] = value

    def owns(self, topic: str, key: str) -> bool:
        """Whether a message under `key` in one of this role's topics belongs to this partition."""
        return partition_for(key, self.partitions[topic]) == self.partition

    def send(self, topic: str, key: str, value: bytes, headers: Headers = ()) -> None:
        """Send a message to the partition that owns `key`."""
        raw = key.encode()
        self.size += len(raw) + len(value)
        self.outputs.append((topic, murmur2(raw) % self.partitions[topic], raw, value, headers))

    def broadcast(self, topic: str, value: bytes) -> None:
        """Send a message with no key to every partition."""
        for partition in range(self.partitions[topic]):
            self.size += len(value)
            self.outputs.append((topic, partition, None, value, ()))

    def extend(self, outputs: Iterable[Output]) -> None:
        """Send messages whose partitions the caller has chosen."""
        added = list(outputs)
        self.size += sum([len(output[3] or b"") for output in added])
        self.outputs += added

    def count(self, metric: Metric, *labels: str, amount: float = 1) -> None:
        """Add to a counter once the step is committed."""
        self._counts.append((metric, labels, amount))

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call `callback` once the step is committed. For logs and wake-ups; it must not raise."""
        self._callbacks.append(callback)

    def savepoint(self) -> Savepoint:
        return Savepoint(
            len(self._undo), len(self.outputs), len(self._counts), len(self._callbacks), self.size
        )

    def rollback(self, savepoint: Savepoint) -> None:
        """Forget everything staged since `savepoint`."""
        while len(self._undo) > savepoint.undo:
            key, staged, value = self._undo.pop()
            if staged:
                self.changes[key] = value
            else:
                del self.changes[key]
        del self.outputs[savepoint.outputs :]
        del self._counts[savepoint.counts :]
        del self._callbacks[savepoint.callbacks :]
        self.size, self.repeatable = savepoint.size, 0
        self._sorted, self._unsorted = [], list(self.changes)
        self.memo.clear()

    def counted(self) -> Mapping[tuple[Metric, tuple[str, ...]], float]:
        """The step's counts, summed by metric and labels."""
        totals: dict[tuple[Metric, tuple[str, ...]], float] = {}
        for metric, labels, amount in self._counts:
            totals[metric, labels] = totals.get((metric, labels), 0) + amount
        return totals

    def committed(self, count: Callable[..., None] = Metric.add) -> None:
        """Called by the checkpoint when the step is durable and the table has been written."""
        for (metric, labels), amount in self.counted().items():
            count(metric, *labels, amount=amount)
        for callback in self._callbacks:
            callback()
