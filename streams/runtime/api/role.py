"""What a role gives the runtime, and what its background tasks get in return.

Each role has a `build(settings) -> Role` in `streams/ROLE/role.py`.
"""

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from streams.metrics import Metric
from streams.runtime.api.step import Incoming, Step, Table
from streams.runtime.api.timers import Timer

T = TypeVar("T")


class PartitionContext(Protocol):
    """A partition that this worker owns, as its background tasks see it.

    Tasks start once the table is restored, and are cancelled when the partition is revoked or a
    checkpoint fails. They keep nothing in memory that a restart from the table would miss.
    """

    @property
    def partition(self) -> int: ...

    @property
    def partitions(self) -> int:
        """How many partitions the role has."""

    @property
    def table(self) -> Table:
        """The committed rows."""

    async def submit(self, work: Callable[[Step], T]) -> T:
        """Run `work` in the next step, in order of submission; return once that is committed.

        If `work` raises, its changes are undone and the exception is raised here.
        """

    async def changed(self, timeout: float | None = None) -> None:
        """Wait for the next committed step, or for `timeout` seconds."""

    async def lag(self, role: str, topic: str) -> int:
        """About how many messages of `topic` the given role has yet to handle."""


class GaugeSample(NamedTuple):
    """One partition's part of a gauge."""

    metric: Metric
    value: float
    labels: tuple[str, ...] = ()


Handler = Callable[[Step, Incoming], None]
Task = Callable[[PartitionContext], Coroutine[Any, Any, None]]
Query = Callable[[Table, Mapping[str, Any]], BaseModel | None]


def _nothing(*_: object) -> None:
    """The default for a hook that a role does not need."""


# The row that a record's key and value fold to, if any; None as its value deletes it.
Summarize = Callable[[bytes, bytes | None], tuple[bytes, bytes | None] | None]


class OwnTopic(NamedTuple):
    """A compacted topic that the role's table indexes, each partition written by its own alone."""

    name: str
    # Whether a table says that anything has been sent to it.
    written: Callable[[Table], bool]
    summarize: Summarize
    # Makes one step's worth of the table agree with those rows, from a cursor that is empty at
    # first. It returns the next cursor, or None at the end.
    mend: Callable[[Step, Table, str], str | None]


@dataclass(frozen=True)
class Role:
    """One consumer group and its table."""

    name: str
    # By input topic, most urgent first. A handler that raises is undone and its message
    # dead-lettered; `on_failure` then gets the message's key or the timer's subject. One that
    # raises for most keys stops the partition (see `error_limit`), unless it raises `BadMessage`.
    handlers: Mapping[str, Handler]
    timers: Mapping[Timer, Callable[[Step, str], None]] = field(default_factory=dict)
    on_failure: Callable[[Step, str], None] = _nothing
    # The first step after this worker takes a partition.
    on_open: Callable[[Step], None] = _nothing
    # Each runs once for every owned partition. One that raises stops the worker.
    tasks: Sequence[Task] = ()
    # Holds what the tasks of all partitions share, such as an HTTP client.
    lifespan: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    # Read-only, by name, with JSON parameters. A `ValueError` means a bad parameter.
    queries: Mapping[str, Query] = field(default_factory=dict)
    # Read from each owned partition at the given time; `Metric.combine` says how they add up.
    gauges: Callable[[Table, float], Iterable[GaugeSample]] = lambda _table, _now: ()
    # If given, only these topics are committed every commit interval; other work is gathered.
    low_latency_topics: Collection[str] | None = None
    # A worker that is alone commits for all its partitions at once, so they start over together.
    shares_transactions: bool = False
    # The topic to which a step may send ahead of its transaction: see `Step.repeatable`.
    repeatable_topic: str | None = None
    # By input topic: is shown queued messages before their handler, while there are many. It may
    # read rows and start work elsewhere, but must neither write, wait nor raise.
    previews: Mapping[str, Callable[[Step, Iterable[Incoming]], None]] = field(default_factory=dict)
    # Checked whenever a partition is taken, and mended if it or the changelog has lost writes.
    own_topic: OwnTopic | None = None
