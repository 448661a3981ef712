"""Prints figures as a Markdown table or as JSON, with the machine that gave them."""

import json
import os
import platform
import re
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
import psutil
import uvloop

from benchmarks.contenders import Failed
from streams.atproto.compiled import core_in_use

T = TypeVar("T")

Figures = dict[str, float]
"""Each name says its unit."""
Columns = dict[str, Figures]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
tap_option = click.option(
    "--tap",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="A Tap binary to measure beside Standpipe.",
)
POSITIVE = click.IntRange(min=1)


def size_option(name: str, default: int, text: str) -> Callable[[Any], Any]:
    return click.option(name, default=default, type=POSITIVE, show_default=True, help=text)


def measure(work: Coroutine[Any, Any, T]) -> T:
    try:
        return uvloop.run(work)
    except Failed as error:
        raise click.ClickException(str(error)) from None


def by_process(name: str, values: Mapping[str, float], factor: float = 1) -> Figures:
    return {f"{name}: {process}": value * factor for process, value in sorted(values.items())}


def show(columns: Columns, *, as_json: bool, **more: Any) -> None:
    """`more` goes only into the JSON."""
    if as_json:
        print(json.dumps({"machine": _machine(), "figures": columns, **more}, indent=2))
        return
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    rows = [["", *columns]]
    rows += [[name, *(_number(each.get(name)) for each in columns.values())] for name in names]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for name, *cells in rows:
        print("|", " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]), "|")
    print(f"\n{_machine()}")


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, {core_in_use().name} core"
    )
