"""One connection to either engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

SqlRow = tuple[Any, ...]
Columns = Mapping[str, str]  # the name and PostgreSQL type of each value of a row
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
    def bulk(self, sql: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        """Run a statement over `rows`, which it knows as the table `batch`, maybe in parts."""

    @abstractmethod
    def lookup(
        self, values: str, source: str, columns: Columns, rows: Sequence[SqlRow]
    ) -> list[list[Any]]:
        """`SELECT values FROM source` over such a `batch`, in no order."""

    @abstractmethod
    def insert(self, table: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        """Add rows in the quickest way. Only inside a transaction is that all or nothing."""

    @abstractmethod
    def new_ids(self, table: str, count: int) -> Sequence[int]:
        """Unused values for a table's `id`, good until the next call in this transaction."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing for a writer; for a reader, statements that see one moment."""

    @abstractmethod
    def relations(self) -> set[str]:
        """The names of the tables and views that there are, ours or not."""

    @abstractmethod
    def close(self) -> None: ...
