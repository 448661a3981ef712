import json
import logging
import sys

import pytest

from streams.logs import JsonFormatter, LastingConditions, TextFormatter, printable, printable_json

HOSTILE = "a\nforged line\r\x1b[2J\x9b31m\u202e\u2028\x00\ud800"


def record(message, *args, **fields):
    return logging.makeLogRecord(
        {"msg": message, "args": args, "levelno": logging.WARNING, "created": 0, **fields}
    )


def test_control_characters_become_escapes():
    assert printable(HOSTILE) == r"a\nforged line\r\x1b[2J\x9b31m\u202e\u2028\x00\ud800"


@pytest.mark.parametrize("text", ["naïve 日本語 שלום", "👩\u200d💻", "[bold]%s[/]"])
def test_ordinary_text_is_untouched(text):
    assert printable(text) == text


def test_escaped_json_keeps_its_value():
    escaped = printable_json(json.dumps(HOSTILE, ensure_ascii=False))
    assert escaped.isascii()
    assert json.loads(escaped) == HOSTILE


def test_a_text_record_is_one_line_whatever_it_quotes():
    line = TextFormatter("hosts-0").format(record("It said %s", HOSTILE))
    assert line.startswith("1970-01-01T00:00:00.000Z warn  hosts-0    It said a\\nforged")
    assert line.isprintable()


def test_no_line_of_a_traceback_can_pass_for_a_record():
    try:
        raise ValueError(HOSTILE)
    except ValueError:
        text = TextFormatter("repos").format(record("Failed", exc_info=sys.exc_info()))
    _, *rest = text.split("\n")
    assert rest
    assert all(line.startswith("    ") and line.isprintable() for line in rest)


def test_a_json_record_has_the_message_and_the_extra_fields():
    line = JsonFormatter("repos").format(record("It said %s", HOSTILE, name="x", host="h"))
    assert line.isprintable()
    assert json.loads(line) == {
        "time": "1970-01-01T00:00:00.000Z",
        "level": "warn",
        "process": "repos",
        "logger": "x",
        "message": f"It said {HOSTILE}",
        "host": "h",
    }


def test_a_lasting_condition_is_logged_at_its_start_now_and_then_and_at_its_end(caplog):
    caplog.set_level(logging.INFO)
    conditions = LastingConditions(logging.getLogger("test"))
    conditions.ended("relay", "never held")
    for second in range(0, 700, 10):
        conditions.holds("relay", "The relay is down", second)
    conditions.ended("relay", "The relay is back")
    assert caplog.messages == [
        "The relay is down",
        "The relay is down (61 times in 10 min)",
        "The relay is back",
    ]
