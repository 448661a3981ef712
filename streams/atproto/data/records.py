"""A record's DAG-CBOR block as JSON that every consumer reads the same way."""

import math
import re
from binascii import b2a_base64
from typing import Any

import libipld
import orjson

from streams.atproto import compiled
from streams.atproto.data.cbor import Link, decode, skim
from streams.atproto.data.cid import cid_text, is_cid
from streams.atproto.data.fast_path import usual_json
from streams.atproto.errors import Fault, Invalid, quoted
from streams.atproto.limits import MAX_INTEGER, MAX_RECORD_BYTES, MAX_RECORD_JSON_BYTES

# Follows the JSON of a record with a number that strict clients refuse. It is whitespace so that
# it goes wherever the JSON goes, means nothing to a parser, and is found without one.
UNSAFE_NUMBER_MARK = b" "

_BLOB_KEYS = {"$type", "ref", "mimeType", "size"}
# In JSON the first two would pass for a link or bytes. JavaScript clients refuse the third.
_RESERVED_KEYS = frozenset({"$link", "$bytes", "__proto__"})

# Looking for one byte is several times faster than looking for a sequence, so it goes first.
_FLOAT, _TAG, _UNDERSCORE = 0xFB, 0xD8, 0x5F
# Any dollar sign but that of a `$type` which is followed by text other than "" and "blob".
_unusual_dollar = re.compile(rb"\$(?!type[\x61-\x79](?!blob))").search


def record_json(block: bytes) -> bytes:
    """Return the record as compact JSON, with `$link` for links and `$bytes` for bytes.

    A float, or an integer beyond 53 bits, is written exactly, and `UNSAFE_NUMBER_MARK` is added.
    Raises `Invalid` for all else that is outside the data model, over a limit, or bound to be
    misread or refused by a consumer. That condemns this record only, not its commit or its repo.
    """
    if compiled.core and (text := compiled.core.record_json(block)):
        return text
    if len(block) > MAX_RECORD_BYTES:
        raise Invalid(Fault.TOO_LARGE, f"The record is larger than {MAX_RECORD_BYTES:,} bytes.")
    text = usual_json(block) or _plain_json(block) or _converted_json(block)
    if len(text) > MAX_RECORD_JSON_BYTES:
        raise Invalid(
            Fault.TOO_LARGE, f"The record is larger than {MAX_RECORD_JSON_BYTES:,} bytes as JSON."
        )
    return text


def _plain_json(block: bytes) -> bytes | None:
    """The JSON of a record with nothing to convert, as most are, without visiting its values.

    None means only that `_converted_json` must decide. Encoding the value again shows that the
    block is canonical, so a float, a reserved key or a bad `$type` cannot hide from the searches.
    """
    if (
        _FLOAT in block
        or _unusual_dollar(block)
        or (_TAG in block and block.find(b"\xd8\x2a") >= 0)
        or (_UNDERSCORE in block and block.find(b"__proto__") >= 0)
    ):
        return None
    record = skim(block, "record")
    try:
        if type(record) is dict and libipld.encode_dag_cbor(record) == block:
            return orjson.dumps(record, option=orjson.OPT_STRICT_INTEGER)
    except (TypeError, ValueError):  # bytes, a large integer, or something worse
        pass
    return None


def _converted_json(block: bytes) -> bytes:
    record = decode(block, "record")
    if type(record) is not dict:
        raise Invalid(Fault.BAD_RECORD, "The record is not a map.")
    unsafe: list[float] = []
    text = orjson.dumps(_convert(record, unsafe))
    return text + UNSAFE_NUMBER_MARK if unsafe else text


def _convert(value: Any, unsafe: list[float]) -> Any:
    """The value as orjson is to write it. Numbers outside the data model are added to `unsafe`."""
    kind = type(value)
    if kind is dict:
        _check_map(value)
        return {
            key: item if type(item) is str else _convert(item, unsafe)
            for key, item in value.items()
        }
    if kind is list:
        return [_convert(item, unsafe) for item in value]
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if abs(value) <= MAX_INTEGER:
            return value
        unsafe.append(value)
        return orjson.Fragment(b"%d" % value)  # CBOR reaches lower than orjson does
    if kind is float:
        if not math.isfinite(value):
            raise _holds("NaN or an infinity, which neither DAG-CBOR nor JSON allows")
        unsafe.append(value)
        return value
    if kind is Link:
        if not is_cid(value.cid):
            raise _holds("a link that is not a version 1 CID")
        return {"$link": cid_text(value.cid)}
    if kind is bytes:
        return {"$bytes": b2a_base64(value, newline=False).rstrip(b"=").decode()}
    raise _holds("a value outside the data model")


def _check_map(value: dict[Any, Any]) -> None:
    for key in value:
        if type(key) is not str:
            raise _holds("a key that is not text")
        if key in _RESERVED_KEYS:
            raise _holds(f"the reserved key {quoted(key)}")
    if "$type" in value:
        name = value["$type"]
        if type(name) is not str or not name:
            raise _holds("a $type that is empty or not text")
        if name == "blob" and not _is_blob(value):
            raise _holds("a malformed blob")


def _is_blob(value: dict[str, Any]) -> bool:
    return (
        value.keys() == _BLOB_KEYS
        and type(value["ref"]) is Link
        and value["ref"].cid.startswith(b"\x01\x55")  # the raw codec
        and type(value["mimeType"]) is str
        and "/" in value["mimeType"]
        and type(value["size"]) is int
        and value["size"] >= 0
    )


def _holds(thing: str) -> Invalid:
    return Invalid(Fault.BAD_RECORD, f"The record holds {thing}.")
