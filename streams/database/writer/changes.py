"""What a run of events comes to: the last state of each record and account that it touches."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct

from streams.atproto.syntax import is_tid, tid_seconds
from streams.database.links import FoundLinks, links_of
from streams.database.schema import MAX_PAIRED_LINKS
from streams.runtime.kafka.clients import Record

# Given a collection, a record key and a value: why the record is invalid, if it is.
Validate = Callable[[str, str, Any], str | None]

# A transaction holds about this many bytes of events. The larger it is, the more of its rows
# share a page of an index.
MAX_WEIGHT = 24 << 20
_EVENT_WEIGHT, _LINK_WEIGHT = 200, 100
_NO_VALUE = Raw(b"null")


class NewRecord(Struct, gc=False):
    did: str
    collection: str
    rkey: str
    cid: str
    rev: str
    json: str | None
    has_odd_number: bool  # a float, or an integer beyond 53 bits
    invalid: str | None
    created: int
    links: FoundLinks


class NewAccount(Struct, gc=False):
    did: str
    handle: str
    status: str
    is_active: bool


class _RecordFields(Struct, gc=False):
    did: str
    collection: str
    rkey: str
    rev: str
    cid: str | None = None  # a delete has none
    record: Raw = _NO_VALUE


class _EventFields(Struct, gc=False):
    record: _RecordFields | None = None
    identity: NewAccount | None = None


_decode = msgspec.json.Decoder(_EventFields).decode


class Changes:
    def __init__(self, validate: Validate | None = None) -> None:
        self.records: dict[str, NewRecord | None] = {}  # by URI; None is a delete
        self.accounts: dict[str, NewAccount] = {}
        self.events = 0
        self.unreadable: list[Record] = []  # messages that Standpipe cannot have written
        self.weight = 0
        self._validate = validate

    def add(self, message: Record) -> None:
        value = message.value
        self.weight += _EVENT_WEIGHT
        try:
            if value is None:
                if message.key and message.key.startswith(b"at://") and b"\0" not in message.key:
                    self.records[message.key.decode()] = None
                return
            self.events += 1
            self.weight += len(value)
            event = _decode(value)
            if event.record:
                self._add_record(event.record, value)
            elif event.identity:
                if b"\\u0000" in value:
                    raise ValueError("NUL in an account")
                self.accounts[event.identity.did] = event.identity
        except (ValueError, RecursionError, msgspec.DecodeError):
            self.unreadable.append(message)

    def _add_record(self, body: _RecordFields, event: bytes) -> None:
        did, collection, rkey, rev = body.did, body.collection, body.rkey, body.rev
        uri = f"at://{did}/{collection}/{rkey}"
        if "\0" in f"{uri}{rev}{body.cid}" or len(uri) > 2048:
            raise ValueError("no record has such a name")
        if body.cid is None:
            self.records[uri] = None
            return
        text = str(body.record, "utf-8")
        value = orjson.loads(text)
        links = links_of(value)
        created = 0
        if links:
            count = len(links)  # a few links make as many pairs as their square
            self.weight += _LINK_WEIGHT * (count if count > MAX_PAIRED_LINKS else count * count)
            if is_tid(tid := rkey) or is_tid(tid := rev):
                created = round(tid_seconds(tid) * 1e6)
        self.records[uri] = NewRecord(
            did,
            collection,
            rkey,
            body.cid,
            rev,
            None if value is None else text,
            b' ,"cid":' in event[-100:],
            self._validate(collection, rkey, value) if self._validate else None,
            created,
            links,
        )


def fold(messages: Iterable[Record], validate: Validate | None = None) -> Changes:
    changes = Changes(validate)
    for message in messages:
        changes.add(message)
    return changes
