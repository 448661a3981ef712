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

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors

from streams.messages import Configure, Message
from streams.runtime.api.step import murmur2
from streams.runtime.errors import BrokerUnreachable, ConfigurationError
from streams.runtime.kafka import clients
from streams.scope import Config
from streams.settings import KafkaSettings, StatefulRole

CONFIG_TOPIC = "config"
CONFIG_KEY = "config"
TRANSACTIONAL_ID = "admin-config"

_ATTEMPTS = 12
_PATIENCE = 20  # seconds for a read, or for one batch of a write
_TRANSACTION_SECONDS = 60
_BATCH = 5000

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
        self._partition = TopicPartition(settings.topic_prefix + CONFIG_TOPIC, 0)
        self._documents: dict[str, bytes] = {}
        self._reader: AIOKafkaConsumer | None = None
        self._open = AsyncExitStack()
        self._reading = asyncio.Lock()
        self._changing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._reader = None
        await self._open.aclose()

    async def config(self) -> Config:
        """The current configuration; version 0 if there is none yet."""
        return config_in(await self.documents())

    async def documents(self) -> Documents:
        """All that the `config` topic holds now. Only what is new since the last call is read."""
        async with self._in_time(_PATIENCE), self._reading:
            try:
                await self._catch_up(self._reader or await self._connect())
            except BaseException:
                await self.close()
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
                except errors.KafkaError as error:
                    if attempt == _ATTEMPTS or "Authorization" in type(error).__name__:
                        raise ConfigurationError(
                            f"Kafka did not take the change of configuration ({error!r})."
                        ) from error
                # Two that kept in step would fence each other for ever.
                await asyncio.sleep(random.uniform(0, 0.3 * attempt))
        raise AssertionError("the last attempt returns or raises")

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

    async def _connect(self) -> AIOKafkaConsumer:
        reader = await self._open.enter_async_context(
            clients.consumer(self._settings, fetch_max_wait_ms=50)
        )
        await clients.partition_count(reader, self._partition.topic)
        reader.assign([self._partition])
        self._documents = {}
        self._reader = reader
        return reader

    async def _catch_up(self, reader: AIOKafkaConsumer) -> None:
        end = (await reader.end_offsets([self._partition]))[self._partition]
        reader.resume(self._partition)
        while await reader.position(self._partition) < end:
            for record in (await reader.getmany(timeout_ms=50)).get(self._partition, ()):
                key = (record.key or b"").decode(errors="replace")
                if record.value is None:
                    self._documents.pop(key, None)
                else:
                    self._documents[key] = record.value
        reader.pause(self._partition)  # or it would poll the broker between calls

    async def _attempt(self, plan: Callable[[Documents], ConfigUpdate]) -> Config:
        async with AsyncExitStack() as stack:
            async with self._in_time(_PATIENCE):
                writer = await stack.enter_async_context(
                    clients.producer(
                        self._settings,
                        transactional_id=self._settings.topic_prefix + TRANSACTIONAL_ID,
                        transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
                    )
                )
            documents = await self.documents()
            change = plan(documents)
            current = config_in(documents)
            config = revised(current, change.config)
            messages = _messages(change, None if config is current else config)
            if messages:
                await self._commit(writer, messages)
        # A commit is answered before it is visible, and the caller may read it back at once.
        async with self._in_time(_PATIENCE):
            while (await self.config()).version < config.version:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return config

    async def _commit(self, writer: AIOKafkaProducer, messages: Sequence[_Outgoing]) -> None:
        try:
            await writer.begin_transaction()
            await self._send(writer, messages)
            async with self._in_time(_PATIENCE):
                await writer.commit_transaction()
        except BaseException as error:
            # An open transaction holds up every reader of the commands until it times out.
            with suppress(Exception):
                await asyncio.wait_for(writer.abort_transaction(), 2)
            # These are how aiokafka reports a call made just after it learnt that it is fenced.
            if isinstance(error, errors.IllegalOperation | AssertionError):
                raise errors.ProducerFenced from error
            raise

    async def _write(self, messages: Iterable[_Outgoing]) -> None:
        async with AsyncExitStack() as stack:
            async with self._in_time(_PATIENCE):
                writer = await stack.enter_async_context(clients.producer(self._settings))
            await self._send(writer, list(messages))

    async def _send(self, writer: AIOKafkaProducer, messages: Sequence[_Outgoing]) -> None:
        prefix = self._settings.topic_prefix
        async with self._in_time(_PATIENCE):
            counts = {
                topic: await clients.partition_count(writer, prefix + topic)
                for topic in {topic for topic, *_ in messages}
            }
        for first in range(0, len(messages), _BATCH):
            async with self._in_time(_PATIENCE):
                receipts = [
                    await writer.send(prefix + topic, value, key, partition, headers=list(headers))
                    for topic, key, value, headers in messages[first : first + _BATCH]
                    for partition in _partitions(key, counts[topic])
                ]
                await asyncio.gather(*receipts)

    @asynccontextmanager
    async def _in_time(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise BrokerUnreachable(
                f"The Kafka broker at {self._settings.broker} did not answer in {seconds} s."
            ) from None


def _partitions(key: bytes | None, count: int) -> Iterable[int]:
    return range(count) if key is None else (murmur2(key) % count,)


def _messages(change: ConfigUpdate, new: Config | None) -> list[_Outgoing]:
    messages: list[_Outgoing] = [
        (CONFIG_TOPIC, key.encode(), value, ()) for key, value in change.documents.items()
    ]
    if new:
        order = Configure(config=new).encode()
        messages.append((CONFIG_TOPIC, CONFIG_KEY.encode(), new.model_dump_json().encode(), ()))
        messages += [(f"{role}-commands", None, order, ()) for role in get_args(StatefulRole)]
    messages += [("repos-commands", did.encode(), m.encode(), ()) for did, m in change.for_repos]
    return messages
