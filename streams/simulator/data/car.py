"""CAR version 1 files."""

from collections.abc import Iterable

from streams.simulator.data.cbor import Link, decode, encode

Block = tuple[bytes, bytes]
"""A binary CID and the bytes that it names."""

_CID_BYTES = 36


def write_car(root: bytes | None, blocks: Iterable[Block]) -> bytes:
    header = encode({"version": 1, "roots": [Link(root)] if root else []})
    return b"".join([_varint(len(header)), header, *(section(*block) for block in blocks)])


def read_car(data: bytes) -> tuple[bytes | None, list[Block]]:
    """The root and the blocks of a file that `write_car` made."""
    sections, at = [], 0
    while at < len(data):
        length = shift = 0
        while data[at] > 127:
            length, shift, at = length | (data[at] & 127) << shift, shift + 7, at + 1
        length |= data[at] << shift
        sections.append(data[at + 1 : at + 1 + length])
        at += 1 + length
    roots = decode(sections[0])[0]["roots"]
    blocks = [(each[:_CID_BYTES], each[_CID_BYTES:]) for each in sections[1:]]
    return (roots[0] if roots else None), blocks


def section(cid: bytes, data: bytes) -> bytes:
    """One block as it stands in the file."""
    return _varint(len(cid) + len(data)) + cid + data


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)
