"""Records of `events` as Jetstream's messages, each encoded once for all who want it."""

import re
import struct
import sys
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import IntEnum
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import orjson

from streams.consumer.events import Bodies, is_live, is_repair
from streams.runtime.kafka.reader import Record

_IDENTITY = b'{"type":"identity"'
# Up to the value, the CID, or the end of a delete. The fields after `action` are not Jetstream's.
_change = re.compile(
    rb'{"type":"record","record":{"live":\w+,"did":"([^"]*)","rev":"([^"]*)",'
    rb'"collection":"([^"]*)","rkey":"([^"]*)","action":"(\w+)"'
    rb'(?:,"(?!cid")\w+":(?:"[^"]*"|true))*'
).match
_COMMIT = (
    b'{"did":"%b","time_us":%d,"kind":"commit","commit":'
    b'{"rev":"%b","operation":"%b","collection":"%b","rkey":"%b"%b%b'
)
# A frame's first byte (RFC 6455, section 5.2; RFC 7692, section 6).
_TEXT, _BINARY, _DEFLATED_TEXT = 0x81, 0x82, 0xC1
PING = b"\x89\x00"


class Compression(IntEnum):
    NONE = 0
    DEFLATE = 1  # the WebSocket extension
    ZSTD = 2


class Outgoing:
    """One message. It has a `collection` if it is a commit."""

    __slots__ = ("_frames", "collection", "did", "json", "slot", "time_us")

    def __init__(self, did: bytes, collection: bytes, slot: int, time_us: int, json: bytes) -> None:
        self.did, self.collection, self.json = did, collection, json
        self.slot, self.time_us = slot, time_us
        self._frames = [b""] * len(Compression)

    def frame(self, compression: Compression) -> bytes:
        if not (made := self._frames[compression]):
            made = self._frames[compression] = frame(self.json, compression)
        return made

    def at(self, time_us: int) -> "Outgoing":
        json = self.json.replace(b'"time_us":%d' % self.time_us, b'"time_us":%d' % time_us, 1)
        return Outgoing(self.did, self.collection, self.slot, time_us, json)


class Chunk:
    """Records of one transaction, from offset `start` to `end`. It encodes only what is asked for.

    Each record has two slots, a microsecond each from `first_us` on, but none is past `limit_us`.
    """

    def __init__(
        self,
        records: list[Record],
        *,
        partition: int,
        start: int,
        end: int,
        size: int,
        committed_at: int,
        first_us: int,
        limit_us: int,
    ) -> None:
        self.partition, self.start, self.end, self.size = partition, start, end, size
        self.committed_at, self.limit_us = committed_at, limit_us
        self.last_us = min(first_us + 2 * len(records) - 1, limit_us)
        self._first_us = first_us
        self._records = records
        self._changes: list[Outgoing] | None = None
        self._all: list[Outgoing] | None = None

    def events(self, *, history: bool) -> list[Outgoing]:
        """What Jetstream would have sent, and with `history`, everything else among it."""
        if self._changes is None:
            self._changes = list(self._encode(history=False))
        if not history:
            return self._changes
        if self._all is None:
            both = [*self._changes, *self._encode(history=True)]
            self._all = sorted(both, key=attrgetter("slot"))
        return self._all

    def _encode(self, *, history: bool) -> Iterator[Outgoing]:
        body_of = Bodies().of
        for index, record in enumerate(self._records):
            if (body := body_of(record)) is None:
                continue
            if body.startswith(_IDENTITY):
                yield from self._account_events(record, body, 2 * index, history=history)
                continue
            mark = b"" if is_live(body) else b',"repair":true' if is_repair(body) else None
            if (mark is None and not history) or not (found := _change(body)):
                continue
            rest = body[found.end() :]
            # Jetstream's clients count on a value with each CID.
            if history == (mark is None or rest.startswith(b',"cid"')):
                did, rev, collection, rkey, action = found.groups()
                time_us = self._time(2 * index)
                mark = b',"history":true' if mark is None else mark
                json = _COMMIT % (did, time_us, rev, action, collection, rkey, mark, rest)
                yield Outgoing(did, collection, 2 * index, time_us, json)

    def _account_events(
        self, record: Record, body: bytes, first_slot: int, *, history: bool
    ) -> Iterator[Outgoing]:
        """The topic has an account's whole state in one event, where Jetstream has two kinds."""
        changed = dict(record.headers).get("changed", b"handle,status")
        state = orjson.loads(body)["identity"]
        did, active = state["did"], state["is_active"]
        kinds = (
            ("identity", b"handle", {"handle": state["handle"]}),
            ("account", b"status", {"active": active} | ({} if active else _status(state))),
        )
        for slot, (kind, part, fields) in enumerate(kinds, first_slot):
            if history != (part in changed):
                time_us = self._time(slot)
                seen_at = state.get("seen_at") or _datetime(self.committed_at)
                detail = {"did": did, **fields, "seq": time_us, "time": seen_at}
                json = orjson.dumps({"did": did, "time_us": time_us, "kind": kind, kind: detail})
                yield Outgoing(did.encode(), b"", slot, time_us, json)

    def _time(self, slot: int) -> int:
        return min(self._first_us + slot, self.limit_us)


def outdated_cursor(time_us: int, message: str) -> bytes:
    """Named as in `subscribeRepos`. It has the fields that clients read of every event."""
    info = {"name": "OutdatedCursor", "message": message}
    return orjson.dumps({"did": "", "time_us": time_us, "kind": "info", "info": info})


def frame(json: bytes, compression: Compression) -> bytes:
    """A whole WebSocket frame that refers to no other, so that any client can be sent it."""
    first = _TEXT
    if compression is Compression.DEFLATE:
        state = _deflate()
        first, json = _DEFLATED_TEXT, (state.compress(json) + state.flush(zlib.Z_FULL_FLUSH))[:-4]
    elif compression is Compression.ZSTD:
        # With no dictionary, which a client that has loaded Jetstream's reads all the same.
        first, json = _BINARY, _zstd().compress(json, _zstd().FLUSH_FRAME)
    if (size := len(json)) < 126:
        return struct.pack("!BB", first, size) + json
    if size < 65536:
        return struct.pack("!BBH", first, 126, size) + json
    return struct.pack("!BBQ", first, 127, size) + json


@cache
def _deflate() -> Any:
    return zlib.compressobj(1, wbits=-zlib.MAX_WBITS, memLevel=4)


@cache
def _zstd() -> Any:
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return import_module(name).ZstdCompressor(1)


def _status(state: dict[str, Any]) -> dict[str, Any]:
    return {"status": state["status"]}


def _datetime(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
