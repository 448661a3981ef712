"""Output for people and for scripts. Whatever is shown stays text: no markup, no escape codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from streams.logs import printable, printable_json

_UNBROKEN = 10_000  # columns, where no screen sets a width


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNBROKEN
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that begins with `>` sets its column to the right."""
    columns = (
        Column(h.lstrip(">"), justify="right" if h[0] == ">" else "left", overflow="fold")
        for h in headings
    )
    made = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        made.add_row(*map(text, row))
    return made


def facts(rows: Iterable[tuple[str, object]]) -> Table:
    """Names beside their values. One with an empty value is left out."""
    made = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in rows:
        if value != "":
            made.add_row(text(name), value if isinstance(value, Table) else text(value))
    return made


def show(*parts: RenderableType) -> None:
    """Print each part; a string is a line."""
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            if isinstance(part, str | Text):
                screen.print(text(part), soft_wrap=True)
            else:
                screen.print(part)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_json(value: Any) -> None:
    """Print one line of JSON."""
    click.echo(printable_json(json.dumps(value, ensure_ascii=False)))
