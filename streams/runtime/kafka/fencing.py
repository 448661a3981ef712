"""Letting go of a broker as soon as the cluster does.

A frozen broker accepts connections and answers nothing. The controller fences it within seconds,
and it leaves the metadata. aiokafka would learn that only after its request timeout, and may then
put its next question to the same broker. Shorter timeouts would fail brokers that are merely slow,
so instead a client that is kept waiting asks the others who is still there.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import CloseReason
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

T = TypeVar("T")

# Seconds after which an answer is overdue. A broker may rightly hold a fetch for three.
_PATIENCE = 1.0
_FETCH_PATIENCE = 4.0
_LOOK_INTERVAL = 0.5
# Seconds that one broker has to itself, before a question that any can answer goes to the next.
_HEAD_START = 0.5
# A broker answers each connection in order, so the usual one may be held up by a write.
_SPARE_CONNECTION = 3

_only_host: ContextVar[Any] = ContextVar("only_host", default=None)


def follow_fencing(client: AIOKafkaClient) -> None:
    """Change a client that has not started. aiokafka's consumers and producers make their own."""
    client.__class__ = _FencingClient
    client.set_up()


class _FencingClient(AIOKafkaClient):  # type: ignore[misc]
    def set_up(self) -> None:
        self._listed: set[int] = set()
        self._due: dict[object, float] = {}  # for each wait, when it becomes overdue
        self._dialling: dict[asyncio.Timeout, int] = {}  # and to which broker
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._look: asyncio.TimerHandle | None = None
        self.cluster.add_listener(self._let_go)

    @property
    def hosts(self) -> Any:
        return [host] if (host := _only_host.get()) else super().hosts

    async def bootstrap(self) -> None:
        through_any = super().bootstrap

        async def through(host: object) -> None:
            _only_host.set(host)
            await through_any()

        hosts = self.hosts
        await (_first(partial(through, host) for host in hosts) if hosts[1:] else through_any())

    async def send(self, node_id: int, request: Any, *, group: int = 0) -> Any:
        if len(self._listed) < 2:
            return await super().send(node_id, request, group=group)
        with self._waiting(_FETCH_PATIENCE if isinstance(request, FetchRequest) else _PATIENCE):
            return await super().send(node_id, request, group=group)

    @property
    def _get_conn_lock(self) -> AbstractAsyncContextManager[None]:
        """With one lock for all brokers, dialling a frozen one would hold up the rest."""
        return nullcontext()

    async def _get_conn(self, node_id: int, *, group: int = 0, no_hint: bool = False) -> Any:
        if (open_one := self._conns.get((node_id, group))) and open_one.connected():
            return open_one
        limit = asyncio.timeout(None)
        try:
            async with limit, self._turns[node_id, group]:
                self._dialling[limit] = node_id
                with self._waiting(_PATIENCE):
                    return await super()._get_conn(node_id, group=group, no_hint=no_hint)
        except TimeoutError:
            return None
        finally:
            self._dialling.pop(limit, None)

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        if len(self._listed) < 2:
            return bool(await super()._metadata_update(cluster_metadata, topics))
        request = MetadataRequest(list(topics) if topics else None)

        async def ask(node: int, group: int) -> Any:
            answer = await self.send(node, request, group=group)
            if not answer.brokers:
                raise errors.MetadataEmptyBrokerList
            return answer

        nodes = random.sample(sorted(self._listed), len(self._listed))
        ways = [(nodes[0], 0), *((node, _SPARE_CONNECTION) for node in reversed(nodes))]
        try:
            cluster_metadata.update_metadata(await _first(partial(ask, *way) for way in ways))
        except errors.KafkaError:
            return False
        return True

    @contextmanager
    def _waiting(self, patience: float) -> Iterator[None]:
        wait = object()
        self._due[wait] = time.monotonic() + patience
        self._look_again()
        try:
            yield
        finally:
            del self._due[wait]

    def _look_again(self) -> None:
        if self._due and self._look is None and len(self._listed) > 1:
            self._look = asyncio.get_running_loop().call_later(_LOOK_INTERVAL, self._look_around)

    def _look_around(self) -> None:
        self._look = None
        if self._due and min(self._due.values()) < time.monotonic():
            self.force_metadata_update()
        self._look_again()

    def _let_go(self, cluster: Any) -> None:
        """Fail whatever waits for a broker that is no longer listed. Its caller tries another."""
        before, self._listed = self._listed, {broker.nodeId for broker in cluster.brokers()}
        gone = before - self._listed
        for (node, _), connection in list(self._conns.items()):
            if node in gone:
                connection.close(reason=CloseReason.CONNECTION_BROKEN)
        for limit, node in self._dialling.items():
            if node in gone and not limit.expired():
                limit.reschedule(0)


async def _first(attempts: Iterable[Callable[[], Awaitable[T]]]) -> T:
    """The first to succeed. Each starts once the one before has failed, or had a head start."""
    ahead, started = list(attempts), []
    running: set[asyncio.Future[T]] = set()
    try:
        while ahead or running:
            if ahead:
                started.append(asyncio.ensure_future(ahead.pop(0)()))
                running.add(started[-1])
            done, running = await asyncio.wait(
                running, timeout=_HEAD_START if ahead else None, return_when=asyncio.FIRST_COMPLETED
            )
            for attempt in done:
                with suppress(errors.KafkaError):
                    return attempt.result()
        return started[-1].result()
    finally:
        for attempt in started:
            if not attempt.cancel() and not attempt.cancelled():
                attempt.exception()
