"""Messages of `events` as `repos` writes them, and writing them to a database without Kafka."""

import hashlib
import json

from streams.database import schema
from streams.database.location import DatabaseLocation
from streams.database.writer import changes, tables
from streams.runtime.kafka.clients import Record

REV = "3kabcdefghi22"


def message(key, body):
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return Record(0, 0, 0, key.encode(), text.encode(), ())


def _record_event(uri, rev, **more):
    did, collection, rkey = uri.removeprefix("at://").split("/")
    body = {"live": True, "did": did, "rev": rev, "collection": collection, "rkey": rkey, **more}
    return message(uri, {"type": "record", "record": body})


def cid_of(value):
    return "bafyrei" + hashlib.sha256(repr(value).encode()).hexdigest()[:52]


def put(uri, value, rev=REV):
    """With None for its value, a record that cannot be decoded."""
    record = {} if value is None else {"record": value}
    return _record_event(uri, rev, action="create", **record, cid=cid_of(value))


def delete(uri, rev=REV):
    return _record_event(uri, rev, action="delete")


def tombstone(uri):
    return Record(0, 0, 0, uri.encode(), None, [("rev", REV.encode()), ("live", b"true")])


def identity(did, handle="alice.test", status="active"):
    body = {"did": did, "handle": handle, "is_active": status == "active", "status": status}
    return message(did, {"type": "identity", "identity": body})


def write(database, events, validate=None):
    """`database` is a value of `--database`, or a `DatabaseLocation`."""
    location = DatabaseLocation.parse(database) if isinstance(database, str) else database
    with location.writer() as session:
        schema.create(session)
        with session.transaction():
            tables.apply(session, changes.fold(events, validate))


def select(database, sql, *parameters):
    with DatabaseLocation.parse(database).reader(60) as session:
        return session.rows(sql, parameters)
