"""CIDs, TIDs, timestamps and made-up names."""

import re
from base64 import b32decode, b32encode
from datetime import UTC, datetime
from hashlib import sha256
from random import Random

DID = re.compile(r"did:[a-z]+:[A-Za-z0-9._:%-]*[A-Za-z0-9._-]")

_CID_PREFIX = b"\x01\x71\x12\x20"  # version 1, DAG-CBOR, SHA-256, 32 bytes
_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"
_TID_PAIRS = [high + low for high in _TID_DIGITS for low in _TID_DIGITS]
_BYTE_TO_BASE32 = _TID_DIGITS.encode() * 8


def cid_of(block: bytes) -> bytes:
    return _CID_PREFIX + sha256(block).digest()


def cid_text(cid: bytes) -> str:
    return "b" + b32encode(cid).decode().rstrip("=").lower()


def cid_bytes(text: str) -> bytes:
    digits = text[1:].upper()
    return b32decode(digits + "=" * (-len(digits) % 8))


def tid(microseconds: int) -> str:
    """The TID of a moment, with clock id 0."""
    pairs = [_TID_PAIRS[microseconds >> shift & 1023] for shift in (40, 30, 20, 10, 0)]
    return _TID_DIGITS[microseconds >> 50] + "".join(pairs) + "22"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def random_did(random: Random) -> str:
    return "did:plc:" + _random_base32(random, 24)


def random_cid(random: Random) -> str:
    """The text of a well-formed CID that names nothing."""
    return f"bafyreia{_random_base32(random, 50)}a"


def _random_base32(random: Random, length: int) -> str:
    return random.randbytes(length).translate(_BYTE_TO_BASE32).decode()
