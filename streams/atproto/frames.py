"""The messages of `subscribeRepos`. Nothing here is signed: `commits` does the verifying."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final, NamedTuple

from streams.atproto import compiled
from streams.atproto.data.cbor import Link, decode, decode_first, skim
from streams.atproto.data.cid import CID_BYTES
from streams.atproto.data.fast_path import commit_end, commit_start
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_FRAME_BYTES, MAX_INTEGER
from streams.atproto.syntax import is_did, is_handle, is_tid

_COMMIT_HEADER: Final = b"\xa2\x61t\x67#commit\x62op\x01"
_DID_FIELDS: Final = {"#commit": "repo", "#sync": "did", "#identity": "did", "#account": "did"}
_MAX_LABEL: Final = 100  # of a type, a name, a status or a time


class FrameHeader(NamedTuple):
    """What routing needs. The four types that `decode_frame` knows have `did` and `seq`."""

    type: str  # "#commit", "#sync", "#identity", "#account", "#info", "error", or another
    did: str | None
    seq: int | None
    time: str | None
    name: str | None  # of an `#info` or an error


@dataclass(slots=True)
class Op:
    action: str
    path: str
    cid: bytes | None
    prev: bytes | None


@dataclass(slots=True)
class CommitFrame:
    did: str
    seq: int
    time: str
    rev: str
    since: str | None
    commit: bytes
    prev_data: bytes | None
    too_big: bool
    blocks: bytes
    ops: list[Op]


@dataclass(slots=True)
class SyncFrame:
    did: str
    seq: int
    time: str
    rev: str
    blocks: bytes


@dataclass(slots=True)
class IdentityFrame:
    did: str
    seq: int
    time: str
    handle: str | None = None  # unverified


@dataclass(slots=True)
class AccountFrame:
    did: str
    seq: int
    time: str
    active: bool
    status: str | None


Frame = CommitFrame | SyncFrame | IdentityFrame | AccountFrame


def peek(raw: bytes) -> FrameHeader:
    """Read just enough to route a frame. One that passes may still fail `decode_frame`."""
    if compiled.core and (found := compiled.core.peek_commit(raw)):
        return FrameHeader("#commit", *found, None)
    if usual := _usual_commit(raw):
        return FrameHeader("#commit", usual.did, usual.seq, usual.time, None)
    kind, data = _split(raw)
    body = _map(skim(data, "frame"))
    time = _label(body.get("time"))
    if kind in _DID_FIELDS:
        return FrameHeader(kind, _did(body, kind), _seq(body), time, None)
    if kind in ("error", "#info"):
        name = _label(body.get("error" if kind == "error" else "name"))
        return FrameHeader(kind, None, None, time, name)
    seq = body.get("seq")
    return FrameHeader(kind, None, seq if _is_seq(seq) else None, time, None)


def decode_frame(raw: bytes) -> Frame | None:
    """Decode a frame and check its fields' types and syntax, leaving its CAR unopened.

    Returns None for `#info`, errors and unknown types. `time` is "" if the frame has none.
    """
    if compiled.core and (frame := compiled.core.decode_commit(raw, CommitFrame, Op)):
        return frame
    if usual := _usual_commit(raw):
        return usual
    kind, data = _split(raw)
    if kind not in _DID_FIELDS:
        return None
    body = _map(decode(data, "frame"))
    did, seq, time = _did(body, kind), _seq(body), _label(body.get("time")) or ""
    if kind == "#commit":
        return _commit_frame(body, did, seq, time)
    if kind == "#sync":
        return SyncFrame(did, seq, time, _rev(body, "rev"), _blocks(body))
    if kind == "#identity":
        handle = body.get("handle")
        return IdentityFrame(did, seq, time, handle.lower() if is_handle(handle) else None)
    active = body.get("active")
    if type(active) is not bool:
        raise _bad_field("active")
    return AccountFrame(did, seq, time, active, _label(body.get("status")))


def frame_seconds(time: str) -> float | None:
    """A frame's `time` as Unix time, or None unless it is a date and time with an offset."""
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo else None


def _usual_commit(raw: bytes) -> CommitFrame | None:
    start = commit_start(raw)
    if start is None:
        return None
    _, cid, length, path, prev, action, rev, number, did, time, since, size = start.groups()
    stop, seq = start.end() + int.from_bytes(size), int.from_bytes(number)
    end = commit_end(raw, stop)
    if end is None or length[0] != len(path) or not 0 < seq <= MAX_INTEGER:
        return None
    return CommitFrame(
        did.decode(),
        seq,
        time.decode(),
        rev.decode(),
        since.decode(),
        end[1],
        end[2],
        False,
        raw[start.end() : stop],
        [Op(action.decode(), path.decode(), cid, prev)],
    )


def _split(raw: bytes) -> tuple[str, bytes]:
    """Return a frame's type and the bytes of its body."""
    if len(raw) > MAX_FRAME_BYTES:
        raise Invalid(Fault.TOO_LARGE, f"The frame is larger than {MAX_FRAME_BYTES:,} bytes.")
    if raw.startswith(_COMMIT_HEADER):
        return "#commit", raw[len(_COMMIT_HEADER) :]
    header, end = decode_first(raw, "frame")
    op = _map(header).get("op")
    if type(op) is not int:
        raise _bad_field("op")
    if op != 1:
        return "error" if op == -1 else "unknown", raw[end:]
    kind = _label(header.get("t"))
    if kind is None:
        raise _bad_field("t")
    return kind if kind.startswith("#") else "unknown", raw[end:]


def _commit_frame(body: dict[Any, Any], did: str, seq: int, time: str) -> CommitFrame:
    commit, ops = _link(body, "commit"), body.get("ops")
    if commit is None:
        raise _bad_field("commit")
    if type(ops) is not list:
        raise _bad_field("ops")
    return CommitFrame(
        did,
        seq,
        time,
        _rev(body, "rev"),
        _rev(body, "since") if body.get("since") else None,
        commit,
        _link(body, "prevData"),
        body.get("tooBig") is True,
        _blocks(body),
        [_op(op) for op in ops],
    )


def _op(op: object) -> Op:
    if type(op) is not dict:
        raise _bad_field("ops")
    action, path = op.get("action"), op.get("path")
    if type(action) is not str or type(path) is not str:
        raise _bad_field("ops")
    return Op(action, path, _link(op, "cid"), _link(op, "prev"))


def _map(value: object) -> dict[Any, Any]:
    if type(value) is not dict:
        raise Invalid(Fault.BAD_FRAME, "The frame is not a header map followed by a body map.")
    return value


def _did(body: dict[Any, Any], kind: str) -> str:
    did = body.get(_DID_FIELDS[kind])
    if not is_did(did):
        raise _bad_field(_DID_FIELDS[kind])
    return did


def _is_seq(seq: object) -> bool:
    return type(seq) is int and 0 < seq <= MAX_INTEGER


def _seq(body: dict[Any, Any]) -> int:
    seq: int = body.get("seq", 0)
    if not _is_seq(seq):
        raise _bad_field("seq")
    return seq


def _rev(body: dict[Any, Any], field: str) -> str:
    rev = body.get(field)
    if not is_tid(rev):
        raise _bad_field(field)
    return rev


def _blocks(body: dict[Any, Any]) -> bytes:
    blocks = body.get("blocks")
    if type(blocks) is not bytes:
        raise _bad_field("blocks")
    return blocks


def _link(body: dict[Any, Any], field: str) -> bytes | None:
    link = body.get(field)
    if link is None:
        return None
    if type(link) is not Link or len(link.cid) != CID_BYTES:
        raise _bad_field(field)
    return link.cid


def _label(value: object) -> str | None:
    return value[:_MAX_LABEL] if type(value) is str else None


def _bad_field(field: str) -> Invalid:
    return Invalid(Fault.BAD_FRAME, f"The frame's '{field}' is missing or malformed.")
