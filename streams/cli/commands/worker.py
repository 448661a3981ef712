"""`standpipe worker`: one role in one process."""

import asyncio
import os
import signal
import sys
from functools import partial
from importlib import import_module
from typing import get_args

import click
import uvloop

from streams import logs
from streams.cli.connect import kafka
from streams.cli.settings import options
from streams.cli.settings.options import RawSettings
from streams.cli.settings.preflight import check_grants
from streams.cli.supervisor.process import NAME_VARIABLE
from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka import provision
from streams.settings import RoleName, Settings
from streams.tasks import until_one_ends


@options.command(
    main=(
        "broker",
        "topic_prefix",
        "data_dir",
        "bind",
        "worker_bind",
        "advertise_host",
        "cluster_secret",
        "member_id",
        "database",
        "lexicons",
        "plc",
        "allow_private_hosts",
        "log_format",
    ),
    more=options.EVERY_SETTING,
    tap_flags=True,
)
@click.argument("role", type=click.Choice(get_args(RoleName)), metavar="ROLE")
@options.wait
def worker(raw: RawSettings, role: str, wait: float) -> None:
    """Run one ROLE: firehose, hosts, identity, repos, gateway or database.

    Workers of a role share its partitions; each needs a --data-dir of its own. A worker takes what
    to sync from Kafka, where `standpipe apply` puts it, and never from its own settings.
    """
    # As the first process of a container, it would otherwise ignore this signal until it serves.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Imports come before the settings, which `run` hands over only once Kafka is ready.
    if role == "gateway":
        from streams.gateway.server import serve
    elif role == "database":
        import_module("streams.database.worker")
    else:
        from streams.runtime.worker.process import run_worker

        build = import_module(f"streams.{role}.role").build

    # A file that is shared with `run` may say --app, but this process has one role.
    settings = raw.settings().model_copy(update={"single_process": False})
    logs.set_up(settings, os.environ.get(NAME_VARIABLE, role))
    raw.warn()
    kafka.need_broker(settings, "worker")
    if role not in ("repos", "database"):
        check_grants(settings)
    with kafka.plain_errors():
        if role == "gateway":
            uvloop.run(serve(settings))
            return
        if role == "database":
            uvloop.run(_write_database(settings, wait))
            return
        if wait:
            check = partial(provision.check, settings)
            asyncio.run(kafka.patiently(check, wait, BrokerUnreachable, TopicsUnfit))
        sys.exit(run_worker(build(settings), settings))


async def _write_database(settings: Settings, wait: float) -> None:
    from streams.database import worker as database

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def start() -> None:
        database.location_of(settings)
        check = partial(provision.check, settings)
        await kafka.patiently(check, wait, BrokerUnreachable, TopicsUnfit)
        await database.set_up(settings)

    await until_one_ends(stop.wait(), start())
    if not stop.is_set():
        await database.write_until(settings, stop)
