"""Text from the network stays text."""

import json

import pytest

from streams.cli.admin.replay import moment_of
from streams.cli.errors import UsageError
from streams.cli.output import console

HOSTILE = "[red]x[/] :smile: \x1b]0;title\x07\x9b2J\nnext"
SHOWN = r"[red]x[/] :smile: \x1b]0;title\x07\x9b2J\nnext"


def test_lines_tables_and_facts_show_markup_and_escapes_as_they_are(capsys):
    console.show(HOSTILE, console.table(["H"], [[HOSTILE]]), console.facts([("F", HOSTILE)]))
    assert capsys.readouterr().out.splitlines() == [SHOWN, "H", SHOWN, f"F  {SHOWN}"]


def test_json_is_one_printable_line_of_the_same_value(capsys):
    console.show_json({"detail": HOSTILE})
    (line,) = capsys.readouterr().out.splitlines()
    assert line.isprintable()
    assert json.loads(line) == {"detail": HOSTILE}


def test_a_piped_table_breaks_no_line(capsys):
    console.show(console.table(["A", "B"], [["a" * 200, "b " * 200]]))
    assert len(capsys.readouterr().out.splitlines()) == 2


def test_a_moment_is_a_span_ago_or_a_time():
    assert moment_of("1h30m", 10_000) == 4600
    assert moment_of("2026-05-28 20:00Z", 0) == "2026-05-28T20:00:00+00:00"
    with pytest.raises(UsageError, match="neither a time nor a span"):
        moment_of("yesterday", 0)
