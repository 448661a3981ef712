"""Typed keyspaces within a partition's table, each under its own key prefix."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct, json
from pydantic import BaseModel

from streams.runtime.api.step import Step, Table

# Joins the parts of a row's name. It sorts before every character of a DID, host or path.
SEP = " "


class Row(BaseModel):
    """A table value: JSON that carries its format version.

    Fields at their default are not stored, so a default is part of the format.
    """

    v: Literal[1] = 1


class StructRow(Struct, omit_defaults=True, gc=False, tag_field="v", tag=1):
    """The same format, for a row that is read and written too often to afford pydantic."""


R = TypeVar("R", bound=Row | StructRow)


def encode_row(row: Row) -> bytes:
    body = row.__pydantic_serializer__.to_json(row, exclude_defaults=True)
    return b'{"v":1}' if body == b"{}" else b'{"v":1,' + body[1:]


class Keyspace:
    """Rows named by text under one prefix."""

    def __init__(self, keyspace: str) -> None:
        self.prefix = keyspace.encode() + b"/"

    def key(self, name: str) -> bytes:
        return self.prefix + name.encode()

    def delete(self, step: Step, name: str) -> None:
        step.delete(self.key(name))

    def items(self, table: Table, under: str = "", after: str = "") -> Iterator[tuple[str, bytes]]:
        """Names and values, lazily and in order, that begin with `under` and follow `after`."""
        start = self.key(after) + b"\0" if after else b""
        for key, value in table.scan(self.key(under), start):
            yield key[len(self.prefix) :].decode(), value

    def names(self, table: Table, under: str = "", after: str = "", *, limit: int) -> list[str]:
        return [name for name, _ in islice(self.items(table, under, after), limit)]


class Rows(Keyspace, Generic[R]):
    """Rows that each hold one model."""

    def __init__(self, keyspace: str, model: type[R]) -> None:
        super().__init__(keyspace)
        self.model = model
        self.decode: Callable[[bytes], R]
        self._encode: Callable[[Any], bytes]
        if issubclass(model, Row):
            self.decode, self._encode = model.model_validate_json, encode_row
        else:
            self.decode, self._encode = json.Decoder(model).decode, json.encode

    def get(self, table: Table, name: str = "") -> R | None:
        value = table.get(self.prefix + name.encode())
        return None if value is None else self.decode(value)

    def put(self, step: Step, name: str, row: R) -> None:
        step.put(self.prefix + name.encode(), self._encode(row))

    def page(
        self, table: Table, under: str = "", after: str = "", *, limit: int
    ) -> list[tuple[str, R]]:
        found = islice(self.items(table, under, after), limit)
        return [(name, self.decode(value)) for name, value in found]


class KeySet(Keyspace):
    """A sorted set of names: an index. The value is only the format version."""

    def has(self, table: Table, name: str) -> bool:
        return table.get(self.key(name)) is not None

    def add(self, step: Step, name: str) -> None:
        step.put(self.key(name), b"\1")


class Counters(Keyspace):
    """Whole numbers kept beside the rows that they count. Zero is not stored."""

    def get(self, table: Table, name: str = "") -> int:
        value = table.get(self.key(name))
        return 0 if value is None else int(value[1:])

    def add(self, step: Step, name: str, amount: int) -> int:
        """Change a counter and return its new value."""
        key = self.prefix + name.encode()
        value = step.get(key)
        total = amount if value is None else int(value[1:]) + amount
        if amount and total:
            step.put(key, b"\1%d" % total)
        elif amount:
            step.delete(key)
        return total

    def all(self, table: Table, under: str = "") -> dict[str, int]:
        return {name: int(value[1:]) for name, value in self.items(table, under)}


def stamp(seconds: float) -> str:
    """A time as text that sorts by time, to the millisecond, for use in a row's name."""
    return f"{round(seconds * 1000):014d}"


def unstamp(text: str) -> float:
    return int(text) / 1000
