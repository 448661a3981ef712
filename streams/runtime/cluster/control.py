"""Steering the roles from outside: the configuration, and commands.

The `config` topic holds documents by key. Everyone who changes one uses the same transactional id
and reads only after taking that id, so Kafka fences the earlier of two changers, which starts over.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Self, get_args

from streams.messages import Configure, Message, decode
from streams.runtime.api.step import Output, murmur2
from streams.runtime.errors import BrokerUnreachable, ConfigurationError
from streams.runtime.kafka import clients
from streams.runtime.kafka.partition_logs import PartitionLogs, ReadForbidden
from streams.runtime.kafka.reader import Reader, open_reader
from streams.runtime.kafka.writing.producer import (
    TIMEOUT,
    BatchProducer,
    CommitFailed,
    TransactionalProducer,
    open_transactional,
)
from streams.scope import Config
from streams.settings import KafkaSettings, StatefulRole

CONFIG_TOPIC = "config"
CONFIG_KEY = "config"

_ATTEMPTS = 12
_PATIENCE = 20  # seconds for a read, or for one batch of a write
_BATCH = 5000
_COMMANDS = [f"{role}-commands" for role in get_args(StatefulRole)]
# The quietest of those, which shows a configuration that `config` has lost.
_WITNESS = ("identity-commands", 0)

Headers = Sequence[tuple[str, bytes]]
Documents = Mapping[str, bytes]
# Topic, key, value and headers. With no key, it goes to every partition.
_Outgoing = tuple[str, bytes | None, bytes | None, Headers]


@dataclass(frozen=True)
class ConfigUpdate:
    """What one transaction does."""

    config: Config
    documents: Mapping[str, bytes | None] = field(default_factory=dict)  # None deletes one
    for_repos: Sequence[tuple[str, Message]] = ()  # by DID; they follow the configuration
    resend: bool = False  # send the configuration even if it is the same


def revised(current: Config, wanted: Config) -> Config:
    """`wanted` with its versions set, or `current` itself if they do not differ.

    Version 0 is no configuration at all, so the first always counts as a change.
    """
    scope = wanted.scope.model_copy(update={"version": current.scope.version})
    wanted = wanted.model_copy(update={"version": current.version, "scope": scope})
    if wanted == current and current.version:
        return current
    version = current.version + 1
    if scope != current.scope:
        scope = scope.model_copy(update={"version": version})
    return wanted.model_copy(update={"version": version, "scope": scope})


def config_in(documents: Documents) -> Config:
    return Config.model_validate_json(documents.get(CONFIG_KEY, b"{}"))


class Control:
    """One deployment's controls. Any call may raise one of `clients.KAFKA_ERRORS`; none hangs."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._documents: dict[str, bytes] = {}
        self._offset = 0  # up to which they are read
        self._known = Config()  # the newest that the roles are known to have been sent
        self._witnessed = 0  # the offset up to which `_WITNESS` is read
        self._logs = PartitionLogs(settings)
        self._reader: Reader | None = None
        self._open = AsyncExitStack()
        self._reading = asyncio.Lock()
        self._changing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._logs.close()
        await self._disconnect()

    async def _disconnect(self) -> None:
        self._reader = None
        await self._open.aclose()

    async def config(self) -> Config:
        """The current configuration; version 0 if there is none yet."""
        return config_in(await self.documents())

    async def documents(self) -> Documents:
        """All that the `config` topic holds now. Only what is new since the last call is read."""
        async with self._in_time(), self._reading:
            try:
                await self._catch_up(self._reader or await self._connect())
            except BaseException:
                await self._disconnect()
                raise
            return dict(self._documents)

    async def change(self, edit: Callable[[Config], Config]) -> Config:
        """Store `edit(current)` and send it to every partition of every role, or do neither."""
        return await self.transact(lambda documents: ConfigUpdate(edit(config_in(documents))))

    async def transact(self, plan: Callable[[Documents], ConfigUpdate]) -> Config:
        """Make the change that `plan` works out from the current documents.

        `plan` is called again if another changer gets in first. If it raises, nothing is written.
        """
        async with self._changing:
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    return await self._attempt(plan)
                except (CommitFailed, clients.KafkaError) as failure:
                    error = failure.__cause__ if isinstance(failure, CommitFailed) else failure
                    if isinstance(error, ConfigurationError):
                        raise error from None
                    if isinstance(error, TimeoutError):
                        raise self._no_answer(TIMEOUT) from None
                    if attempt == _ATTEMPTS or "Authorization" in type(error).__name__:
                        raise ConfigurationError(
                            f"Kafka did not take the change of configuration ({error!r})."
                        ) from error
                # Two that kept in step would fence each other for ever.
                await asyncio.sleep(random.uniform(0, 0.3 * attempt))
        raise AssertionError("the last attempt returns or raises")

    async def resend_config(self, known: Config | None = None) -> Config:
        """Send the configuration again, which topics may have lost. `known` counts if newer."""

        def plan(documents: Documents) -> ConfigUpdate:
            return ConfigUpdate(config_in(documents), resend=True)

        self._known = max(self._known, known or self._known, key=_version)
        return await self.transact(plan)

    async def mark(self, role: str, key: bytes) -> None:
        """Send an empty command, which no handler sees, to every partition of a role."""
        async with self._in_time(), clients.producer(self._settings) as client:
            producer = BatchProducer(client, self._settings.topic_prefix)
            topic = f"{role}-commands"
            numbers = range(await producer.partition_count(topic))
            await producer.send((topic, number, key, b"", ()) for number in numbers)

    async def send(self, role: str, commands: Iterable[tuple[str, Message]]) -> None:
        """Send each command to the partition of its key."""
        await self._write((f"{role}-commands", k.encode(), m.encode(), ()) for k, m in commands)

    async def broadcast(self, role: str, command: Message) -> None:
        """Send a command to every partition of a role."""
        await self._write([(f"{role}-commands", None, command.encode(), ())])

    async def produce(
        self, topic: str, messages: Iterable[tuple[bytes | None, bytes, Headers]]
    ) -> None:
        """Write (key, value, headers) to any topic. One with no key goes to every partition."""
        await self._write((topic, *message) for message in messages)

    async def _connect(self) -> Reader:
        opening = open_reader(self._settings, CONFIG_TOPIC, fetch_max_wait_ms=50)
        self._reader = await self._open.enter_async_context(opening)
        self._documents, self._offset = {}, 0
        return self._reader

    async def _catch_up(self, reader: Reader) -> None:
        ends = await reader.ends()
        if ends[0] < self._offset:  # it has lost its tail, or was made anew
            self._documents, self._offset = {}, 0
        async for batch in reader.read({0: self._offset}, ends):
            for record in batch:
                key = (record.key or b"").decode(errors="replace")
                if record.value is None:
                    self._documents.pop(key, None)
                else:
                    self._documents[key] = record.value
        self._offset = max(self._offset, ends[0])

    async def _attempt(self, plan: Callable[[Documents], ConfigUpdate]) -> Config:
        async with AsyncExitStack() as stack:
            async with self._in_time():
                producer = await stack.enter_async_context(
                    open_transactional(self._settings, "admin", "config")
                )
                await self._settle(producer)
            documents = await self.documents()
            if lost := self._known.version > config_in(documents).version:
                documents = {**documents, CONFIG_KEY: self._known.model_dump_json().encode()}
            change = plan(documents)
            current = config_in(documents)
            resend = change.resend or lost
            config = (
                current
                if change.resend and change.config == current
                else revised(current, change.config)
            )
            news = config is not current or (resend and config.version)
            messages = _messages(change, config if news else None)
            if outputs := await self._partitioned(producer, messages):
                try:
                    await producer.commit(outputs[:-1], outputs[-1])
                except BaseException:
                    await producer.abort()
                    raise
        # A commit is answered before it is visible, and the caller may read it back at once.
        async with self._in_time():
            while (await self.config()).version < config.version:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return config

    async def _settle(self, producer: TransactionalProducer) -> None:
        """Abort what a lost tail has left of a change, and learn of one that `config` has lost.

        The roles would ignore a change under a version that they already have.
        """
        extents = await self._logs.extents([CONFIG_TOPIC, *_COMMANDS])
        await producer.write_aborted([s for s, each in extents.items() if each.stable < each.end])
        if _WITNESS not in extents:
            return
        end = extents[_WITNESS].stable
        start = self._witnessed if self._witnessed <= end else 0
        with suppress(ReadForbidden):
            async for batch in self._logs.read(_WITNESS, start, end):
                for record in batch:
                    with suppress(ValueError):
                        sent = decode(record.value or b"", Configure).config
                        self._known = max(self._known, sent, key=_version)
        self._witnessed = end

    async def _write(self, messages: Iterable[_Outgoing]) -> None:
        async with AsyncExitStack() as stack:
            async with self._in_time():
                client = await stack.enter_async_context(clients.producer(self._settings))
            producer = BatchProducer(client, self._settings.topic_prefix)
            outputs = await self._partitioned(producer, list(messages))
            for first in range(0, len(outputs), _BATCH):
                async with self._in_time():
                    await producer.send(outputs[first : first + _BATCH])

    async def _partitioned(
        self, producer: BatchProducer, messages: list[_Outgoing]
    ) -> list[Output]:
        async with self._in_time():
            topics = {topic for topic, *_ in messages}
            counts = {topic: await producer.partition_count(topic) for topic in topics}
        return [
            (topic, partition, key, value, headers)
            for topic, key, value, headers in messages
            for partition in _partitions(key, counts[topic])
        ]

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE):
                yield
        except TimeoutError:
            raise self._no_answer(_PATIENCE) from None

    def _no_answer(self, seconds: int) -> BrokerUnreachable:
        broker = self._settings.broker
        return BrokerUnreachable(f"The Kafka broker at {broker} did not answer in {seconds} s.")


def _version(config: Config) -> int:
    return config.version


def _partitions(key: bytes | None, count: int) -> Iterable[int]:
    return range(count) if key is None else (murmur2(key) % count,)


def _messages(change: ConfigUpdate, new: Config | None) -> list[_Outgoing]:
    messages: list[_Outgoing] = [
        (CONFIG_TOPIC, key.encode(), value, ()) for key, value in change.documents.items()
    ]
    if new:
        order = Configure(config=new).encode()
        messages.append((CONFIG_TOPIC, CONFIG_KEY.encode(), new.model_dump_json().encode(), ()))
        messages += [(topic, None, order, ()) for topic in _COMMANDS]
    messages += [("repos-commands", did.encode(), m.encode(), ()) for did, m in change.for_repos]
    return messages
