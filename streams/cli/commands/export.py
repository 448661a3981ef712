"""`standpipe export`: the present records, from the topic into a file."""

import asyncio
import os
import signal
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import click
import msgspec

from streams import logs
from streams.cli.connect import kafka, locate
from streams.cli.connect.events import Selection, open_events, read_to_end, unflagged
from streams.cli.connect.locate import Target
from streams.cli.errors import CommandError, UsageError
from streams.cli.output.humanize import counted
from streams.cli.output.record_files import ExportRow, Write, format_of
from streams.cli.settings import options
from streams.cli.settings.options import RawSettings
from streams.runtime.kafka.reader import Record
from streams.tasks import until_one_ends


@options.command(
    main=("collection", "data_dir", "bind", "broker", "topic_prefix"),
    more=options.CONNECTION,
    helps={
        "collection": "Only records of this collection: an NSID, or a prefix ending in .*",
        **options.INSTANCE_HELPS,
    },
)
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    metavar="FILE",
    help="The file to write or replace: NAME.jsonl or NAME.parquet.",
)
def export(raw: RawSettings, output: Path) -> None:
    """Write the present records of active accounts to a file, one a row.

    It finds a running instance by itself; among several, choose with --data-dir or --bind.
    """
    open_file, whole = format_of(output), output.resolve()
    if not whole.parent.is_dir():
        raise UsageError(f"There is no folder {whole.parent} for --output: create it.")
    target = locate.find(raw, needs_broker=True)
    logs.set_up(target.settings.model_copy(update={"log_level": "warn"}), "export")
    for place in unflagged(raw, "collection"):
        click.echo(f"Exporting only the records that {place} selects.", err=True)
    progress = _ExportProgress()
    try:
        # Beside the output, so that a rename ends it; and the usual temporary folder may be memory.
        with tempfile.TemporaryDirectory(prefix=".standpipe-", dir=whole.parent) as folder:
            part = Path(folder, "part")
            with open_file(part) as write:
                copying = _copy(target, Path(folder), write, progress)
                kafka.complete(until_one_ends(copying, _abort_on_signal()))
            with part.open("rb") as file:
                os.fsync(file.fileno())
            part.replace(whole)
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CommandError(f"Cannot write {output} ({cause}): give another --output.") from error
    finally:
        progress.clear()
    click.echo(f"Wrote {counted(progress.records, 'record')} to {output}.", err=True)


class _ExportProgress:
    """One line that is redrawn on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self.records = 0
        self._terminal = sys.stderr.isatty()
        self._due = 0.0

    def show(self, share: float) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + (0.2 if self._terminal else 5)
            self.clear()
            line = f"Read {share:.0%} of the topic, and wrote {counted(self.records, 'record')}."
            click.echo(line, err=True, nl=not self._terminal)

    def clear(self) -> None:
        if self._terminal:
            click.echo("\r\x1b[K", err=True, nl=False)


async def _abort_on_signal() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    raise click.Abort


async def _copy(target: Target, folder: Path, write: Write, progress: _ExportProgress) -> None:
    """A partition at a time: it has all of its accounts' events, and the last word on each."""
    selection = Selection((), target.settings.collection)
    async with open_events(target) as reader:
        starts, ends = await reader.starts(), await reader.ends()
        total, done = sum(ends.values()) - sum(starts.values()), 0
        for number, start in starts.items():
            with closing(_PartitionFold(folder / "fold", selection)) as fold:
                async for batch in read_to_end(reader, {number: start}, ends):
                    fold.add(batch)
                    progress.show((done + batch[-1].offset - start) / total)
                done += ends[number] - start
                for row in fold.rows():
                    write(row)
                    progress.records += 1
                    if progress.records % 1000 == 0:
                        progress.show(done / total)
                        await asyncio.sleep(0)  # so that a signal is heard


class _Change(msgspec.Struct):
    rev: str
    cid: str | None = None  # a delete has none
    record: msgspec.Raw = msgspec.Raw()


class _Account(msgspec.Struct):
    is_active: bool


class _Event(msgspec.Struct):
    record: _Change | None = None
    identity: _Account | None = None


_decode = msgspec.json.Decoder(_Event).decode


class _PartitionFold:
    """What one partition's events add up to, on disk."""

    def __init__(self, path: Path, selection: Selection) -> None:
        self._path = path
        self._selection = selection
        self._db = sqlite3.connect(path)
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            PRAGMA cache_size = -32000;
            CREATE TABLE records (uri TEXT PRIMARY KEY, did, cid, rev, record, time);
            CREATE TABLE inactive (did TEXT PRIMARY KEY);
        """)

    def close(self) -> None:
        self._db.close()
        self._path.unlink()

    def add(self, batch: Sequence[Record]) -> None:
        for message in batch:
            key = message.key or b""
            if not key.startswith(b"at://") or self._selection.wants(key):
                self._apply(key.decode(), _event(message), message.timestamp)

    def _apply(self, key: str, event: _Event, time: int) -> None:
        if event.identity and event.identity.is_active:
            self._db.execute("DELETE FROM inactive WHERE did = ?", (key,))
        elif event.identity:
            self._db.execute("REPLACE INTO inactive VALUES (?)", (key,))
        elif (change := event.record) and change.cid:
            record = bytes(change.record).decode() or None
            row = key, key.split("/")[2], change.cid, change.rev, record, time
            self._db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", row)
        else:
            self._db.execute("DELETE FROM records WHERE uri = ?", (key,))

    def rows(self) -> Iterator[ExportRow]:
        for uri, did, *rest in self._db.execute(
            "SELECT * FROM records WHERE did NOT IN inactive ORDER BY rowid"
        ):
            yield ExportRow(uri, did, *uri.split("/")[3:], *rest)


def _event(message: Record) -> _Event:
    try:
        return _decode(message.value or b"{}")
    except msgspec.DecodeError as error:
        raise CommandError(
            f"Offset {message.offset} of partition {message.partition} is not an event ({error}): "
            "only Standpipe may write to the topic."
        ) from error
