"""Decoding of untrusted CBOR, within the limits on nesting and on the number of values.

This is cbor2's job and not libipld's, which cannot tell a link from bytes and reserves memory
for every length that nested arrays declare: a megabyte of input can claim gigabytes.
"""

from collections.abc import Callable
from io import BytesIO
from operator import is_
from typing import Any, NoReturn

from cbor2 import CBORDecodeError, CBORDecoder, loads

from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_ITEMS, MAX_NESTING


class Link:
    """A decoded tag 42. Whoever uses `cid` checks its form."""

    __slots__ = ("cid",)

    def __init__(self, content: object, _immutable: bool = False) -> None:
        if type(content) is not bytes or content[:1] != b"\x00":
            raise ValueError("a link is malformed")
        self.cid: bytes = content[1:]


class _Tags(dict[int, Callable[[Any, bool], Any]]):
    """Refuses the tags it does not list, which cbor2 would turn into dates, sets or cycles."""

    def __missing__(self, tag: int) -> NoReturn:
        raise ValueError(f"tag {tag} is not allowed")


_LINKS = _Tags({42: Link})
_NO_LINKS = _Tags({42: is_})  # any built-in of two arguments: it spares a Python call for each


def decode_first(data: bytes, what: str) -> tuple[Any, int]:
    """Return the first value in `data`, and where it ends. `what` names it in a refusal."""
    if len(data) > MAX_ITEMS:
        _count_items(data, what)
    stream = BytesIO(data)
    try:
        value = CBORDecoder(
            stream,
            semantic_decoders=_LINKS,
            max_depth=MAX_NESTING,
            allow_indefinite=False,
            allow_duplicate_keys=False,
            strict_hashable_types=True,
        ).decode()
    except CBORDecodeError as error:
        raise _refusal(error, what) from None
    return value, stream.tell()


def decode(data: bytes, what: str) -> Any:
    """Return the one value in `data`. Floats and byte-string keys are the caller's to refuse."""
    value, end = decode_first(data, what)
    if end != len(data):
        raise Invalid(Fault.BAD_CBOR, f"The {what} is followed by stray bytes.")
    return value


def skim(data: bytes, what: str) -> Any:
    """A cheaper `decode`, which reads each link as a boolean and overlooks stray bytes."""
    if len(data) > MAX_ITEMS:
        _count_items(data, what)
    try:
        return loads(
            data,
            semantic_decoders=_NO_LINKS,
            max_depth=MAX_NESTING,
            allow_indefinite=False,
            allow_duplicate_keys=False,
            strict_hashable_types=True,
        )
    except CBORDecodeError as error:
        raise _refusal(error, what) from None


def head(major: int, number: int) -> bytes:
    """The shortest encoding of an integer or a length below 65,536."""
    if number < 24:
        return bytes((major << 5 | number,))
    if number < 256:
        return bytes((major << 5 | 24, number))
    return bytes((major << 5 | 25, number >> 8, number & 255))


def _count_items(data: bytes, what: str) -> None:
    """Refuse a flood of tiny values before each has become an object of 60 bytes or more."""
    position = 0
    for _ in range(MAX_ITEMS):
        major, number = divmod(data[position], 32)
        position += 1
        if 24 <= number < 28:
            start, position = position, position + (1 << number - 24)
            number = int.from_bytes(data[start:position])
        if major in (2, 3):
            position += number
        if position >= len(data):
            return
    raise Invalid(Fault.TOO_LARGE, f"The {what} holds more than {MAX_ITEMS:,} values.")


def _refusal(error: CBORDecodeError, what: str) -> Invalid:
    if str(error).startswith("maximum container nesting"):
        return Invalid(Fault.TOO_DEEP, f"The {what} is nested more than {MAX_NESTING} deep.")
    cause = ascii(str(error.__cause__ or error)[:120])[1:-1]
    return Invalid(Fault.BAD_CBOR, f"The {what} is not valid DAG-CBOR: {cause}.")
