"""`standpipe topics`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from shlex import join

import click

from streams import logs
from streams.broker.errors import BrokerError
from streams.broker.server import Broker
from streams.cli.connect import instance_file, kafka, locate
from streams.cli.connect.rebuild import rebuild
from streams.cli.errors import CommandError
from streams.cli.output import console
from streams.cli.output.humanize import counted
from streams.cli.settings import options
from streams.cli.settings.options import RawSettings
from streams.runtime.kafka import acls, provision
from streams.settings import KafkaSettings, Settings

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def _command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return options.command(
        name,
        main=("broker", "topic_prefix", "partitions", "replication", "min_isr", "topic_config"),
        more=(*KafkaSettings.model_fields, "data_dir", "bind"),
    )


def _settings(raw: RawSettings) -> Settings:
    settings, _ = locate.find(raw, needs_broker=True)
    logs.set_up(settings, "topics")
    raw.warn()
    return settings


@_command("plan")
@_json
def _plan(raw: RawSettings, as_json: bool) -> None:
    """Show what `apply` would change."""
    _report(kafka.complete(provision.plan(_settings(raw))), "to make", as_json)


@_command("apply")
@_json
def _apply(raw: RawSettings, as_json: bool) -> None:
    """Create the missing topics, and correct the others' settings.

    It never deletes a topic or changes a partition count, and refuses to put an empty topic in the
    place of one with state that has been deleted.
    """
    _report(kafka.complete(provision.apply(_settings(raw))), "made", as_json)


@_command("rebuild")
@_json
def _rebuild(raw: RawSettings, as_json: bool) -> None:
    """Make a deleted topic again, and have the workers fill it.

    For `events`, every tracked repo is fetched again, and consumers must start over from offset 0.
    If `standpipe run` is stopped, this starts the broker in its --data-dir for a moment.
    """
    with _reaching_kafka(raw) as settings:
        made = kafka.complete(rebuild(settings))
    _report(made, "made", as_json)
    if not as_json:
        console.show("The workers fill whatever was lost when they run: see `standpipe status`.")


@contextmanager
def _reaching_kafka(raw: RawSettings) -> Iterator[Settings]:
    given = raw.settings()
    folder = given.data_dir.resolve()
    if given.broker or instance_file.read(folder) or not (folder / "kafka").is_dir():
        yield _settings(raw)
        return
    logs.set_up(given, "topics")
    try:
        with instance_file.locked(folder, instance_file.LOCK), Broker(folder / "kafka") as broker:
            yield given.model_copy(update={"broker": broker.bootstrap})
    except BrokerError as error:
        raise CommandError(str(error)) from None


def _report(plan: provision.Plan, tense: str, as_json: bool) -> None:
    if as_json:
        changes = [{"topic": c.topic, "action": c.action, "detail": str(c)} for c in plan.changes]
        console.show_json({"changes": changes, "notes": plan.notes, "partitions": plan.counts})
    elif plan.changes:
        total = f"{counted(len(plan.changes), 'change')} {tense}."
        console.show(*map(str, plan.changes), *plan.notes, total)
    else:
        console.show(*plan.notes, "The topics are as they should be.")


@options.command("acls", main=("topic_prefix",))
@click.argument("roles", nargs=-1, type=click.Choice(acls.PRINCIPALS))
@click.option(
    "--commands",
    "user",
    metavar="USER",
    help="Print kafka-acls.sh commands for this user; {role} in it stands for the role.",
)
@_json
def _acls(raw: RawSettings, roles: tuple[str, ...], user: str | None, as_json: bool) -> None:
    """List the least that each role must be allowed. `admin` is whoever runs `standpipe apply`."""
    prefix = raw.settings().topic_prefix
    needs = {role: acls.acls(role, prefix) for role in roles or acls.PRINCIPALS}
    if as_json:
        console.show_json({role: [acl._asdict() for acl in each] for role, each in needs.items()})
    elif user:
        console.show(*_commands(needs, user))
    else:
        rows = [
            (role, acl.resource, acl.name + "*" * acl.prefixed, ", ".join(acl.operations))
            for role, each in needs.items()
            for acl in each
        ]
        console.show(console.table(("Role", "Resource", "Name", "Operations"), rows))


def _commands(needs: dict[str, list[acls.Acl]], user: str) -> Iterator[str]:
    for role, each in needs.items():
        for acl in each:
            words = ["--add", "--allow-principal", "User:" + user.replace("{role}", role)]
            words += ["--cluster"] if acl.resource == "cluster" else [f"--{acl.resource}", acl.name]
            words += ["--resource-pattern-type", "prefixed"] * acl.prefixed
            words += [word for operation in acl.operations for word in ("--operation", operation)]
            # Saved as a script, it passes on its own arguments, such as --bootstrap-server.
            yield f'kafka-acls.sh "$@" {join(words)}'


topics = click.Group(
    "topics",
    [_plan, _apply, _rebuild, _acls],
    help="The Kafka topics that Standpipe needs, and their ACLs.",
)
