"""The syntax of identifiers. Each test takes any value, and is false for all but a valid string."""

import re
from typing import TypeGuard

from streams.atproto.limits import MAX_FUTURE_SECONDS

_LABEL_TAIL = r"[a-zA-Z0-9-]{0,62}+(?<!-)"
_LABEL = rf"[a-zA-Z0-9]{_LABEL_TAIL}"
_LETTER_LABEL = rf"[a-zA-Z]{_LABEL_TAIL}"
_NSID = rf"{_LETTER_LABEL}(?:\.{_LABEL})+\.[a-zA-Z][a-zA-Z0-9]{{0,62}}"
RECORD_KEY_PATTERN = r"(?!\.\.?\Z)[a-zA-Z0-9._:~-]{1,512}"

_did = re.compile(r"did:[a-z]+:[a-zA-Z0-9._:%-]++(?<![:%])").fullmatch
_handle = re.compile(rf"(?:{_LABEL}\.)+{_LETTER_LABEL}").fullmatch
_nsid = re.compile(_NSID).fullmatch
_tid = re.compile(r"[2-7a-j][2-7a-z]{12}").fullmatch
_record_key = re.compile(RECORD_KEY_PATTERN).fullmatch
_path = re.compile(rf"(?=[^/]{{0,317}}+/){_NSID}/{RECORD_KEY_PATTERN}").fullmatch

_TID_TO_BASE32 = bytes.maketrans(
    b"234567abcdefghijklmnopqrstuvwxyz", b"0123456789abcdefghijklmnopqrstuv"
)


def is_did(value: object) -> TypeGuard[str]:
    """True for a DID of any method, whether or not that method can be resolved."""
    return isinstance(value, str) and len(value) <= 2048 and _did(value) is not None


def is_handle(value: object) -> TypeGuard[str]:
    """True for a handle in either case, whatever its top-level domain."""
    return isinstance(value, str) and len(value) <= 253 and _handle(value) is not None


def is_nsid(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and len(value) <= 317 and _nsid(value) is not None


def is_tid(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _tid(value) is not None


def is_record_key(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _record_key(value) is not None


def is_path(value: object) -> TypeGuard[str]:
    """True for `<collection>/<record key>`."""
    return isinstance(value, str) and _path(value) is not None


def tid_seconds(rev: str) -> float:
    """The Unix time in `rev`, which must be a valid TID."""
    return (int(rev.encode().translate(_TID_TO_BASE32), 32) >> 10) / 1e6


def is_far_future(rev: str, now: float) -> bool:
    """True for a rev that no clock drift explains. Stored, it would block every honest commit."""
    return tid_seconds(rev) > now + MAX_FUTURE_SECONDS
