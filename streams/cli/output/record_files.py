"""Files of records, one a row, with the columns of the database's `records`.

`record` is JSON text in both formats. Tools that guess a type for nested JSON from its first rows
drop the fields that come later, or stop at one whose type differs, and records do both.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import orjson

from streams.cli.errors import UsageError

_ROW_GROUP_BYTES = 16 << 20


class ExportRow(NamedTuple):
    uri: str
    did: str
    collection: str
    rkey: str
    cid: str
    rev: str
    record: str | None
    indexed_at: int  # Unix milliseconds


Write = Callable[[ExportRow], None]
Format = Callable[[Path], AbstractContextManager[Write]]


def format_of(path: Path) -> Format:
    match path.suffix.lower():
        case ".jsonl":
            return _json_lines
        case ".parquet" if find_spec("pyarrow"):
            return _parquet
        case ".parquet":
            raise UsageError(
                "Writing Parquet needs pyarrow: install Standpipe with its `parquet` extra, "
                "run `pip install pyarrow`, or export to a .jsonl file."
            )
    raise UsageError(f"--output {path} must end in .jsonl or .parquet, which chooses the format.")


@contextmanager
def _json_lines(path: Path) -> Iterator[Write]:
    def write(row: ExportRow) -> None:
        time = datetime.fromtimestamp(row.indexed_at / 1000, UTC).isoformat("T", "milliseconds")
        fields = row._asdict() | {"indexed_at": time.replace("+00:00", "Z")}
        file.write(orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE))

    with path.open("wb") as file:
        yield write


@contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    import pyarrow
    import pyarrow.parquet

    types = dict.fromkeys(ExportRow._fields, pyarrow.string())
    schema = pyarrow.schema(types | {"indexed_at": pyarrow.timestamp("ms", "UTC")})
    group: list[ExportRow] = []
    size = 0

    def flush(rows: Sequence[ExportRow]) -> None:
        if rows:
            file.write_table(pyarrow.table(list(zip(*rows, strict=True)), schema=schema))

    def write(row: ExportRow) -> None:
        nonlocal size
        group.append(row)
        size += 3 * len(row.uri) + len(row.record or "")
        if size >= _ROW_GROUP_BYTES:
            flush(group)
            group.clear()
            size = 0

    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as file:
        yield write
        flush(group)
