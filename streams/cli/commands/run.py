"""`standpipe run`: every role, and a broker if need be, on one machine."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop
from pydantic import SecretStr

from streams import logs
from streams.cli.connect import instance_file, kafka
from streams.cli.errors import UsageError
from streams.cli.settings import accounts, implied, options, preflight
from streams.cli.settings.options import RawSettings
from streams.cli.supervisor.progress import Progress
from streams.cli.supervisor.supervisor import Supervisor
from streams.settings import Settings

log = logging.getLogger(__name__)


@options.command(
    main=(
        "app",
        "did",
        "dids_file",
        "signal",
        "full_network",
        "collection",
        "where",
        "backfill",
        "allow_narrowing",
        "database",
        "relay",
        "jetstream",
        "plc",
        "bind",
        "public_bind",
        "data_dir",
        "single_process",
        "broker",
        "admin_password",
    ),
    more=options.EVERY_SETTING,
    tap_flags=True,
)
def run(raw: RawSettings) -> None:
    """Sync repos into the Kafka topic `standpipe.events`, until Ctrl-C.

    With no scope, only repos added by hand are tracked. For example:

    \b
      standpipe run --app xyz.statusphere.status
      standpipe run --did atproto.com
      standpipe run --app 'com.example.*' --database app.db

    --app stands for --signal and --collection with its pattern, --discovery directory, --backfill
    auto, --single-process, and Bluesky's Jetstreams unless --relay or --jetstream is given.
    """
    settings = raw.settings()
    logs.set_up(settings, "run")
    raw.warn()
    if settings.workers.get("gateway", 1) > 1:
        raise UsageError(
            "--workers cannot give several gateways one --bind: "
            "start the others with `standpipe worker gateway`."
        )
    named = accounts.named(settings.did, settings.dids_file, "--did")
    preflight.check_grants(settings)
    settings = _with_absolute_paths(settings)
    with instance_file.claimed(settings.data_dir), Progress(settings) as progress:
        with kafka.plain_errors():
            settings = _with_database_checked(settings)
        settings = preflight.with_free_ports(settings)
        supervisor = Supervisor(settings, named, progress)
        del named
        with kafka.plain_errors():
            loop = uvloop if settings.single_process else asyncio
            loop.run(until_signal(supervisor.run(), supervisor.kill))
    log.info("Stopped")


def _with_absolute_paths(settings: Settings) -> Settings:
    """Absolute paths mean the same to a command in another directory."""
    paths = {name: value.resolve() for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths)


def _with_database_checked(settings: Settings) -> Settings:
    if not settings.database:
        if settings.lexicons or "database" in settings.workers:
            flag = "--lexicons" if settings.lexicons else "--workers database"
            raise UsageError(f"{flag} is of no use without --database.")
        return settings
    from streams.database.lexicons.catalog import Lexicons
    from streams.database.location import DatabaseLocation

    location = DatabaseLocation.parse(settings.database)
    settings = implied.with_collections(settings, Lexicons.read(settings.lexicons).collections)
    if location.url:
        return settings
    if settings.workers.get("database", 1) > 1:
        raise UsageError("SQLite takes one writer at a time: for more --workers, use PostgreSQL.")
    if (file := Path(location.name)).is_dir() or not file.parent.is_dir():
        raise UsageError(f"--database {file} must name a file in a folder that exists.")
    return settings.model_copy(update={"database": SecretStr(location.name)})


async def until_signal(work: Coroutine[Any, Any, None], force: Callable[[], None]) -> None:
    """Do `work`. The first signal to stop cancels it, and any further one calls `force`."""
    task = asyncio.create_task(work)

    def stop() -> None:
        if task.cancelling():
            force()
        else:
            task.cancel()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
