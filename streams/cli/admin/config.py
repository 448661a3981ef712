"""`standpipe config`, `pause` and `resume`."""

import click

from streams import where
from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.errors import UsageError
from streams.cli.output import console
from streams.scope import Activity, BackfillMethod, Config, Discovery, Mode

_NAMES = (
    "mode",
    "signals",
    "collections",
    "where",
    "excludes",
    "sources",
    "discovery",
    "directories",
    "backfill",
    "jetstreams",
)
_CHOICES: dict[str, list[str]] = {
    "mode": list(Mode),
    "discovery": list(Discovery),
    "backfill": list(BackfillMethod),
}
_MOST_EXCLUDES = 10


@remote.command(more=remote.RESOLVING)
@click.argument(
    "verb",
    type=click.Choice(["show", "set", "add", "remove"]),
    default="show",
    metavar="[show|set|add|remove]",
)
@click.argument("name", type=click.Choice(_NAMES), required=False, metavar="[NAME]")
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option(
    "--allow-narrowing", is_flag=True, help="Go ahead even if that deletes records from the topic."
)
def config(
    to: Remote, verb: str, name: str | None, values: tuple[str, ...], allow_narrowing: bool
) -> None:
    """Show what is synced, or change it while running.

    NAME is mode, signals, collections, where, excludes, sources, discovery, directories, backfill
    or jetstreams. A change outlasts a restart, unless that changes the same setting.

    \b
      standpipe config set mode full        # or manual, signal, index
      standpipe config add collections 'app.bsky.graph.*'
      standpipe config set collections      # no filter: every collection
      standpipe config add where "app.bsky.feed.post=contains(text, 'heron')" --allow-narrowing
      standpipe config set backfill auto    # or export, ranges, none
      standpipe config set jetstreams       # none: follow the firehose
      standpipe config remove sources pds.example.com
    """
    if verb == "show":
        answer = to.admin.get("/admin/config")
    elif not name:
        raise UsageError(f"Say what to {verb}: {', '.join(_NAMES)}.")
    else:
        parts = (where.split(value) if name == "where" else value.split(",") for value in values)
        items = [item.strip() for part in parts for item in part if item.strip()]
        change = {name: _edit(to, verb, name, items), "allow_narrowing": allow_narrowing}
        answer = to.admin.send("PATCH", "/admin/config", change)
    to.answer(answer, console.facts(_facts(Config.model_validate(answer))))


def _edit(to: Remote, verb: str, name: str, items: list[str]) -> object:
    if choices := _CHOICES.get(name):
        if verb != "set" or len(items) != 1 or items[0] not in choices:
            raise UsageError(
                f"The {name} is one of {', '.join(choices)}, "
                f"as in `config set {name} {choices[-1]}`."
            )
        return items[0]
    if verb != "set" and not items:
        raise UsageError(f"Say which {name} to {verb}.")
    if name == "excludes":
        items = to.dids(items)
    return items if verb == "set" else {verb: items}


def _facts(config: Config) -> list[tuple[str, object]]:
    scope = config.scope
    excludes = sorted(scope.excludes)
    if more := excludes[_MOST_EXCLUDES:]:
        excludes[_MOST_EXCLUDES:] = [f"and {len(more):,} more"]
    return [
        ("Version", config.version),
        ("Mode", scope.mode),
        ("Signals", ", ".join(scope.signals) or "none"),
        ("Collections", ", ".join(scope.collections) or "all"),
        *(("Where", condition) for condition in scope.where),
        ("Excludes", ", ".join(excludes) or "none"),
        ("Sources", ", ".join(config.sources) or "none"),
        ("Discovery", config.discovery),
        ("Directories", ", ".join(config.directories) or "the sources"),
        ("Backfill", config.backfill),
        ("Jetstreams", ", ".join(config.jetstreams) or "none: the firehose is followed"),
        ("Paused", ", ".join(sorted(config.paused)) or "nothing"),
    ]


_activities = click.argument("activities", nargs=-1, type=click.Choice([a.value for a in Activity]))


@remote.command()
@_activities
def pause(to: Remote, activities: tuple[str, ...]) -> None:
    """Pause these activities, or all three. Nothing is lost while a source can still replay."""
    _switch(to, "/admin/pause", activities)


@remote.command()
@_activities
def resume(to: Remote, activities: tuple[str, ...]) -> None:
    """Resume these activities, or all three."""
    _switch(to, "/admin/resume", activities)


def _switch(to: Remote, path: str, activities: tuple[str, ...]) -> None:
    answer = to.admin.post(path, activities=activities or list(Activity))
    paused = ", ".join(sorted(Config.model_validate(answer).paused))
    to.answer(answer, f"Paused: {paused}." if paused else "Nothing is paused.")
