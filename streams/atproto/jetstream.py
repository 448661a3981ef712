"""Jetstream's messages, from either of its streams. Nothing in them is signed."""

import sys
from typing import Final, Literal, NamedTuple

import msgspec

from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import frame_seconds
from streams.atproto.syntax import is_did, is_path, is_tid

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_EVENT_BYTES: Final = 8 * 2**20
FIRST_TIME_CURSOR: Final = 10**15  # a smaller cursor is a sequence number
_MAX_TIME_CURSOR: Final = 10**17
_WINDOW: Final[dict[int, int]] = {zstd.DecompressionParameter.window_log_max: 25}

EventKind = Literal["commit", "sync", "identity", "account"]
_KINDS: Final[dict[str, EventKind]] = {
    "commit": "commit",
    "sync": "sync",
    "identity": "identity",
    "account": "account",
}


class JetstreamEvent(NamedTuple):
    """One operation of a commit, or one notice about a repo, without its content."""

    kind: EventKind
    did: str
    seq: int | None  # a legacy server has none
    microseconds: int  # when that server saw it
    rev: str
    path: str
    deleted: bool


class JetstreamNotice(NamedTuple):
    """A message about the stream itself, or one of a kind that is not known."""

    kind: Literal["info", "error", "unknown"]
    name: str = ""


class _Body(msgspec.Struct, gc=False):
    rev: str = ""
    operation: str = ""
    collection: str = ""
    rkey: str = ""
    status: str | None = None


class _Message(_Body, gc=False):
    """The fields of both streams. `subscribeEvents` nests a payload, and keeps a commit flat."""

    type: str = msgspec.field(name="$type", default="")
    payload: "_Message | None" = None
    error: str = ""
    name: str = ""
    kind: str = ""
    did: str = ""
    seq: int | None = None
    cursor: int | None = None
    time: str = ""
    time_us: int = 0
    commit: _Body | None = None
    sync: _Body | None = None
    account: _Body | None = None


_decode = msgspec.json.Decoder(_Message).decode


class Dictionary:
    """What `getZstdDictionary` serves. Raises `Invalid` for anything else."""

    def __init__(self, content: bytes) -> None:
        try:
            self._content = zstd.ZstdDict(content)
            zstd.ZstdDecompressor(self._content)
        except (ValueError, zstd.ZstdError):
            raise Invalid(Fault.BAD_FRAME, "The answer is not a zstd dictionary.") from None
        self.id: int = self._content.dict_id

    def unpack(self, message: bytes) -> bytes:
        """A message's content, cut just past the limit; or the message, if it is not zstd."""
        try:
            state = zstd.ZstdDecompressor(self._content, _WINDOW)
            return state.decompress(message, MAX_EVENT_BYTES + 1)
        except zstd.ZstdError:
            return message


def read_event(raw: bytes) -> JetstreamEvent | JetstreamNotice:
    """Read a message and check its syntax. A record is passed over, not decoded."""
    if len(raw) > MAX_EVENT_BYTES:
        raise Invalid(Fault.TOO_LARGE, f"The event is larger than {MAX_EVENT_BYTES:,} bytes.")
    try:
        outer = _decode(raw)
    except (ValueError, RecursionError):
        raise Invalid(Fault.BAD_FRAME, "The event is not the JSON that Jetstream sends.") from None
    if outer.type == "error":
        return JetstreamNotice("error", outer.error)
    message = outer.payload or outer
    name = message.kind or message.type.partition("#")[2]
    if name == "info":
        return JetstreamNotice("info", message.name)
    _require(bool(name), "kind")
    return _event(_KINDS[name], message) if name in _KINDS else JetstreamNotice("unknown")


def _event(kind: EventKind, message: _Message) -> JetstreamEvent:
    body = message.commit or message.sync or message.account or message
    seq = message.seq or message.cursor
    microseconds = message.time_us or round((frame_seconds(message.time) or 0) * 1e6)
    path = f"{body.collection}/{body.rkey}" if kind == "commit" else ""
    _require(is_did(message.did), "did")
    _require(seq is None or 0 < seq < FIRST_TIME_CURSOR, "seq")
    _require(FIRST_TIME_CURSOR <= microseconds < _MAX_TIME_CURSOR, "time")
    _require(not path or is_path(path), "rkey")
    deleted = body.operation == "delete" if path else body.status == "deleted"
    rev = body.rev if is_tid(body.rev) else ""
    return JetstreamEvent(kind, message.did, seq, microseconds, rev, path, deleted)


def _require(good: bool, field: str) -> None:
    if not good:
        raise Invalid(Fault.BAD_FRAME, f"The event's '{field}' is missing or malformed.")
