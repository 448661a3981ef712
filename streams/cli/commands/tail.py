"""`standpipe tail`: the `events` topic on standard output."""

import asyncio
import os
import select
import sys
from collections.abc import Awaitable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import click

from streams import logs
from streams.cli.connect import kafka, locate
from streams.cli.settings import accounts, handles, options
from streams.cli.settings.loader import TailSettings
from streams.cli.settings.options import RawSettings
from streams.consumer.events import Bodies, did_of
from streams.runtime.api.step import partition_for
from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka.reader import NoSuchTopic, Reader, open_reader
from streams.scope import matches

# Seconds to wait for an instance that is still starting: its first start downloads Kafka.
START_TIMEOUT = 300


@dataclass(frozen=True)
class Selection:
    """Which events to print. Their keys tell, so nothing is parsed."""

    dids: Collection[bytes]
    collections: Sequence[str]

    def wants(self, key: bytes) -> bool:
        if self.dids and did_of(key) not in self.dids:
            return False
        if not self.collections:
            return True
        return key.startswith(b"at://") and matches(self.collections, key.split(b"/")[3].decode())


@options.command(
    main=("from_start", "did", "collection", "data_dir", "bind", "broker", "topic_prefix"),
    more=(*options.CONNECTION, "handle_resolver"),
    helps={
        "did": "Only this DID or handle.",
        "collection": "Only records of this collection: an NSID, or a prefix ending in .*",
        **options.INSTANCE_HELPS,
    },
)
def tail(raw: RawSettings) -> None:
    """Print events as they arrive, one JSON object a line, until Ctrl-C.

    It finds a running instance by itself; among several, choose with --data-dir or --bind.
    """
    settings, instance = locate.find(raw, needs_broker=True)
    logs.set_up(settings.model_copy(update={"log_level": "warn"}), "tail")
    for name, given in raw.layer().items():
        if name in ("did", "collection") and name not in raw.flags:
            click.echo(f"Showing only the events that {given.place} selects.", err=True)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        kafka.complete(_until_unread(settings, START_TIMEOUT if instance else 0))
    # Python flushes once more as it exits, and would complain of a pipe that is closed.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


async def _until_unread(settings: TailSettings, timeout: float) -> None:
    """Print until the reader goes away, which on a quiet topic no write would find out."""
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    printing = asyncio.create_task(_print(settings, timeout))
    while not printing.done():
        await asyncio.wait([printing], timeout=0.25)
        if any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll(0)):
            break
    printing.cancel()
    await asyncio.wait([printing])
    if not printing.cancelled():
        printing.result()


async def _print(settings: TailSettings, timeout: float) -> None:
    dids = (await handles.dids_of(accounts.named(settings.did, None, "--did"), settings)).values()
    selection = Selection({did.encode() for did in dids}, settings.collection)
    attempts = 0
    async with AsyncExitStack() as stack:

        def connect() -> Awaitable[Reader]:
            nonlocal attempts
            attempts += 1
            if attempts == 2:
                click.echo("Waiting for the instance to start.", err=True)
            return stack.enter_async_context(open_reader(settings, "events"))

        passing = (BrokerUnreachable, TopicsUnfit, NoSuchTopic)
        reader = await kafka.patiently(connect, timeout, *passing)
        start = await (reader.starts() if settings.from_start else reader.ends())
        if dids:
            start = {p: start[p] for p in {partition_for(did, reader.partitions) for did in dids}}
        if not settings.from_start and sys.stderr.isatty():
            click.echo("Waiting for new events; --from-start shows the earlier ones.", err=True)
        bodies = Bodies()
        async for batch in reader.read(start):
            events = (bodies.of(record) for record in batch if selection.wants(record.key or b""))
            lines = (logs.printable_json(e.decode(errors="replace")) + "\n" for e in events if e)
            sys.stdout.buffer.write("".join(lines).encode())
            sys.stdout.buffer.flush()
