"""`standpipe doctor`: whether Standpipe can work here, with these options."""

import asyncio
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import get_args

import click

from streams.broker import jars, java, jdk
from streams.broker.ports import is_free
from streams.cli.connect import instance_file, kafka
from streams.cli.errors import UsageError
from streams.cli.output import console
from streams.cli.output.humanize import counted
from streams.cli.settings import accounts, options, preflight
from streams.cli.settings.options import RawSettings
from streams.doctor import cluster, database, machine, network
from streams.doctor.findings import Diagnosis, failure, from_sentence, ok, warning
from streams.runtime.cluster.control import Control
from streams.runtime.kafka import acls
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.scope import Discovery, Mode
from streams.settings import RoleName, Settings

_STYLES = {"ok": "green", "warning": "yellow", "failure": "bold red"}


@options.command(
    main=(
        "app",
        "relay",
        "jetstream",
        "plc",
        "bind",
        "data_dir",
        "broker",
        "topic_prefix",
        "database",
    ),
    more=options.EVERY_SETTING,
    tap_flags=True,
)
@click.argument("role", type=click.Choice(get_args(RoleName)), metavar="[ROLE]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@click.option("--wait", hidden=True, expose_value=False, help="Taken because `worker` does.")
def doctor(raw: RawSettings, role: str | None, as_json: bool) -> None:
    """Check what `run` needs, or with a ROLE what `worker ROLE` needs, given the same options.

    It changes nothing, and needs no running instance. It exits with 0 if Standpipe can work, though
    perhaps with warnings, and with 1 if it cannot.
    """
    settings = raw.settings()
    if role:
        kafka.need_broker(settings, "worker")
    else:
        accounts.named(settings.did, settings.dids_file, "--did")
    preflight.check_grants(settings)
    logging.getLogger("streams").setLevel(logging.ERROR)  # the findings say it all
    found = [warning("options", text, "Correct it, or leave it out.") for text in raw.warnings]
    found += kafka.complete(_examine(settings, role))
    failures = sum(each.severity == "failure" for each in found)
    if as_json:
        console.show_json({"can_work": not failures, "findings": [e._asdict() for e in found]})
    else:
        _show(found, failures)
    sys.exit(bool(failures))


async def _examine(settings: Settings, role: str | None) -> list[Diagnosis]:
    roles = [role] if role else get_args(RoleName)
    running = instance_file.read(settings.data_dir)
    found: list[Diagnosis] = []
    if not settings.broker:
        found += _embedded(settings, running=running is not None)
        if running:
            settings = settings.model_copy(update={"broker": running.settings["broker"]})
    if settings.broker:
        found += await cluster.check(settings, [role] if role else acls.PRINCIPALS)
    upstreams = _given(settings)
    if role in ("firehose", "hosts"):
        works = all(each.severity != "failure" for each in found)
        if stored := works and await _stored(settings):
            upstreams = stored
        elif not settings.model_fields_set & {"relay", "jetstream"}:
            upstreams = network.Upstreams()
            message = "Not checked: a worker learns them from Kafka, which did not tell."
            found.append(warning("source", message, "Give the --relay or --jetstream of `apply`."))
    if set(roles) & {"firehose", "hosts", "identity"}:
        found += await network.check(settings, upstreams, roles)
    if settings.database and "gateway" in roles:
        found.append(await asyncio.to_thread(database.check, settings.database))
    if role != "gateway":
        found.append(machine.disk(settings, roles))
    found.append(machine.open_files(roles))
    found.append(machine.protocol_core())
    if not (running or role):  # a worker that is checked from within has its port already
        found += _ports(settings)
    return found


def _upstreams(
    sources: Collection[str],
    jetstreams: Collection[str],
    directories: Collection[str],
    discovery: Discovery,
    mode: Mode,
) -> network.Upstreams:
    by_directory = discovery is Discovery.DIRECTORY and mode is Mode.SIGNAL
    asked = tuple(directories or sources) if by_directory else ()
    return network.Upstreams(tuple(sources), tuple(jetstreams), asked, mode is not Mode.MANUAL)


def _given(s: Settings) -> network.Upstreams:
    return _upstreams(s.relay, s.jetstream, s.directory, s.discovery, s.mode)


async def _stored(settings: Settings) -> network.Upstreams | None:
    """What `apply` put in Kafka. A role's own login may not read it."""
    with suppress(*KAFKA_ERRORS):
        async with Control(settings) as control:
            c = await control.config()
        if c.version:
            return _upstreams(c.sources, c.jetstreams, c.directories, c.discovery, c.scope.mode)
    return None


def _embedded(settings: Settings, *, running: bool) -> Iterator[Diagnosis]:
    """What the embedded broker needs. Nothing is downloaded or started."""
    downloads = []
    if installed := java.installed_java():
        yield ok("java", f"{installed} is Java {java.MINIMUM} or later.")
    else:
        try:
            jdk.current_subdir()
        except jdk.NoDownload as why:
            message = f"There is no Java {java.MINIMUM} or later, and {why}."
            yield failure("java", message, "Install one, or give --broker HOST:PORT.")
        else:
            downloads.append("Java")
            yield ok(
                "java", f"There is no Java {java.MINIMUM} or later, so a start will fetch one."
            )
    if not jars.is_cached():
        downloads.append("Kafka")
    if downloads and not machine.can_write_in(jars.cache_folder()):
        message = f"{' and '.join(downloads)} cannot be kept in {jars.cache_folder()}."
        yield failure("broker", message, "Set XDG_CACHE_HOME to a folder that you can write to.")
    elif running:
        return
    elif settings.broker_port and not is_free(settings.broker_port):
        yield failure(
            "broker", f"Port {settings.broker_port} is taken.", "Give another --broker-port."
        )
    else:
        first = "download and then " * ("Kafka" in downloads)
        yield ok("broker", f"A start will {first}run Kafka {jars.KAFKA_VERSION} itself.")


def _ports(settings: Settings) -> Iterator[Diagnosis]:
    for flag, bind in {"--bind": settings.bind, "--public-bind": settings.public_bind}.items():
        if bind:
            try:
                preflight.free_bind(bind)
            except UsageError as error:
                found = from_sentence("port", "failure", error.message, "")
                yield found._replace(remedy=f"Give another {flag}.")
            else:
                yield ok("port", f"{bind} is free.")


def _show(found: list[Diagnosis], failures: int) -> None:
    rows = []
    for each in found:
        rows.append((console.text(each.severity, _STYLES[each.severity]), each.check, each.message))
        if each.remedy:
            rows.append((console.text(""), "", each.remedy))
    warnings = counted(sum(each.severity == "warning" for each in found), "warning")
    verdict = f"cannot work: {counted(failures, 'failure')}," if failures else "can work:"
    console.show(
        console.table(("Result", "Check", "Finding"), rows), "", f"Standpipe {verdict} {warnings}."
    )
