"""Content identifiers. A CID is its raw bytes everywhere but in JSON and in sentences."""

import re
from hashlib import sha256
from typing import Final

import libipld

from streams.atproto.errors import Fault, Invalid, quoted

CID_BYTES: Final = 36
CBOR_PREFIX: Final = b"\x01\x71\x12\x20"  # version 1, DAG-CBOR, SHA-256, 32 bytes
RAW_PREFIX: Final = b"\x01\x55\x12\x20"
LINK_HEAD: Final = b"\xd8\x2a\x58\x25\x00"  # what precedes a CID of 36 bytes in CBOR
# A link to a commit or a tree node, as a regular expression for use with DOTALL.
LINK_PATTERN: Final = rb"\xd8\x2a\x58\x25\x00\x01\x71\x12\x20.{32}"

_VARINT = rb"(?:[\x00-\x7f]|[\x80-\xff]{1,3}[\x01-\x7f])"
_head = re.compile(rb"\x01" + _VARINT + _VARINT + rb"[\x00-\x40]").match


def cid_of(block: bytes) -> bytes:
    """The CID of a DAG-CBOR block."""
    return CBOR_PREFIX + sha256(block).digest()


def is_cid(raw: bytes) -> bool:
    """True for a whole version 1 CID, of any codec and any hash of at most 64 bytes."""
    head = _head(raw)
    return head is not None and len(raw) - head.end() == raw[head.end() - 1]


def cid_text(cid: bytes) -> str:
    """The base32 form of a CID that this package returned."""
    try:
        return libipld.encode_cid(cid)
    except ValueError:
        raise Invalid(Fault.BAD_CID, f"{quoted(cid.hex())} is not a CID.") from None


def cid_bytes(text: str) -> bytes:
    """The inverse of `cid_text`. Any other spelling is `Invalid`."""
    try:
        cid = libipld.decode_multibase(text)[1] if text[:1] == "b" and len(text) < 128 else b""
    except ValueError:
        cid = b""
    if not is_cid(cid) or cid_text(cid) != text:
        raise Invalid(Fault.BAD_CID, f"{quoted(text)} is not a CID.")
    return cid
