"""Asks workers about the partitions that they own."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
import orjson

from streams.runtime.api.step import partition_for
from streams.runtime.cluster.registry import TOPIC, Announcement, Registry, WorkerStatus
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import open_reader
from streams.runtime.kafka.topics import declared
from streams.settings import Settings
from streams.views.problems import Problem

log = logging.getLogger(__name__)

QUERY_TIMEOUT = 10.0
PROBE_TIMEOUT = 3.0


class Unavailable(Exception):
    """Some partition cannot answer now. The message says which, and why."""


class NoSuchQuery(Unavailable):
    """The owner is of a release that does not know the query."""


class BadQuery(ValueError):
    """The owner refused a query's parameters."""


class WorkerMetrics(NamedTuple):
    role: str
    worker: str
    text: str


class Peers:
    """Follows the `owners` topic for as long as it is entered, whether or not Kafka is there."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._registry = Registry()
        self._trouble = ""

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._following = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._following.cancel()
        await asyncio.wait([self._following])
        await self._http.close()

    def partitions(self, role: str) -> int:
        for each in (*self._registry.workers.values(), *self._registry.owners.values()):
            if each.role == role:
                return each.partitions
        raise Unavailable(self._trouble or f"No {role} worker has started yet.")

    async def ask(
        self,
        role: str,
        query: str,
        params: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        partition: int = 0,
    ) -> Any:
        """The answer, as JSON values, of the partition that owns `key`, or of `partition`."""
        if key is not None:
            partition = partition_for(key, self.partitions(role))
        owner = self._registry.owner(role, partition)
        if owner is None:
            raise Unavailable(self._trouble or f"No worker has taken {role} partition {partition}.")
        path = f"query/{partition}/{quote(query, safe='')}"
        try:
            body = await self._call(owner, path, QUERY_TIMEOUT, orjson.dumps(dict(params or {})))
        except orjson.JSONEncodeError as error:
            raise BadQuery(str(error)) from error
        except Unavailable as error:
            raise type(error)(f"The owner of {role} partition {partition}: {error}.") from error
        return orjson.loads(body)

    async def ask_all(
        self, role: str, query: str, params: Mapping[str, Any] | None = None
    ) -> list[Any]:
        """Every partition's answer, in order; never some of them."""
        asked = (self.ask(role, query, params, partition=n) for n in range(self.partitions(role)))
        answers = await asyncio.gather(*asked, return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return answers

    async def unready(self) -> dict[str, str]:
        """For each role of which some partition is not owned, restored and working: why."""
        roles = list(declared().partitions)
        reasons = await asyncio.gather(*map(self._unready, roles))
        return {role: why for role, why in zip(roles, reasons, strict=True) if why}

    async def metrics(self) -> list[WorkerMetrics]:
        """The metrics of each worker that answers."""

        async def read(worker: Announcement) -> WorkerMetrics | None:
            with suppress(Unavailable):
                text = (await self._call(worker, "metrics", PROBE_TIMEOUT)).decode()
                return WorkerMetrics(worker.role, worker.worker, text)
            return None

        answers = await asyncio.gather(*map(read, list(self._registry.workers.values())))
        return [answer for answer in answers if answer]

    async def problems(self) -> list[Problem]:
        """What each worker that answers says of its own partitions, disk and topics."""

        async def read(worker: Announcement) -> list[Problem]:
            with suppress(Unavailable):
                return (await self._status(worker)).problems
            return []

        answers = await asyncio.gather(*map(read, list(self._registry.workers.values())))
        return [problem for answer in answers for problem in answer]

    async def statuses(self, role: str) -> list[WorkerStatus]:
        """What each worker of a role that answers says of itself."""

        async def read(worker: Announcement) -> WorkerStatus | None:
            with suppress(Unavailable):
                return await self._status(worker)
            return None

        workers = [each for each in self._registry.workers.values() if each.role == role]
        return [answer for answer in await asyncio.gather(*map(read, workers)) if answer]

    async def _status(self, worker: Announcement) -> WorkerStatus:
        return WorkerStatus.model_validate_json(await self._call(worker, "status", PROBE_TIMEOUT))

    async def _unready(self, role: str) -> str | None:
        try:
            owners = {n: self._registry.owner(role, n) for n in range(self.partitions(role))}
        except Unavailable as error:
            return str(error)
        if unowned := [number for number, owner in owners.items() if owner is None]:
            return f"No worker has taken partitions {unowned}."
        for worker in {owner.key: owner for owner in owners.values() if owner}.values():
            theirs = [n for n, owner in owners.items() if owner and owner.key == worker.key]
            try:
                status = await self._status(worker)
            except Unavailable as error:
                return f"The owner of partitions {theirs}: {error}."
            if stopped := [status.stopped[number] for number in theirs if number in status.stopped]:
                return " ".join(stopped)
            if waiting := [number for number in theirs if number not in status.working]:
                return f"Partitions {waiting} are restoring, moving or waiting for Kafka."
        return None

    async def _call(
        self, worker: Announcement, path: str, timeout: float, body: bytes | None = None
    ) -> bytes:
        configured = self._settings.cluster_secret
        secret = configured.get_secret_value() if configured else self._registry.secret
        try:
            async with self._http.request(
                "GET" if body is None else "POST",
                f"{worker.url}/peer/{path}",
                data=body,
                headers={"Authorization": f"Bearer {worker.token(secret or '')}"},
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=False,
            ) as response:
                answer = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable("it does not answer") from error
        if response.status == 200:
            return answer
        text = answer[:1000].decode(errors="replace")
        if response.status == 404:
            raise NoSuchQuery(text)
        raise BadQuery(text) if response.status in (400, 413) else Unavailable(text)

    async def _follow(self) -> None:
        options = {"isolation_level": "read_uncommitted", "fetch_max_wait_ms": 2000}
        while True:
            try:
                async with open_reader(self._settings, TOPIC, **options) as reader:
                    self._trouble = ""
                    async for batch in reader.read(await reader.starts()):
                        for record in batch:
                            self._registry.apply(record.key, record.value)
            except clients.KAFKA_ERRORS as error:
                self._trouble = str(error)
                log.debug("Cannot follow %s: %r", TOPIC, error)
            await asyncio.sleep(1)
