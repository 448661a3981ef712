"""Reading `events` for a command: waiting for the topic, choosing events, and reaching its end."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import click

from streams.cli.connect import kafka
from streams.cli.connect.locate import Target
from streams.cli.errors import CommandError
from streams.cli.settings.options import RawSettings
from streams.consumer.events import did_of
from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka.reader import Reader, Record, open_reader
from streams.scope import matches

# Seconds to wait for an instance that is still starting: its first start downloads Kafka.
START_TIMEOUT = 300
STALL_TIMEOUT = 60


@dataclass(frozen=True)
class Selection:
    """Which events are wanted. Their keys tell, so nothing is parsed."""

    dids: Collection[bytes]
    collections: Sequence[str]

    def wants(self, key: bytes) -> bool:
        if self.dids and did_of(key) not in self.dids:
            return False
        if not self.collections:
            return True
        return key.startswith(b"at://") and matches(self.collections, key.split(b"/")[3].decode())


def unflagged(raw: RawSettings, *names: str) -> list[str]:
    """Where these settings come from, if not from a flag: they may have been meant for `run`."""
    layer = raw.layer()
    return [layer[name].place for name in names if name in layer and name not in raw.flags]


@asynccontextmanager
async def open_events(target: Target) -> AsyncIterator[Reader]:
    attempts = 0
    async with AsyncExitStack() as stack:

        def connect() -> Awaitable[Reader]:
            nonlocal attempts
            attempts += 1
            if attempts == 2:
                click.echo("Waiting for the instance to start.", err=True)
            return stack.enter_async_context(open_reader(target.settings, "events"))

        timeout = START_TIMEOUT if target.instance else 0
        yield await kafka.patiently(connect, timeout, BrokerUnreachable, TopicsUnfit)


async def read_to_end(
    reader: Reader, start: Mapping[int, int], end: Mapping[int, int]
) -> AsyncIterator[list[Record]]:
    """As `Reader.read`, but it does not wait for ever for a broker that has gone."""
    batches = reader.read(start, end)
    while True:
        try:
            async with asyncio.timeout(STALL_TIMEOUT):
                batch = await anext(batches, None)
        except TimeoutError:
            raise CommandError(
                f"Kafka has sent nothing for {STALL_TIMEOUT} s, short of the topic's end: "
                "check the broker, and try again."
            ) from None
        if batch is None:
            return
        yield batch
