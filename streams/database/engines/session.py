"""One connection to either engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

SqlRow = tuple[Any, ...]
Dialect = Literal["sqlite", "postgres"]


class SqlSession(ABC):
    """Every call blocks, and may raise a `DatabaseFailure`. Any thread may use it, one at a time.

    After `DatabaseAway`, close it and connect again. JSON is read as text from both engines.
    """

    dialect: Dialect
    name: str  # for messages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[SqlRow]:
        """Run one statement, with a `?` for each parameter. Text must not hold NUL."""

    @abstractmethod
    def bulk(self, sql: str, columns: Mapping[str, str], rows: Sequence[SqlRow]) -> list[SqlRow]:
        """Run a statement over `rows`, which it knows as the table `batch`, maybe in parts.

        `columns` has the name and PostgreSQL type of each of their values.
        """

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing for a writer; for a reader, statements that see one moment."""

    @abstractmethod
    def relations(self) -> set[str]:
        """The names of the tables and views that there are, ours or not."""

    @abstractmethod
    def close(self) -> None: ...
