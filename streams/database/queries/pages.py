"""What the queries that give lists share."""

from collections.abc import Collection, Sequence
from typing import Any

import orjson

from streams.database.engines.session import SqlSession


def marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def select(
    session: SqlSession, columns: str, rest: str, parameters: Sequence[object]
) -> Sequence[Sequence[Any]]:
    """The rows of `SELECT columns rest`, whose columns hold no comma and which has a LIMIT.

    SQLite gives them as one. For each row it would let go of the GIL, and beside a busy thread
    it takes 5 ms to get that back.
    """
    if session.dialect != "sqlite":
        return session.rows(f"SELECT {columns} {rest}", parameters)
    names = ", ".join(f"c{number}" for number in range(columns.count(",") + 1))
    [(text,)] = session.rows(
        f"WITH found({names}) AS (SELECT {columns} {rest}) "
        f"SELECT json_group_array(json_array({names})) FROM found",
        parameters,
    )
    rows: list[list[Any]] = orjson.loads(text)
    return rows
