"""The blocks of a large read by ranges, in a file of the spool where any can be found by CID."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streams.atproto.data.car import Blocks
from streams.atproto.repo.mst import Lookup

# A crash begins the read again, so nothing has to be durable.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS blocks (cid BLOB PRIMARY KEY, block BLOB NOT NULL);
"""


@contextmanager
def open_blocks(path: Path, adding: Blocks | None = None) -> Iterator[Lookup]:
    """Add blocks to the file, making it if need be, and look any up. Raises `OSError`."""
    try:
        mode = "ro" if adding is None else "rwc"
        with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)) as file:
            if adding is not None:
                file.executescript(_SCHEMA)
                file.executemany("INSERT OR IGNORE INTO blocks VALUES (?, ?)", adding.items())
                file.commit()

            def lookup(cid: bytes) -> bytes | None:
                row = file.execute("SELECT block FROM blocks WHERE cid = ?", (cid,)).fetchone()
                return None if row is None else bytes(row[0])

            yield lookup
    except sqlite3.Error as error:
        raise OSError(f"{path.parent} cannot be used: {error}") from None
