"""One node of a Merkle search tree (MST): its encoding, and the rules it must keep by itself."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from typing import Final

import libipld

from streams.atproto.data.cbor import head
from streams.atproto.data.cid import LINK_HEAD, LINK_PATTERN, cid_of, cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_KEY_BYTES, MAX_NODE_ENTRIES

EMPTY_NODE: Final = b"\xa2\x61e\x80\x61l\xf6"
EMPTY_ROOT: Final = cid_of(EMPTY_NODE)

# A key has height h if _FLOORS[h + 1] <= its digest < _FLOORS[h].
_FLOORS: Final = [b"\xff" * 33, *((1 << 254 - 2 * h).to_bytes(32) for h in range(128)), b""]
_NUMBERS: Final = [head(0, number) for number in range(MAX_KEY_BYTES + 1)]
_BYTES_HEADS: Final = [head(2, length) for length in range(MAX_KEY_BYTES + 1)]
_USUAL_SUFFIX_BYTES: Final = 80


def key_height(key: bytes) -> int:
    """The level of the tree at which `key` belongs; leaves are at 0."""
    return (256 - int.from_bytes(sha256(key).digest()).bit_length()) // 2


def shared_prefix(left: bytes, right: bytes) -> int:
    """How many leading bytes two keys have in common."""
    length = min(len(left), len(right))
    difference = int.from_bytes(left[:length]) ^ int.from_bytes(right[:length])
    return length - (difference.bit_length() + 7) // 8


def read_node(
    cid: bytes, block: bytes, height: int | None
) -> tuple[int, list[bytes], list[bytes], list[bytes | None]]:
    """Return a node's height, keys, values and children (one more than keys).

    `height` is where its parent puts it, or None for a root, which must not be `EMPTY_NODE`.
    """
    if not (_shape(_USUAL_SUFFIX_BYTES)(block) or _shape(MAX_KEY_BYTES)(block)):
        raise _malformed(cid)
    try:
        node = libipld.decode_dag_cbor(block)
    except ValueError:  # it holds more or fewer entries than it declares
        raise _malformed(cid) from None
    entries = node["e"]
    if height is None:
        if not entries:
            raise broken_node(cid, "is a root without entries")
        height = key_height(entries[0]["k"])
    ceiling, floor = _FLOORS[height], _FLOORS[height + 1]
    keys, values, children = [], [], [node["l"]]
    key = b""
    for entry in entries:
        shared, suffix = entry["p"], entry["k"]
        # Rising at the first byte of the suffix shows both the order and the longest prefix.
        if shared != len(key) and (shared > len(key) or suffix[0] <= key[shared]):
            raise broken_node(cid, "has keys out of order or wrongly abbreviated")
        key = key[:shared] + suffix
        if not floor <= sha256(key).digest() < ceiling or len(key) > MAX_KEY_BYTES:
            raise broken_node(cid, "has a key that is too long or belongs at another height")
        keys.append(key)
        values.append(entry["v"])
        children.append(entry["t"])
    if not height and any(children):
        raise broken_node(cid, "is at the lowest level but has children")
    if not keys and children[0] is None:
        raise broken_node(cid, "is empty")
    return height, keys, values, children


def encode_node(keys: list[bytes], values: list[bytes], children: list[bytes | None]) -> bytes:
    # By hand, as libipld would write a key that happens to look like a CID as a link.
    parts = [b"\xa2\x61e", head(4, len(keys))]
    previous = b""
    for index, key in enumerate(keys):
        shared = shared_prefix(previous, key) if index else 0
        child = children[index + 1]
        parts += (
            b"\xa4\x61k",
            _BYTES_HEADS[len(key) - shared],
            key[shared:],
            b"\x61p",
            _NUMBERS[shared],
            b"\x61t\xf6\x61v" if child is None else b"\x61t%b%b\x61v" % (LINK_HEAD, child),
            LINK_HEAD,
            values[index],
        )
        previous = key
    parts.append(b"\x61l\xf6" if children[0] is None else b"\x61l" + LINK_HEAD + children[0])
    return b"".join(parts)


def relink(block: bytes, old: Sequence[bytes | None], new: Sequence[bytes | None]) -> bytes | None:
    """A node's block with other children, or None if it must be encoded afresh."""
    for before, after in zip(old, new, strict=True):
        if before != after:
            # A key or a value may hold the same bytes as a link.
            if before is None or after is None or block.find(before) != block.rfind(before):
                return None
            block = block.replace(before, after)
    return block


def broken_node(cid: bytes, defect: str) -> Invalid:
    return Invalid(Fault.BAD_TREE, f"Tree node {cid_text(cid)} {defect}.")


def _malformed(cid: bytes) -> Invalid:
    return broken_node(cid, f"is malformed, or has more than {MAX_NODE_ENTRIES} entries")


@cache
def _shape(longest_suffix: int) -> Callable[[bytes], re.Match[bytes] | None]:
    """A test for exactly the canonical encoding of a node, but for the count of its entries.

    It checks every field's type in one call, and it keeps from libipld the input that libipld
    is unsafe on. Each length of suffix is an alternative, so the pattern for rare, long ones is
    slow to compile and is made only when needed.
    """
    suffix = b"|".join(
        re.escape(_BYTES_HEADS[length]) + b".{%d}" % length
        for length in range(1, longest_suffix + 1)
    )
    count = rb"(?:[\x80-\x97]|\x98[\x18-\xff]|\x99[\x01-\xff].)"
    number = rb"(?:[\x00-\x17]|\x18[\x18-\xff]|\x19[\x01-\xff].)"
    child = rb"(?:\xf6|%b)" % LINK_PATTERN
    value = rb"\xd8\x2a\x58\x25\x00\x01[\x71\x55]\x12\x20.{32}"
    entry = rb"\xa4\x61k(?:%b)\x61p%b\x61t%b\x61v%b" % (suffix, number, child, value)
    node = rb"\xa2\x61e%b(?:%b){0,%d}\x61l%b" % (count, entry, MAX_NODE_ENTRIES, child)
    return re.compile(node, re.DOTALL).fullmatch
