"""The record index: the path and a CID digest of every record that `events` holds.

A repo's paths lie in packed *chunks*. Each covers the range (low, high] and is named by `high`;
together they tile the key space up to `END`, or there are none. A live change is a small *delta*
row, which overrides its chunk until a fold or a merge rewrites that range.
"""

import struct
import zlib
from dataclasses import dataclass
from itertools import islice
from math import ceil

from isal import isal_zlib

from streams.runtime.api.rows import SEP, Keyspace
from streams.runtime.api.step import Step, Table

END = "\x7f"  # above every path
DIGEST = 16
CHUNK_RECORDS = 256
# One live change in this many folds the deltas around it, so a busy chunk has about as many.
FOLD_ODDS = 32
WINDOW_CHUNKS = 16
WINDOW_DELTAS = 2048

_CHUNKS = Keyspace("chunk")
_DELTAS = Keyspace("delta")
_HEADER = struct.Struct(">BHH")  # format, length of `low`, records

Entries = dict[str, bytes]


def digest(cid: bytes) -> bytes:
    return cid[-DIGEST:]


def entries_of(paths: list[str], cids: list[bytes]) -> Entries:
    return dict(zip(paths, [cid[-DIGEST:] for cid in cids], strict=True))


@dataclass(slots=True)
class Window:
    """The indexed records above `after`, up to `upto`, and what is needed to replace them."""

    did: str
    upto: str
    entries: Entries
    low: str
    high: str
    outside: Entries  # the rest of the chunks that were read
    chunks: list[str]
    deltas: list[str]


def read(table: Table, did: str, after: str, upto: str) -> Window:
    """Read a range. To bound the work, the window may end before `upto`."""
    under = did + SEP
    start = under + after if after else ""
    low, high = "", END
    stored: Entries = {}
    chunks: list[str] = []
    for name, value in islice(_CHUNKS.items(table, under, start), WINDOW_CHUNKS):
        if not chunks:
            low = _low(value)
        chunks.append(name)
        stored |= _unpack(value)
        high = name[len(under) :]
        if high >= upto:
            break
    upto = min(upto, high)

    deltas = []
    for name, value in _DELTAS.items(table, under, start):
        path = name[len(under) :]
        if path > upto:
            break
        deltas.append(name)
        if value[1:]:
            stored[path] = value[1:]
        else:
            stored.pop(path, None)
        if len(deltas) == WINDOW_DELTAS:
            upto = path
            break

    whole = after <= low and high <= upto  # as in a fold
    outside = {} if whole else {p: stored.pop(p) for p in list(stored) if not after < p <= upto}
    return Window(did, upto, stored, low, high, outside, chunks, deltas)


def replace(step: Step, window: Window, entries: Entries) -> None:
    """Make `entries` the whole content of a window's range."""
    if not window.deltas and entries == window.entries:
        return
    for name in window.deltas:
        _DELTAS.delete(step, name)
    for name in window.chunks:
        _CHUNKS.delete(step, name)
    merged = window.outside | entries
    if not merged:
        _close_range(step, window)
        return
    paths = sorted(merged)
    size = ceil(len(paths) / ceil(len(paths) / CHUNK_RECORDS))
    low = window.low
    for start in range(0, len(paths), size):
        part = paths[start : start + size]
        high = part[-1] if start + size < len(paths) else window.high
        digests = b"".join(map(merged.__getitem__, part))
        step.put(_CHUNKS.key(window.did + SEP + high), _pack(low, part, digests))
        low = high


def find(table: Table, did: str, path: str) -> bytes | None:
    """The digest that is indexed for one path."""
    delta = table.get(_DELTAS.key(did + SEP + path))
    if delta is not None:
        return delta[1:] or None
    chunk = _chunk_at(table, did, path)
    return None if chunk is None else _unpack(chunk[1]).get(path)


def holds(table: Table, did: str, pattern: str) -> bool:
    """Whether any record is indexed of a collection, or of those that fit a prefix."""
    after = pattern[:-1] if pattern.endswith("*") else f"{pattern}/"
    end = after + END
    while after < end:
        window = read(table, did, after, end)
        if window.entries:
            return True
        after = window.upto
    return False


def change(step: Step, did: str, rev: str, path: str, cid: bytes | None) -> None:
    """Note one live change; no CID means a delete."""
    step.put(_DELTAS.key(did + SEP + path), b"\1" + digest(cid or b""))
    # Chance picks the fold, since a counter would starve one of two alternating collections.
    if zlib.crc32((rev + path).encode()) % FOLD_ODDS == 0 and not step.full:
        chunk = _chunk_at(step, did, path)
        low, high = ("", END) if chunk is None else (_low(chunk[1]), chunk[0])
        window = read(step, did, low, high)
        replace(step, window, window.entries)


def _close_range(step: Step, window: Window) -> None:
    """Keep the chunks tiling when a range has become empty."""
    following = _chunk_at(step, window.did, window.high)
    if following is not None:
        entries = _unpack(following[1])
        value = _pack(window.low, list(entries), b"".join(entries.values()))
        step.put(_CHUNKS.key(window.did + SEP + following[0]), value)
    elif window.low:
        step.put(_CHUNKS.key(window.did + SEP + END), _pack(window.low, [], b""))


def _chunk_at(table: Table, did: str, path: str) -> tuple[str, bytes] | None:
    """The `high` and value of the first chunk that ends at or above `path`."""
    under = _CHUNKS.key(did + SEP)
    for key, value in table.scan(under, under + path.encode()):
        return key[len(under) :].decode(), value
    return None


def _pack(low: str, paths: list[str], digests: bytes) -> bytes:
    names = isal_zlib.compress("\n".join(paths).encode(), 1)
    return _HEADER.pack(1, len(low), len(paths)) + low.encode() + digests + names


def _low(value: bytes) -> str:
    return value[_HEADER.size : _HEADER.size + _HEADER.unpack_from(value)[1]].decode()


def _unpack(value: bytes) -> Entries:
    _, low_length, count = _HEADER.unpack_from(value)
    start = _HEADER.size + low_length
    end = start + count * DIGEST
    paths = isal_zlib.decompress(value[end:]).decode().split()
    digests = struct.unpack_from(f"{DIGEST}s" * count, value, start)  # faster than slicing
    return dict(zip(paths, digests, strict=True))
