"""SQLite, in WAL mode, where readers and the writer never wait for each other."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from streams.database.engines.session import Columns, SqlRow, SqlSession
from streams.database.errors import (
    DatabaseAway,
    DatabaseEmpty,
    DatabaseFailure,
    DatabaseLocked,
    DatabaseRefused,
    DatabaseSlow,
)

_OLDEST = (3, 38)  # for RETURNING and the ->> operator
# Rows to a statement. Each step gives up the GIL and waits to have it back, so a step for each row,
# in or out, would crawl beside a busy thread. Few sizes keep the prepared statements few.
_PARTS = (1024, 128, 16, 4, 1)
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",  # a power cut may lose the last commits, offsets and rows together
    "cache_size = -131072",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 30000",
    "journal_size_limit = 268435456",
    "foreign_keys = ON",  # for the user's own tables
)


class SqliteSession(SqlSession):
    dialect = "sqlite"

    def __init__(self, path: Path, timeout: float, *, writing: bool) -> None:
        self.name = str(path)
        self._path, self._timeout, self._writing = path, timeout, writing
        self._deadline = 0.0
        if sqlite3.sqlite_version_info < _OLDEST:
            raise DatabaseRefused(
                f"This Python has SQLite {sqlite3.sqlite_version}, and --database needs 3.38."
            )
        if not writing and not path.exists():
            raise DatabaseEmpty(f"The database {path} has not been made yet.")
        try:
            self._connection = sqlite3.connect(
                f"{path.as_uri()}?mode={'rwc' if writing else 'rw'}",
                timeout,
                uri=True,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
            )
        except sqlite3.Error as error:
            raise self._failure(error) from error
        try:
            self._file = self._file_now()
            for pragma in _WRITER_PRAGMAS if writing else ("query_only = ON",):
                self.rows(f"PRAGMA {pragma}")
        except DatabaseFailure:
            self.close()
            raise
        if not writing:
            self._connection.set_progress_handler(lambda: time.monotonic() > self._deadline, 50_000)

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[SqlRow]:
        if not self._connection.in_transaction and self._file_now() != self._file:
            # The log keeps its name, and would be taken for that of the next file to come there.
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise DatabaseAway(f"The database {self.name} is gone, or has been replaced.")
        self._deadline = time.monotonic() + self._timeout
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def bulk(self, sql: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        self._in_parts(sql, columns, rows)

    def lookup(
        self, values: str, source: str, columns: Columns, rows: Sequence[SqlRow]
    ) -> list[list[Any]]:
        sql = f"SELECT json_group_array(json_array({values})) FROM {source}"
        return [row for (part,) in self._in_parts(sql, columns, rows) for row in orjson.loads(part)]

    def insert(self, table: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        # OR FAIL spares a copy of each page that a statement changes. But it would also overrule
        # an OR IGNORE in a user's trigger.
        verb = "INSERT OR FAIL" if table.startswith("standpipe_") else "INSERT"
        self.bulk(f"{verb} INTO {table} ({', '.join(columns)}) SELECT * FROM batch", columns, rows)

    def new_ids(self, table: str, count: int) -> Sequence[int]:
        first = self.rows(f"SELECT coalesce(max(id), 0) + 1 FROM {table}")[0][0]
        return range(first, first + count)

    def _in_parts(self, sql: str, columns: Columns, rows: Sequence[SqlRow]) -> list[SqlRow]:
        found, done = [], 0
        for size in _PARTS:
            while len(rows) - done >= size:
                values = list(chain.from_iterable(rows[done : done + size]))
                found += self.rows(_over_batch(sql, tuple(columns), size), values)
                done += size
        return found

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.rows("BEGIN IMMEDIATE" if self._writing else "BEGIN")
        try:
            yield
            self.rows("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    def relations(self) -> set[str]:
        found = self.rows("SELECT lower(name) FROM sqlite_master WHERE type IN ('table', 'view')")
        return {name for (name,) in found}

    def close(self) -> None:
        self._connection.close()

    def _file_now(self) -> tuple[int, int] | None:
        """An open file can be deleted or replaced, and SQLite would go on with the old one."""
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_dev, found.st_ino

    def _failure(self, error: sqlite3.Error) -> DatabaseFailure:
        where = f"The database {self.name}"
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return DatabaseLocked(
                    f"{where} is locked by another program: end its write transaction."
                )
            case sqlite3.SQLITE_INTERRUPT:
                return DatabaseSlow(f"{where} took more than {self._timeout:g} s to answer.")
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_FULL:
                return DatabaseAway(
                    f"{where} cannot be used ({error}): check that its folder exists, may be "
                    "written to and has room."
                )
            case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                return DatabaseRefused(
                    f"{where} is damaged, or is not SQLite's ({error}): name another file, or "
                    "move this one away to have it filled again."
                )
        if str(error).startswith("no such table") and not self._writing:
            return DatabaseEmpty(f"{where} has no tables yet ({error}).")
        return DatabaseFailure(f"{where} turned down a statement: {error}.")


@cache
def _over_batch(sql: str, columns: tuple[str, ...], size: int) -> str:
    row = f"({','.join('?' * len(columns))})"
    return f"WITH batch({','.join(columns)}) AS (VALUES {','.join([row] * size)}) {sql}"
