"""What the commands that go through the admin API share."""

import asyncio
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
from pydantic import ValidationError
from rich.console import RenderableType

from streams import logs
from streams.atproto.errors import Invalid
from streams.atproto.origins import origin
from streams.cli.connect import locate
from streams.cli.connect.api_client import ApiClient, NotFound
from streams.cli.errors import CommandError, UsageError
from streams.cli.output import console
from streams.cli.settings import accounts, handles, options
from streams.cli.settings.options import RawSettings
from streams.cli.settings.preflight import check_grants, url_of
from streams.settings import Settings

# For a command that resolves handles, where no local instance says how.
RESOLVING = ("handle_resolver", "allow_private_hosts")


@dataclass(frozen=True)
class Remote:
    """The instance that a command is aimed at, and how its user wants the answer."""

    admin: ApiClient
    settings: Settings
    as_json: bool

    def answer(self, data: object, *for_people: RenderableType) -> None:
        if self.as_json:
            console.show_json(data)
        else:
            console.show(*for_people)

    def dids(self, texts: Iterable[str], file: Path | None = None) -> list[str]:
        """The DIDs of the accounts that the arguments and a file name, each once."""
        named = accounts.named(texts, file, "An argument")
        check_grants(self.settings)
        return list(dict.fromkeys(asyncio.run(handles.dids_of(named, self.settings)).values()))

    def tracks(self, did: str) -> bool:
        try:
            return bool(self.admin.get(f"/admin/why/{quote(did, safe='')}")["repo"]["tracked"])
        except NotFound:
            return False


def command(
    name: str | None = None, *, more: Sequence[str] = (), needs_broker: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function whose first argument is a `Remote`."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def callback(raw: RawSettings, url: str | None, as_json: bool, **arguments: Any) -> None:
            settings, _ = locate.find(raw, needs_broker=needs_broker, url=url and host(url))
            logs.set_up(settings.model_copy(update={"log_level": "warn"}), function.__name__)
            admin = ApiClient(host(url) if url else url_of(settings.bind), settings)
            try:
                function(Remote(admin, settings, as_json), **arguments)
            except ValidationError as error:
                raise CommandError(
                    f"The gateway at {admin.url} gave a {error.title} that this release cannot "
                    "read: use the same release as it runs."
                ) from None

        made = options.command(
            name, main=("data_dir", "bind", "admin_password"), more=more, helps=_HELPS
        )(callback)
        made.params += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, for scripts."),
            click.Option(
                ["--url"], metavar="URL", envvar="STANDPIPE_URL", help="A gateway elsewhere."
            ),
        ]
        return made

    return decorate


_HELPS = options.INSTANCE_HELPS | {"admin_password": "The gateway's password."}


def host(text: str) -> str:
    """A host as the user wrote it, normalized."""
    try:
        return origin(text)
    except Invalid as error:
        raise UsageError(str(error)) from None


file_option = click.option(
    "--file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Also those in this file, one a line.",
)
limit_option = click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    metavar="N",
    help="List at most N.",
)


def cut_short(shown: int, limit: int) -> list[str]:
    """A line to say that a list may go on, if it may."""
    return [f"Only the first {limit:,} are shown: raise --limit for more."] * (shown == limit)
