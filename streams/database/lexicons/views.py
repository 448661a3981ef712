"""The view that shows a collection's valid records of active accounts, with a column a field."""

import hashlib
import re
from collections.abc import Sequence

from streams.database.engines.session import Dialect
from streams.database.lexicons.language import (
    Definitions,
    LexBoolean,
    LexInteger,
    LexRecord,
    LexRef,
    LexString,
    LexToken,
    LexType,
)

_MAX_NAME = 63  # PostgreSQL would cut a longer one short
_COMMON = ("uri", "did", "handle", "rkey", "cid", "rev", "indexed_at", "record")
_has_column = re.compile(r"[\w$#@:. -]+").fullmatch  # so that the name needs no escaping

# PostgreSQL may work out a column before it has left the invalid records out, so none may raise.
TIMESTAMP_FUNCTION = """CREATE OR REPLACE FUNCTION standpipe_timestamp(value text)
    RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE STRICT AS
    'BEGIN RETURN value::timestamptz; EXCEPTION WHEN data_exception THEN RETURN NULL; END'"""
_SQLITE_VALUE = """json_extract(record, '$."{0}"')"""
_VALUES: dict[Dialect, dict[str, str]] = {
    "sqlite": {
        "text": f"CAST({_SQLITE_VALUE} AS TEXT)",
        "bigint": f"CAST({_SQLITE_VALUE} AS INTEGER)",
        "boolean": f"CAST({_SQLITE_VALUE} AS INTEGER)",
        "timestamp": f"strftime('%Y-%m-%dT%H:%M:%fZ', {_SQLITE_VALUE})",
        "json": _SQLITE_VALUE,
    },
    "postgres": {
        "text": "record ->> '{0}'",
        "bigint": "CASE WHEN jsonb_typeof(record -> '{0}') = 'number' THEN CASE WHEN "
        "abs((record -> '{0}')::numeric) <= 9223372036854775807 THEN (record -> '{0}')::bigint "
        "END END",
        "boolean": "CASE WHEN jsonb_typeof(record -> '{0}') = 'boolean' "
        "THEN (record -> '{0}')::boolean END",
        "timestamp": "standpipe_timestamp(record ->> '{0}')",
        "json": "nullif(record -> '{0}', 'null')",
    },
}


class TypedView:
    def __init__(self, collection: str, definition: LexRecord, known: Definitions) -> None:
        self.collection = collection
        self.name = sql_name(collection)
        self.columns: dict[str, tuple[str, str]] = {}  # the field and type of each
        self._defaults: dict[str, str] = {}  # in SQL
        for field, kind in definition.record.properties.items():
            if _has_column(field):
                resolved = known[kind.ref] if isinstance(kind, LexRef) else kind
                name = self._free_name(field)
                self.columns[name] = field, _sql_type(resolved)
                default = getattr(resolved, "default", None)
                if default is not None and field not in definition.record.nullable:
                    self._defaults[name] = _literal(default)

    def select(self, dialect: Dialect, order: Sequence[str] = ()) -> str:
        """The view's query. The columns named in `order` come first."""
        values = {name: name for name in _COMMON}
        for name, (field, kind) in self.columns.items():
            values[name] = _VALUES[dialect][kind].format(field)
            if name in self._defaults and kind != "timestamp":
                values[name] = f"coalesce({values[name]}, {self._defaults[name]})"
        names = dict.fromkeys([*(name for name in order if name in values), *values])
        columns = ", ".join(f'{values[name]} AS "{name}"' for name in names)
        return (
            f"SELECT {columns} FROM active_records "
            f"WHERE collection = '{self.collection}' AND invalid IS NULL"
        )

    def _free_name(self, field: str) -> str:
        name = sql_name(field)
        while name in _COMMON or name in self.columns or not name:
            name = sql_name(f"record_{name}")
        return name


def sql_name(text: str) -> str:
    """`com.example.myNote` is `com_example_my_note`."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^a-zA-Z0-9]+", "_", text).strip("_").lower()
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[: _MAX_NAME - 9]}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _sql_type(kind: LexType) -> str:
    match kind:
        case LexString(format="datetime"):
            return "timestamp"
        case LexString() | LexToken():
            return "text"
        case LexInteger():
            return "bigint"
        case LexBoolean():
            return "boolean"
    return "json"


def _literal(value: str | int | bool) -> str:
    if isinstance(value, str):
        return "'" + re.sub(r"[\0\ud800-\udfff]", "\ufffd", value).replace("'", "''") + "'"
    return str(value).upper()
