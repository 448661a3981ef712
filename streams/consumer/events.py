"""How to read the `events` topic's records without parsing them."""

import re
from collections.abc import Sequence

import orjson

from streams.runtime.kafka.reader import Record

_URI = b"at://"
_LIVE = b'{"type":"record","record":{"live":true'
_repair = re.compile(
    rb'{"type":"record","record":{"live":false(?:,"\w+":"[^"]*")+,"repair":true'
).match
SYNCED = b'{"type":"synced"'


def did_of(key: bytes) -> bytes:
    """The DID in any key of `events`."""
    if key.startswith(_URI):
        return key[len(_URI) :].partition(b"/")[0]
    return key.partition(b"#")[0]


def is_live(body: bytes) -> bool:
    return body.startswith(_LIVE)


def is_repair(body: bytes) -> bool:
    """Whether an event is a change that reading the repo found, as opposed to its history."""
    return _repair(body) is not None


def is_synced(body: bytes) -> bool:
    return body.startswith(SYNCED)


class Bodies:
    """Turns records into events, given each partition's records in order.

    A delete is followed by a tombstone, which adds nothing. Once compaction has removed the delete,
    the tombstone is all that is left of it, and stands in for it.
    """

    def __init__(self) -> None:
        self._previous: dict[int, Record] = {}

    def of(self, record: Record) -> bytes | None:
        """The event's JSON, or None if the record is not an event."""
        previous = self._previous.get(record.partition)
        self._previous[record.partition] = record
        if record.value is not None:
            return record.value
        if previous and previous.offset == record.offset - 1 and previous.key == record.key:
            return None
        return _delete(record)

    def of_all(self, batch: Sequence[Record]) -> list[bytes | None]:
        """`of` for each record of one partition's batch."""
        values = [record.value for record in batch]
        if not all(values):
            return list(map(self.of, batch))
        self._previous[batch[-1].partition] = batch[-1]
        return values


def _delete(tombstone: Record) -> bytes | None:
    if not (tombstone.key and tombstone.key.startswith(_URI)):
        return None
    did, collection, rkey = tombstone.key[len(_URI) :].decode().split("/")
    headers = dict(tombstone.headers)
    change = {
        "live": headers.get("live") == b"true",
        "did": did,
        "rev": headers.get("rev", b"").decode(),
        "collection": collection,
        "rkey": rkey,
        "action": "delete",
    }
    if "seen_at" in headers:  # format 1 had none of what follows
        change["uri"] = tombstone.key.decode()
    for name in ("seen_at", "repair", "prev_cid"):
        if name in headers:
            change[name] = name == "repair" or headers[name].decode()
    return orjson.dumps({"type": "record", "record": change})
