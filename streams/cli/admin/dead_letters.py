"""`standpipe dead-letters`."""

import base64
from collections.abc import Callable, Iterable
from typing import Any

import click
from rich.table import Table

from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.errors import CommandError, UsageError
from streams.cli.output import console
from streams.cli.output.humanize import clock, counted
from streams.gateway.http.schemas import Letter, Redriven, WholeLetter

_PREVIEW_BYTES = 300


def letter_table(letters: Iterable[Letter]) -> Table:
    return console.table(
        (">Letter", "When", "Role", "Reason", "Subject", "Detail"),
        ((e.id, clock(e.at), e.role, e.reason, e.subject, e.detail) for e in letters),
    )


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for name, about in (
        ("--subject", "Only those about this DID or source."),
        ("--role", "Only those that this role refused."),
        ("--reason", "Only those refused for this reason."),
    ):
        function = click.option(name, help=about)(function)
    return function


@remote.command("list")
@_filters
@remote.limit_option
def _list(to: Remote, limit: int, **filters: Any) -> None:
    """List them, newest first."""
    items = list(to.admin.items("/admin/dead-letters", limit, **filters))
    table = letter_table(map(Letter.model_validate, items))
    to.answer(items, table if items else "No dead letters.", *remote.cut_short(len(items), limit))


@remote.command("show")
@click.argument("letter", type=click.IntRange(min=0))
@click.option("--payload", is_flag=True, help="Write the refused bytes alone, to a file or a pipe.")
def _show(to: Remote, letter: int, payload: bool) -> None:
    """Show one, by its number."""
    answer = to.admin.get(f"/admin/dead-letters/{letter}")
    whole = WholeLetter.model_validate(answer)
    kept = base64.b64decode(whole.payload or "")
    if payload:
        output = click.get_binary_stream("stdout")
        if output.isatty():
            raise UsageError(
                "--payload writes bytes from the network: send them to a file with `>`."
            )
        if whole.payload is None:
            raise CommandError(f"Letter {letter} kept no payload.")
        output.write(kept)
        return
    preview = repr(kept[:_PREVIEW_BYTES])[1:] + ("..." if kept[_PREVIEW_BYTES:] else "")
    facts = [
        ("Letter", whole.id),
        ("When", clock(whole.at)),
        ("Role", whole.role),
        ("Reason", whole.reason),
        ("Detail", whole.detail),
        ("Subject", whole.subject),
        ("Topic", whole.topic or ""),
        ("Key", whole.key or ""),
        *(("Header", f"{name}: {value}") for name, value in whole.headers.items()),
        ("Payload", f"{counted(len(kept), 'byte')}: {preview}" if kept else "not kept"),
    ]
    to.answer(answer, console.facts(facts))


@remote.command("redrive")
@click.argument("letters", nargs=-1, type=click.IntRange(min=0))
@_filters
@click.option("--all", "everything", is_flag=True, help="Every letter.")
@click.option("--dry-run", is_flag=True, help="Only count them.")
def _redrive(
    to: Remote, letters: tuple[int, ...], everything: bool, dry_run: bool, **filters: Any
) -> None:
    """Send them through again.

    Each is verified as before, so what is still bad is refused again. One that kept no payload
    has its repo fetched again.
    """
    if not (letters or everything or any(filters.values())):
        raise UsageError(
            "Say which to redrive: their numbers, --reason, --role, --subject or --all."
        )
    to.admin.timeout = None
    answer = to.admin.post(
        "/admin/dead-letters/redrive",
        ids=letters or None,
        all=everything,
        dry_run=dry_run,
        **filters,
    )
    done = Redriven.model_validate(answer)
    send, fetch, skip = ("Would resend", "resync", "skip") if dry_run else _PAST
    to.answer(
        answer,
        f"{send} {counted(done.resent, 'input')}, {fetch} {counted(done.resynced, 'repo')} "
        f"and {skip} {counted(done.skipped, 'letter')}.",
    )


_PAST = ("Resent", "resynced", "skipped")

dead_letters = click.Group(
    "dead-letters", [_list, _show, _redrive], help="Inputs that were refused, each with its reason."
)
