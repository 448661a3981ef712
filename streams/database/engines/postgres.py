"""PostgreSQL, through psycopg. Import this only for a postgresql:// URL: the driver is an extra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import orjson
import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from streams.database.engines.session import Columns, SqlRow, SqlSession
from streams.database.errors import (
    DatabaseAway,
    DatabaseConflict,
    DatabaseEmpty,
    DatabaseFailure,
    DatabaseLocked,
    DatabaseRefused,
    DatabaseSlow,
)
from streams.runtime.errors import ConfigurationError

# Unless the URL says otherwise, a server that vanishes is given up within half a minute.
_DEFAULTS = {
    "application_name": "standpipe",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def public_name(url: str) -> str:
    """The URL without its login and options. The driver's own complaint would quote it whole."""
    try:
        parts = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parts = None
    place = [str((parts or {}).get(name, "")) for name in ("host", "port", "dbname")]
    # An @ or / left bare in a password makes the rest of it look like a host or a name.
    if parts is None or "@" in "".join(place) or place[1].strip("0123456789,"):
        raise ConfigurationError(
            "--database is not a URL that PostgreSQL reads: write "
            "postgresql://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded."
        )
    host, port, name = place
    return f"postgresql://{host}{port and ':'}{port}/{name}"


class PostgresSession(SqlSession):
    dialect = "postgres"

    def __init__(self, url: str, timeout: float, *, writing: bool) -> None:
        self.name = public_name(url)
        self._timeout, self._writing = timeout, writing
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        try:
            self._connection = psycopg.connect(autocommit=True, **options)
        except psycopg.Error as error:
            raise self._away(error) from None
        self._connection.adapters.register_loader("jsonb", TextLoader)
        limit = f"{timeout * 1000:.0f}"
        own = {"statement_timeout": limit, "default_transaction_read_only": "on"}
        if writing:
            own = {
                "lock_timeout": limit,
                # A writer that freezes must not keep its successor waiting.
                "idle_in_transaction_session_timeout": "30s",
                "default_transaction_isolation": "read committed",
                # Statistics lag behind a table that is filling, and every join here is by index.
                "enable_seqscan": "off",
                "enable_hashjoin": "off",
                "enable_mergejoin": "off",
                "work_mem": "32MB",
            }
        try:
            for name, value in (own | {"jit": "off"}).items():
                self.rows("SELECT set_config(?, ?, false)", (name, value))
            if (encoding := self.rows("SHOW server_encoding")[0][0]) != "UTF8":
                raise DatabaseRefused(
                    f"The database {self.name} has the encoding {encoding}, which cannot hold "
                    "every record: create one with ENCODING 'UTF8'."
                )
        except DatabaseFailure:
            self.close()
            raise

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[SqlRow]:
        if parameters:
            sql = sql.replace("%", "%%").replace("?", "%s")
        try:
            cursor = self._connection.execute(sql.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._failure(error) from error

    def bulk(self, sql: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        if rows:
            self._over_batch(sql, columns, rows)

    def lookup(
        self, values: str, source: str, columns: Columns, rows: Sequence[SqlRow]
    ) -> list[list[Any]]:
        """`source` may also be a statement that ends in RETURNING."""
        if not rows:
            return []
        sql = f"SELECT json_agg(json_build_array({values}))::text FROM "
        changes = source.startswith("INSERT")
        sql = f", changed AS ({source}) {sql} changed" if changes else sql + source
        found: list[list[Any]] = orjson.loads(self._over_batch(sql, columns, rows)[0][0] or "[]")
        return found

    def insert(self, table: str, columns: Columns, rows: Sequence[SqlRow]) -> None:
        if not rows:
            return
        sql = f"COPY {table} ({', '.join(columns)}) FROM STDIN"
        try:
            with self._connection.cursor().copy(sql.encode()) as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self._failure(error) from error

    def new_ids(self, table: str, count: int) -> Sequence[int]:
        sequence = f"(SELECT pg_get_serial_sequence('{table}', 'id')::regclass)"
        sql = f"SELECT json_agg(nextval({sequence}))::text FROM generate_series(1, ?::int)"
        ids: list[int] = orjson.loads(self.rows(sql, (count,))[0][0]) if count else []
        return ids

    def _over_batch(self, sql: str, columns: Columns, rows: Sequence[SqlRow]) -> list[SqlRow]:
        arrays = ", ".join(f"?::text::{kind}[]" for kind in columns.values())
        whole = f"WITH batch({','.join(columns)}) AS (SELECT * FROM unnest({arrays})) {sql}"
        return self.rows(whole, [_array(column) for column in zip(*rows, strict=True)])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.rows("BEGIN" if self._writing else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
            self.rows("COMMIT")
        except BaseException:
            with suppress(psycopg.Error):
                self._connection.rollback()
            raise

    def relations(self) -> set[str]:
        found = self.rows(
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE nspname = current_schema() AND relkind IN ('r', 'p', 'v', 'm', 'f')"
        )
        return {name for (name,) in found}

    def close(self) -> None:
        self._connection.close()

    def _failure(self, error: psycopg.Error) -> DatabaseFailure:
        where = f"The database {self.name}"
        if self._connection.closed:
            return self._away(error)
        match error:
            case errors.LockNotAvailable():
                return DatabaseLocked(
                    f"{where} is locked by another session: find it in pg_stat_activity, and "
                    "end its transaction."
                )
            case errors.DeadlockDetected() | errors.SerializationFailure():
                return DatabaseConflict(f"{where} chose another transaction over ours.")
            case errors.QueryCanceled() if not self._writing:
                return DatabaseSlow(f"{where} took more than {self._timeout:g} s to answer.")
            case errors.UndefinedTable() if not self._writing:
                return DatabaseEmpty(f"{where} has no tables yet ({_cause(error)}).")
            case errors.ReadOnlySqlTransaction() if self._writing:  # a standby, after a failover
                return self._away(error)
        return DatabaseFailure(f"{where} turned down a statement: {_cause(error)}.")

    def _away(self, error: psycopg.Error) -> DatabaseAway:
        return DatabaseAway(
            f"The database {self.name} cannot be reached ({_cause(error)}): check the server "
            "and --database."
        )


def _cause(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error).partition("\n")[0]
    return " ".join(text.rpartition("failed: ")[2].split()).rstrip(".")[:300]


def _array(values: Sequence[Any]) -> str:
    """An array's literal, made many times faster than the driver makes it."""
    text = orjson.dumps(values).decode()
    # JSON and arrays agree on null, numbers, quotes and backslashes, and on no other escape.
    if "\\" in text:
        bare = text.replace("\\\\", "").replace('\\"', "")
        if "\\" in bare:
            return "{" + ",".join(map(_element, values)) + "}"
    return "{" + text[1:-1] + "}"


def _element(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
