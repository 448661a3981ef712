"""`standpipe tail`: the `events` topic on standard output."""

import asyncio
import os
import select
import sys
from contextlib import suppress

import click

from streams import logs
from streams.cli.connect import kafka, locate
from streams.cli.connect.events import Selection, open_events, read_to_end, unflagged
from streams.cli.connect.locate import Target
from streams.cli.settings import accounts, handles, options
from streams.cli.settings.options import RawSettings
from streams.consumer.events import Bodies
from streams.runtime.api.step import partition_for


@options.command(
    main=("from_start", "did", "collection", "data_dir", "bind", "broker", "topic_prefix"),
    more=(*options.CONNECTION, "handle_resolver"),
    helps={
        "did": "Only this DID or handle.",
        "collection": "Only records of this collection: an NSID, or a prefix ending in .*",
        **options.INSTANCE_HELPS,
    },
)
@click.option("--once", is_flag=True, help="Print the events that are there now, and exit.")
def tail(raw: RawSettings, once: bool = False) -> None:
    """Print events as they arrive, one JSON object a line, until Ctrl-C.

    It finds a running instance by itself; among several, choose with --data-dir or --bind.
    """
    target = locate.find(raw, needs_broker=True)
    logs.set_up(target.settings.model_copy(update={"log_level": "warn"}), "tail")
    for place in unflagged(raw, "did", "collection"):
        click.echo(f"Showing only the events that {place} selects.", err=True)
    # With --once, a script must be able to tell that the output was cut short.
    with suppress(BrokenPipeError, *([] if once else [KeyboardInterrupt])):
        kafka.complete(_until_unread(target, once))
    # Python flushes once more as it exits, and would complain of a pipe that is closed.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


async def _until_unread(target: Target, once: bool) -> None:
    """Print until the reader goes away, which on a quiet topic no write would find out."""
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    printing = asyncio.create_task(_print(target, once))
    while not printing.done():
        await asyncio.wait([printing], timeout=0.25)
        if any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll(0)):
            break
    printing.cancel()
    await asyncio.wait([printing])
    if not printing.cancelled():
        printing.result()


async def _print(target: Target, once: bool) -> None:
    settings = target.settings
    dids = (await handles.dids_of(accounts.named(settings.did, None, "--did"), settings)).values()
    selection = Selection({did.encode() for did in dids}, settings.collection)
    from_start = settings.from_start or once
    async with open_events(target) as reader:
        start = await (reader.starts() if from_start else reader.ends())
        if dids:
            start = {p: start[p] for p in {partition_for(did, reader.partitions) for did in dids}}
        if not from_start and sys.stderr.isatty():
            click.echo("Waiting for new events; --from-start shows the earlier ones.", err=True)
        bodies = Bodies()
        batches = read_to_end(reader, start, await reader.ends()) if once else reader.read(start)
        async for batch in batches:
            events = (bodies.of(record) for record in batch if selection.wants(record.key or b""))
            lines = (logs.printable_json(e.decode(errors="replace")) + "\n" for e in events if e)
            sys.stdout.buffer.write("".join(lines).encode())
            sys.stdout.buffer.flush()
