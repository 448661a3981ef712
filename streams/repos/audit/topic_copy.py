"""One partition of `events`, folded into rows, and read side by side with the record index."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct, json

from streams.atproto.data.cid import CID_BYTES, cid_bytes
from streams.atproto.errors import Invalid
from streams.atproto.syntax import is_did, is_path
from streams.repos.model.repo import REPOS, Repo
from streams.repos.tables import records
from streams.runtime.api.rows import SEP, Keyspace
from streams.runtime.api.step import Table

WINDOW_RECORDS = 4096

# Named "DID PATH". The two names that are not paths sort below every path.
_ROWS = Keyspace("event")
_IDENTITY, _SYNCED, _BELOW_PATHS = "#identity", "#synced", "$"


class _RecordBody(Struct, gc=False):
    cid: str | None = None
    record: Raw = Raw()


class _IdentityBody(Struct, gc=False):
    handle: str
    status: str


class _Envelope(Struct, gc=False):
    record: _RecordBody | None = None
    identity: _IdentityBody | None = None


_decode = json.Decoder(_Envelope).decode


class Held(NamedTuple):
    """What the topic has for a path. `value` is a `value_digest`."""

    cid: bytes
    value: bytes


def value_digest(record: bytes | Raw | None) -> bytes:
    """The same for any spelling of a record's JSON, and empty where there is no value."""
    value = json.decode(record) if record else None
    return blake2b(json.encode(value, order="sorted"), digest_size=8).digest() if value else b""


def summarize(
    key: bytes, value: bytes | None, *, values: bool = False
) -> tuple[bytes, bytes | None] | None:
    """The row for a record of `events`, or None for one that Standpipe cannot have written."""
    with suppress(Invalid, ValueError, RecursionError, msgspec.DecodeError):
        name, event = key.decode(), _Envelope() if value is None else _decode(value)
        if name.startswith("at://"):
            did, _, path = name.removeprefix("at://").partition("/")
            if not (is_did(did) and is_path(path)):
                return None
            row, change = _ROWS.key(did + SEP + path), event.record
            if change is None or change.cid is None:
                return row, None
            return row, cid_bytes(change.cid) + (value_digest(change.record) if values else b"")
        did, synced, _ = name.partition("#")
        if is_did(did) and synced:
            return _ROWS.key(did + SEP + _SYNCED), value and b"\1"
        if is_did(did):
            said = event.identity and f"{event.identity.handle} {event.identity.status}"
            return _ROWS.key(did + SEP + _IDENTITY), said.encode() if said else None
    return None


def announced(topic: Table, did: str) -> str:
    """The handle and status in the account's last identity event, as a repo's row spells them."""
    return (topic.get(_ROWS.key(did + SEP + _IDENTITY)) or b"").decode()


def lacks_synced(topic: Table, repo: Repo) -> bool:
    was_sent = repo.tracked and repo.has_copy and not repo.inactive and repo.export_id
    return (
        bool(was_sent)
        and not repo.history_until
        and topic.get(_ROWS.key(repo.did + SEP + _SYNCED)) is None
    )


def held_at(topic: Table, did: str, path: str) -> Held | None:
    row = topic.get(_ROWS.key(did + SEP + path))
    return None if row is None else Held(row[:CID_BYTES], row[CID_BYTES:])


def held_after(topic: Table, did: str, after: str) -> Iterator[tuple[str, Held]]:
    under = did + SEP
    for name, row in _ROWS.items(topic, under, under + max(after, _BELOW_PATHS)):
        yield name[len(under) :], Held(row[:CID_BYTES], row[CID_BYTES:])


def next_did(table: Table, topic: Table, after: str) -> str | None:
    """The first DID above `after` that the table or the topic has."""
    names = REPOS.names(table, after=after, limit=1)
    names += _ROWS.names(topic, after=after + "!", limit=1)  # "!" follows the separator
    return min((name.partition(SEP)[0] for name in names), default=None)


def side_by_side(
    table: Table, topic: Table, did: str, after: str
) -> tuple[records.Window, records.Entries]:
    """A window of the record index, and what it would hold if it agreed with the topic."""
    rows = list(islice(held_after(topic, did, after), WINDOW_RECORDS))
    upto = rows[-1][0] if len(rows) == WINDOW_RECORDS else records.END
    window = records.read(table, did, after, upto)
    return window, {path: records.digest(held.cid) for path, held in rows if path <= window.upto}
