"""Conditions on a record's content: `COLLECTION=EXPRESSION`, where the expression is JMESPath."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jmespath
import msgspec
from jmespath.exceptions import IncompleteExpressionError, LexerError, ParseError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

MAX_EXPRESSION = 2000  # characters
MAX_CONDITIONS = 100
EXAMPLE = "app.bsky.feed.post=contains(text, 'heron')"

_form = re.compile(r"\s*([\w.*-]*)\s*=(?!=)\s*(.*?)\s*", re.DOTALL).fullmatch
_lines = re.compile(r"\n(?=\s*[\w-]+\.[\w.*-]+\s*=(?!=))").split


class Failed(Exception):
    """An expression cannot be evaluated on a record. The text says why."""


class Where(NamedTuple):
    pattern: str
    expression: str
    compiled: ParsedResult

    def __str__(self) -> str:
        return f"{self.pattern}={self.expression}"

    def holds(self, record: Any) -> bool:
        """Whether the result is true as JMESPath has it, where 0 is. Raises `Failed`."""
        try:
            result = self.compiled.search(record)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Failed(str(error)[:200]) from None
        return bool(result) or type(result) in (int, float)


def value_of(record: bytes | None) -> Any:
    """A record's JSON as expressions see it, with every number exact. Raises `Failed`."""
    if record is None:
        raise Failed("the record cannot be read")
    try:
        return msgspec.json.decode(record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Failed(str(error)) from None


def split(text: str) -> list[str]:
    """The conditions in a variable: each begins a line, and may go on in the next."""
    return [part.strip() for part in _lines(text) if part.strip()]


@lru_cache(maxsize=4 * MAX_CONDITIONS)
def parse(text: str) -> Where:
    """Raises `ValueError` with the position of a mistake. The pattern is not checked."""
    if len(text) > MAX_EXPRESSION:
        raise ValueError(f"a condition may have at most {MAX_EXPRESSION:,} characters")
    form = _form(text)
    if not (form and all(form.groups())):
        raise ValueError(f'{text[:80]!r} is not COLLECTION=EXPRESSION, such as "{EXAMPLE}"')
    pattern, expression = form.groups()
    try:
        compiled = jmespath.compile(expression)
        for call in _calls(compiled.parsed):
            _check_call(expression, call["value"], len(call["children"]))
    except IncompleteExpressionError:
        raise _mistake(expression, len(expression), "it ends too early") from None
    except LexerError as error:
        raise _mistake(expression, error.lexer_position, error.message) from None
    except ParseError as error:
        what = f"{error.token_value!r} is not expected" if error.token_value != "" else ""
        raise _mistake(expression, error.lex_position, what or "it ends too early") from None
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None
    return Where(pattern, expression, compiled)


def _calls(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):  # a slice's children are numbers
        if node["type"] == "function_expression":
            yield node
        for child in node["children"]:
            yield from _calls(child)


def _check_call(expression: str, name: str, given: int) -> None:
    """`jmespath` would notice these mistakes only as it met each record."""
    written = re.search(rf"\b{re.escape(name)}\s*\(", expression)
    position = written.start() if written else 0
    if name not in Functions.FUNCTION_TABLE:
        raise _mistake(expression, position, f"JMESPath has no function {name}()")
    signature: Any = Functions.FUNCTION_TABLE[name]["signature"]
    variadic = signature[-1].get("variadic")
    if given < len(signature) or (given > len(signature) and not variadic):
        takes = f"{'at least ' if variadic else ''}{len(signature)}"
        noun = "argument" if len(signature) == 1 else "arguments"
        raise _mistake(expression, position, f"{name}() takes {takes} {noun}, not {given}")


def _mistake(expression: str, position: int, what: str) -> ValueError:
    shown = expression[max(position - 60, 0) : position + 20]
    return ValueError(f"at character {position + 1} of the expression {shown!r}: {what}")
