"""The entry point: finds the command, and turns every expected failure into one sentence."""

import os
import sys
from importlib import import_module
from typing import Any, cast

import click

from streams import __version__
from streams.cli.errors import PREFIX
from streams.logs import printable

# Name: (its module in this package, its summary). Only the module that is asked for is imported,
# since every process pays for its imports in start-up time and memory.
SECTIONS = {
    "Run it": {
        "demo": ("commands.demo", "Sync a simulated network, and check the result."),
        "run": ("commands.run", "Run every role on this machine."),
        "tail": ("commands.tail", "Print events as they arrive, one JSON object a line."),
        "export": ("commands.export", "Write the present records to a JSONL or Parquet file."),
        "simulate": ("commands.simulate", "Serve a simulated network to develop against."),
    },
    "Inspect": {
        "status": ("admin.status", "Show lag, progress and repos by state."),
        "why": ("admin.why", "Explain one repo: its state, and what it waits for."),
        "repos": ("admin.repos", "List repos by state, or those in a queue."),
        "hosts": ("admin.hosts", "List hosts with their queues, bans and refusals."),
        "verify": ("admin.verify", "Compare the topic with repos fetched afresh."),
        "dead-letters": ("admin.dead_letters", "List, show or redrive refused inputs."),
    },
    "Control": {
        "add": ("admin.repos", "Track repos."),
        "remove": ("admin.repos", "Stop tracking repos."),
        "resync": ("admin.repos", "Fetch repos again."),
        "config": ("admin.config", "Show or change what is synced."),
        "replay": ("admin.replay", "Rewind a consumer, or run a topic through again."),
        "pause": ("admin.config", "Pause the crawl, the backfill or the firehose."),
        "resume": ("admin.config", "End a pause."),
        "ban": ("admin.hosts", "Send nothing to a host."),
        "unban": ("admin.hosts", "End a host's ban and refusals."),
    },
    "Deploy": {
        "doctor": ("commands.doctor", "Check the broker, the network and this machine."),
        "worker": ("commands.worker", "Run one role."),
        "apply": ("commands.apply", "Apply topics and start-up settings, for workers."),
        "topics": ("commands.topics", "Plan or apply topics, or list each role's ACLs."),
        "move": ("commands.move", "Repartition, go to another broker, back up or restore."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"streams.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            raise click.UsageError(f"There is no command {args[0]!r}: see `standpipe --help`.")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), e[1]) for name, e in section.items()])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def standpipe() -> None:
    """Keep a verified, ordered, replayable copy of AT Protocol records in Kafka."""


def main() -> None:
    """Run the command that the arguments name, and exit."""
    # httpx does without its own command line if that cannot be imported: 3 MB in every process.
    sys.modules.setdefault("httpx._main", cast("Any", None))
    try:
        try:
            _dispatch()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone. Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _dispatch() -> None:
    try:
        sys.exit(standpipe.main(prog_name="standpipe", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        click.echo(PREFIX + printable(" ".join(error.format_message().split())), err=True)
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
