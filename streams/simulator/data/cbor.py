"""DAG-CBOR and its JSON form."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import lru_cache
from math import inf, isfinite
from typing import Any

from streams.simulator.data.identifiers import cid_bytes, cid_text

LINK_PREFIX = b"\xd8\x2a\x58\x25\x00"  # tag 42, then 37 bytes of which the first is zero
NULL = b"\xf6"

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(8)
_SIMPLE_VALUES = {0xF4: False, 0xF5: True, 0xF6: None}
_FLOAT = b"\xfb"
_MAX_NESTING = 128


class Link(bytes):
    """A binary CID that is encoded as a link, not as a byte string."""


def head(major: int, number: int) -> bytes:
    """The shortest item header for a major type and a length or value."""
    if number < 24:
        return bytes((major << 5 | number,))
    for extra, width in ((24, 1), (25, 2), (26, 4)):
        if number < 1 << 8 * width:
            return bytes((major << 5 | extra,)) + number.to_bytes(width)
    return bytes((major << 5 | 27,)) + number.to_bytes(8)


_TEXT_HEADS = [head(_TEXT, length) for length in range(256)]


def encode(value: Any) -> bytes:
    """Encode canonically. Floats are outside atproto's data model, but real repos hold them."""
    if isinstance(value, str):
        text = value.encode()
        return (_TEXT_HEADS[len(text)] if len(text) < 256 else head(_TEXT, len(text))) + text
    if isinstance(value, dict):
        start, keys = _layout(tuple(value))
        return start + b"".join([encoded + encode(value[key]) for key, encoded in keys])
    if isinstance(value, Link):
        return head(_TAG, 42) + encode(b"\x00" + value)
    if isinstance(value, bytes):
        return head(_BYTES, len(value)) + value
    if value is None:
        return NULL
    if isinstance(value, bool):
        return b"\xf5" if value else b"\xf4"
    if isinstance(value, int):
        return head(_UNSIGNED, value) if value >= 0 else head(_NEGATIVE, -1 - value)
    if isinstance(value, float):
        return _FLOAT + struct.pack(">d", value)
    if isinstance(value, list | tuple):
        return head(_ARRAY, len(value)) + b"".join([encode(item) for item in value])
    raise TypeError(f"DAG-CBOR has no {type(value).__name__}: {value!r}")


def encode_around(fields: Mapping[str, Any], gap: str) -> tuple[bytes, bytes]:
    """Encode a map with one more key, `gap`: the bytes before its value and those after."""
    start, keys = _layout((*fields, gap))
    before = [start]
    after: list[bytes] = []
    parts = before
    for key, encoded in keys:
        parts.append(encoded)
        if key == gap:
            parts = after
        else:
            parts.append(encode(fields[key]))
    return b"".join(before), b"".join(after)


@lru_cache(maxsize=1024)
def _layout(keys: tuple[str, ...]) -> tuple[bytes, list[tuple[str, bytes]]]:
    # An encoded key starts with its length, so this order is "shorter first, then bytewise".
    return head(_MAP, len(keys)), sorted(((k, encode(k)) for k in keys), key=lambda k: k[1])


def decode(data: bytes, at: int = 0, depth: int = 0) -> tuple[Any, int]:
    """The value at `at`, and where it ends. Raises ValueError outside DAG-CBOR."""
    if at >= len(data) or depth > _MAX_NESTING:
        raise ValueError("cut short or nested too deeply")
    first = data[at]
    major, number = divmod(first, 32)
    at += 1
    if first in _SIMPLE_VALUES:
        return _SIMPLE_VALUES[first], at
    if first == _FLOAT[0]:
        return _finite(data[at : at + 8]), at + 8
    if major == _SIMPLE or number > 27:
        raise ValueError("a short float, or an indefinite length")
    if number >= 24:
        width = 1 << number - 24
        number = int.from_bytes(data[at : at + width])
        at += width
    if major in (_UNSIGNED, _NEGATIVE):
        return (number if major == _UNSIGNED else -1 - number), at
    if major in (_BYTES, _TEXT):
        raw = data[at : at + number]
        if len(raw) < number:
            raise ValueError("cut short")
        return (raw.decode() if major == _TEXT else raw), at + number
    if major == _TAG:
        raw, at = decode(data, at, depth + 1)
        if number != 42 or not isinstance(raw, bytes):
            raise ValueError("a tag that is not a link")
        return Link(raw[1:]), at
    items = []
    for _ in range(number if major == _ARRAY else 2 * number):
        item, at = decode(data, at, depth + 1)
        items.append(item)
    if major == _ARRAY:
        return items, at
    if not all(isinstance(key, str) for key in items[::2]):
        raise ValueError("a key that is not text")
    return dict(zip(items[::2], items[1::2], strict=True)), at


def _finite(raw: bytes) -> float:
    number: float = struct.unpack(">d", raw)[0] if len(raw) == 8 else inf
    if not isfinite(number):
        raise ValueError("a float that is cut short or not finite")
    return number


def record_json(block: bytes) -> dict[str, Any] | None:
    """A record block in its JSON form, or None if it cannot be read."""
    try:
        value, end = decode(block)
    except ValueError:
        return None
    if end != len(block) or not isinstance(value, dict):
        return None
    return {key: _to_json(item) for key, item in value.items()}


def _to_json(value: Any) -> Any:
    if isinstance(value, Link):
        return {"$link": cid_text(value)}
    if isinstance(value, bytes):
        return {"$bytes": b64encode(value).decode().rstrip("=")}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    return value


def from_json(value: Any) -> Any:
    """Turn `$link` and `$bytes` objects into links and bytes."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if value.keys() == {"$link"}:
        return Link(cid_bytes(value["$link"]))
    if value.keys() == {"$bytes"}:
        return b64decode(value["$bytes"] + "==")
    return {key: from_json(item) for key, item in value.items()}
