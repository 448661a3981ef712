"""`standpipe move`: a stopped deployment to other partitions, another broker or a backup."""

import gc
import logging
import shlex
import signal
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self, get_args

import click

from streams import logs
from streams.cli.connect import kafka, move_ends
from streams.cli.connect.move_ends import MoveEnd
from streams.cli.errors import CommandError
from streams.cli.output import console, humanize
from streams.cli.output.panel import Panel
from streams.cli.settings import options
from streams.cli.settings.options import RawSettings
from streams.cli.supervisor.progress import on_a_terminal
from streams.move.backup import BackupReader, new_backup
from streams.move.errors import MoveFailed
from streams.move.image import DeploymentManifest, MoveSource, Report, copy
from streams.move.source import open_source
from streams.move.tables import MovedRole
from streams.move.target import open_target
from streams.runtime.errors import StorageError
from streams.settings import KafkaSettings, Settings, StatefulRole

log = logging.getLogger(__name__)

_LINE_INTERVAL = 5.0  # seconds between lines about one stage, where there is no terminal
_PATH = click.Path(path_type=Path, readable=False)


@options.command(
    main=("data_dir", "broker", "topic_prefix", "partitions", "replication", "min_isr"),
    more=(*(name for name in KafkaSettings.model_fields if name != "broker_port"), "log_format"),
    helps={
        "data_dir": "The source is the embedded Kafka in this data folder.",
        "broker": "The source is on this broker.",
        "topic_prefix": "The source's prefix.",
        "partitions": "A role's new partition count, as ROLE=N. The others keep theirs.",
    },
)
@click.option("--from-backup", type=_PATH, metavar="FILE", help="The source is this backup.")
@click.option(
    "--to-data-dir", metavar="DIR", help="The target is an embedded Kafka in this folder."
)
@click.option("--to-broker", metavar="HOST:PORT", help="The target is on this broker.")
@click.option("--to-backup", type=_PATH, metavar="FILE", help="The target is this new file.")
@click.option("--to-topic-prefix", metavar="TEXT", help="The target's prefix, if it is another.")
@click.option(
    "--to-config",
    type=_PATH,
    metavar="FILE",
    help="The target's Kafka settings, as YAML, if its login is not the source's.",
)
def move(
    raw: RawSettings,
    from_backup: Path | None,
    to_data_dir: str | None,
    to_broker: str | None,
    to_backup: Path | None,
    to_topic_prefix: str | None,
    to_config: Path | None,
) -> None:
    """Copy a stopped deployment, which then goes on with no download. The source stays as it is.

    \b
      standpipe move --data-dir old --to-data-dir new --partitions repos=12
      standpipe move --data-dir standpipe-data --to-broker kafka:9092
      standpipe move --broker kafka:9092 --to-backup standpipe.backup
      standpipe move --from-backup standpipe.backup --to-data-dir restored
    """
    settings = raw.settings()
    logs.set_up(settings, "move")
    raw.warn()
    source = move_ends.source_of(raw, from_backup)
    flags = move_ends.to_flags(data_dir=to_data_dir, broker=to_broker, topic_prefix=to_topic_prefix)
    target = move_ends.target_of(raw, source, flags, to_backup, to_config)

    roles = moved_roles(settings)
    gc.freeze()  # and collect seldom: the records' headers are millions of short-lived tuples
    gc.set_threshold(1_000_000, 10, 10)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _Meter(settings) as meter, ExitStack() as brokers:
            backup = BackupReader(source.backup, meter.report) if source.backup else None
            addresses = _start_brokers(brokers, source, target, meter.report)
            work = _move(backup, source, target, addresses, roles, meter.report)
            summary = kafka.complete(work)
    except MoveFailed as error:
        raise CommandError(str(error)) from None
    except StorageError as error:
        raise CommandError(
            f"Cannot keep the new tables in the temporary folder ({error}): "
            "set TMPDIR to one with more room."
        ) from None
    except KeyboardInterrupt:
        log.warning("Interrupted. The source is as it was, and the same command begins again")
        raise
    console.show(*summary)


def moved_roles(settings: Settings) -> dict[str, MovedRole]:
    return {
        name: MovedRole(
            import_module(f"streams.{name}.role").build(settings),
            import_module(f"streams.{name}.moving").RULES,
        )
        for name in get_args(StatefulRole)
    }


def _start_brokers(
    brokers: ExitStack, source: MoveEnd, target: MoveEnd, report: Report
) -> dict[Path | None, dict[str, str]]:
    """By data folder, the setting that reaches its broker."""

    def downloading(what: str, done: int, total: int) -> None:
        report(f"Downloading {what}, once", done, total)

    addresses: dict[Path | None, dict[str, str]] = {None: {}}
    for end, which in ((source, "source"), (target, "target")):
        if end.folder and end.folder not in addresses:
            report(f"Starting Kafka in {end.folder}", 0, 0)
            running = f"The {which} is running in {end.folder}: stop it first."
            broker = move_ends.embedded_broker(end.folder, running, downloading)
            addresses[end.folder] = {"broker": brokers.enter_context(broker)}
    return addresses


async def _move(
    backup: BackupReader | None,
    source: MoveEnd,
    target: MoveEnd,
    addresses: Mapping[Path | None, Mapping[str, str]],
    roles: Mapping[str, MovedRole],
    report: Report,
) -> list[str]:
    """Return the lines that say what was done."""
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        origin: MoveSource = backup or await stack.enter_async_context(
            open_source(
                source.settings(**addresses[source.folder]),
                {name: moved.role for name, moved in roles.items()},
                report,
                private=source.folder is not None,
            )
        )
        manifest = origin.manifest
        prefix = manifest.prefix if manifest.next_prefix is None else manifest.next_prefix
        settings = target.settings(topic_prefix=prefix, **addresses[target.folder])
        if target.backup:
            writer = stack.enter_context(new_backup(target.backup, report))
            writer.begin(_to_be_restored(manifest, settings))
            count = await copy(origin, writer, report)
            then = f"To restore it: standpipe move --from-backup {target} --to-data-dir DIR"
        else:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="standpipe-move-")))
            opening = open_target(settings, manifest, roles, scratch, report)
            made = await stack.enter_async_context(opening)
            count = await copy(origin, made, report)
            then = _how_to_start(target, made.settings)
    return [
        f"Copied and checked {humanize.counted(count, 'message')} and "
        f"{humanize.counted(len(manifest.groups), 'consumer group')} from {source} to {target}, "
        f"in {humanize.span(time.monotonic() - began)}.",
        then,
    ]


def _to_be_restored(manifest: DeploymentManifest, settings: KafkaSettings) -> DeploymentManifest:
    return manifest.model_copy(
        update={
            "next_prefix": settings.topic_prefix,
            "next_partitions": {**manifest.next_partitions, **settings.partitions},
            "topic_config": manifest.topic_config | settings.topic_config,
        }
    )


def _how_to_start(target: MoveEnd, settings: KafkaSettings) -> str:
    where = f"--data-dir {target}" if target.folder else f"--broker {target}"
    counts = ",".join(f"{role}={count}" for role, count in settings.partitions.items())
    return (
        f"Start it with your other settings as before, and: {where} "
        f"--topic-prefix {shlex.quote(settings.topic_prefix)} --partitions {counts}"
    )


class _Meter:
    """A bar on a terminal, and log lines elsewhere."""

    def __init__(self, settings: Settings) -> None:
        self._panel = Panel() if on_a_terminal() and settings.log_format == "text" else None
        self._doing, self._said_at = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._panel:
            self._panel.close()

    def report(self, doing: str, done: int, total: int) -> None:
        now, interval = time.monotonic(), 0.2 if self._panel else _LINE_INTERVAL
        if doing == self._doing and now < self._said_at + interval:
            return
        self._doing, self._said_at = doing, now
        line = f"{doing}: {done / total:.0%}" if total else doing
        if self._panel:
            self._panel.stage(line, done / total if total else 1)
        else:
            log.info("%s", line)
