"""Mirror the `events` topic into SQLite: python sqlite_mirror.py BROKER FILE [--once]"""

import argparse
import asyncio
import json
import sqlite3
import uuid

from streams.client import IdentityEvent, RecordEvent, subscribe

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS records (uri TEXT PRIMARY KEY, did, collection, cid, json);
CREATE TABLE IF NOT EXISTS accounts (did TEXT PRIMARY KEY, handle, status);
CREATE TABLE IF NOT EXISTS consumer (one INTEGER PRIMARY KEY, name);
"""


async def mirror(broker: str, path: str, once: bool) -> None:
    db = sqlite3.connect(path, isolation_level=None)  # each write is saved before the next event
    db.executescript(SCHEMA)
    # The file has a group of its own, so that a new file is filled from the start.
    db.execute("INSERT OR IGNORE INTO consumer VALUES (1, ?)", [f"mirror-{uuid.uuid4()}"])
    [group] = db.execute("SELECT name FROM consumer").fetchone()
    async with subscribe(broker, group=group, follow=not once) as events:
        async for event in events:
            match event:
                case RecordEvent(action="delete"):
                    db.execute("DELETE FROM records WHERE uri = ?", [event.uri])
                case RecordEvent(did=did, collection=collection, cid=cid, record=record):
                    row = event.uri, did, collection, cid, json.dumps(record)
                    db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", row)
                case IdentityEvent(did=did, handle=handle, status=status):
                    db.execute("REPLACE INTO accounts VALUES (?, ?, ?)", [did, handle, status])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker", help="HOST:PORT")
    parser.add_argument("path", help="the SQLite file")
    parser.add_argument("--once", action="store_true", help="stop when it has caught up")
    asyncio.run(mirror(**vars(parser.parse_args())))
