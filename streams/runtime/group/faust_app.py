"""A role as a Faust app: an agent for each input topic, and one table.

Faust runs the agents, the group's thread and the order of a rebalance. It is handed one event for
each fetched batch. Its acks, producer and table recovery are not used: the checkpoint and each
partition's own restore take their place.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NoReturn

import faust
from faust.app.base import BootStrategy
from faust.stores.base import SerializedStore
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage
from mode import CrashingSupervisor

from streams.runtime.api.step import Item
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.engine.tables.state_directory import StateDirectory
from streams.runtime.group.assignment import Assignment
from streams.runtime.group.membership import FAUST_LOG, Assignor, Membership
from streams.runtime.kafka.fetcher import FetchedBatch

# Faust drops events around a rebalance. After this many seconds they are fetched again.
_DELIVERY_TIMEOUT = 0.5


class _Boot(BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class _Consumer(driver.Consumer):
    app: "RoleApp"
    logger = FAUST_LOG

    def _new_consumer_thread(self) -> Membership:
        app = self.app
        return Membership(
            self,
            context=app.context,
            assignor=app.role_assignor,
            loop=self.loop,
            beacon=self.beacon,
        )

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        while True:
            batch, taken = await self.app.batches.get()
            source = TP(self.app.context.settings.topic_prefix + batch.topic, batch.partition)
            conductor: Any = self.app.topics
            if not self.flow_active or source not in conductor._tp_to_callback:
                continue
            self._read_offset.pop(source, None)  # or a batch that is fetched again is dropped
            headers: Any = [("batch", (batch, taken))]
            yield (
                source,
                ConsumerMessage(
                    *source, batch.start, 0, 0, headers, None, b"", None, 0, 0, source,
                    generation_id=self.app.consumer_generation_id,
                ),
            )  # fmt: skip

    def track_message(self, message: object) -> None:
        """Nothing is acked."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's warnings of a stalled stream assume its own acks."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Tables(TableManager):
    """Lets events flow straight after a rebalance: each partition restores itself."""

    app: "RoleApp"
    logger = FAUST_LOG

    async def on_start(self) -> None:
        await self._update_channels()

    def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """A partition works on until it is known to have moved. Fencing makes that safe."""

    async def on_rebalance(self, *_: Any, **__: Any) -> None:
        await self.app.reassign(self.app.role_assignor.assignment)
        self.app.flow_control.resume()
        self.app.consumer.resume_flow()
        await self.app._fetcher.maybe_start()
        self.app.on_rebalance_end()

    async def wait_until_recovery_completed(self) -> bool:
        return False


class _FaustStore(SerializedStore[bytes, bytes]):
    """The partitions on this worker as Faust's table shows them: read-only."""

    app: "RoleApp"
    logger = FAUST_LOG

    def _iteritems(self) -> Iterator[Item]:
        for store in self.app.state_dir.open_stores.values():
            yield from store.scan(b"", b"\1")

    def _iterkeys(self) -> Iterator[bytes]:
        return (key for key, _ in self._iteritems())

    def _itervalues(self) -> Iterator[bytes]:
        return (value for _, value in self._iteritems())

    def _get(self, key: bytes) -> bytes | None:
        values = (store.get(key) for store in self.app.state_dir.open_stores.values())
        return next((value for value in values if value is not None), None)

    def _contains(self, key: bytes) -> bool:
        return self._get(key) is not None

    def _size(self) -> int:
        return sum(1 for _ in self._iteritems())

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a table is written only through a step")

    _set = _del = _clear = reset_state = backup_partition = restore_backup = _refuse


class _FaustTable(faust.Table[bytes, bytes]):
    logger = FAUST_LOG

    def _new_store(self) -> _FaustStore:
        return _FaustStore(
            "rocksdict://", self.app, self, key_serializer="raw", value_serializer="raw"
        )

    def __bool__(self) -> bool:
        return True  # without counting its rows


class RoleApp(faust.App):
    """`accept` takes each batch from its agent; `reassign` is called at the end of a rebalance."""

    BootStrategy = _Boot
    logger = FAUST_LOG

    def __init__(
        self,
        context: WorkerContext,
        state_dir: StateDirectory,
        assignor: Assignor,
        accept: Callable[[FetchedBatch], None],
        reassign: Callable[[Assignment], Awaitable[None]],
    ) -> None:
        prefix = context.settings.topic_prefix
        super().__init__(
            prefix + context.role.name,
            loop=asyncio.get_running_loop(),
            datadir=state_dir.folder,
            TableManager=_Tables,
            Table=_FaustTable,
            agent_supervisor=CrashingSupervisor,
            key_serializer="raw",
            value_serializer="raw",
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            stream_wait_empty=False,
            broker_commit_interval=3600,
            broker_session_timeout=context.settings.session_timeout,
        )
        self.context = context
        self.state_dir = state_dir
        self.role_assignor = assignor
        self.reassign = reassign
        self.batches: asyncio.Queue[tuple[FetchedBatch, asyncio.Future[None]]] = asyncio.Queue()
        self._accept = accept
        self.Table("state", key_type=bytes, value_type=bytes)
        for name in context.role.handlers:
            self.agent(self.topic(prefix + name, acks=False), name=name)(self._take)

    @property
    def membership(self) -> Membership:
        thread: Membership = self.consumer._thread  # type: ignore[attr-defined]
        return thread

    async def deliver(self, batches: list[FetchedBatch]) -> None:
        """Pass input to the agents, and all else straight to the partitions."""
        waits = []
        for batch in batches:
            if batch.messages and batch.topic != self.context.changelog:
                waits.append(self.loop.create_future())
                self.batches.put_nowait((batch, waits[-1]))
            else:
                self._accept(batch)
        if waits:
            with self.context.pacer.held():  # so that what came together is committed together
                await asyncio.wait(waits, timeout=_DELIVERY_TIMEOUT)

    async def _take(self, stream: Any) -> None:
        async for event in stream.noack().events():
            batch, taken = event.message.headers.pop()[1]
            self._accept(batch)
            taken.set_result(None)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """The state directory has made all that is needed."""
