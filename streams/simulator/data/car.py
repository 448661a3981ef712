"""CAR version 1 files."""

from collections.abc import Iterable

from streams.simulator.data.cbor import Link, encode

Block = tuple[bytes, bytes]
"""A binary CID and the bytes that it names."""


def write_car(root: bytes, blocks: Iterable[Block]) -> bytes:
    header = encode({"version": 1, "roots": [Link(root)]})
    return b"".join([_varint(len(header)), header, *(section(*block) for block in blocks)])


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
