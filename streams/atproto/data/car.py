"""CAR version 1: a root and blocks, each of which is hashed before anything reads it."""

import mmap
import re
from array import array
from collections.abc import Iterator
from hashlib import sha256
from typing import Final

from streams.atproto import compiled
from streams.atproto.compiled import CompiledCar
from streams.atproto.data.cbor import Link, decode
from streams.atproto.data.cid import CBOR_PREFIX, CID_BYTES, LINK_PATTERN, RAW_PREFIX, cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_BLOCK_BYTES, MAX_EXPORT_BLOCKS

Buffer = bytes | mmap.mmap
Blocks = dict[bytes, bytes]
HashedBlocks = Blocks | CompiledCar

_usual_header = re.compile(
    rb"\x3a\xa2\x65roots\x81(" + LINK_PATTERN + rb")\x67version\x01", re.DOTALL
).match

# Mapped pages are given back to the system once about this many bytes of them were touched.
_RESIDENT_BYTES: Final = 64 * 2**20
_BYTES_PER_LOOKUP: Final = 2**20  # a page fault can map up to 2 MiB around what was read


def open_car(data: Buffer) -> tuple[bytes, HashedBlocks]:
    """`read_car` for a caller that only looks blocks up, so the compiled core can keep them."""
    if compiled.core:
        root, start = read_header(data)
        if car := compiled.core.open_car(data[:], start):  # only a mapping is copied
            return root, car
    return read_car(data)


def read_car(data: Buffer) -> tuple[bytes, Blocks]:
    """Return the first root and all blocks by CID."""
    root, position = read_header(data)
    blocks, size = {}, len(data)
    # This is `_sections` for the usual block, whose length takes two bytes, without its calls.
    while position < size:
        if position + 2 < size and (low := data[position]) > 127 > (high := data[position + 1]):
            start = position + 2
            end = start + (low & 127 | high << 7)
        else:
            start, end = _extent(data, position)
        block = data[start + CID_BYTES : end]
        cid = CBOR_PREFIX + sha256(block).digest()
        if cid != data[start : start + CID_BYTES] or not start + CID_BYTES <= end <= size:
            _, cid, block = next(_sections(data, position))  # a raw block, or a refusal
        blocks[cid] = block
        position = end
    return root, blocks


def read_blocks(data: Buffer) -> Blocks:
    """Return all blocks by CID, of a CAR that may have no root, as from `getBlocks`."""
    start, end = _extent(data, 0)
    match decode(data[start:end], "header"):
        case {"version": 1}:
            return {cid: block for _, cid, block in _sections(data, end)}
    raise Invalid(Fault.BAD_CAR, "The data does not begin with a version 1 CAR header.")


def read_header(data: Buffer) -> tuple[bytes, int]:
    """Return the first root, and where the blocks begin."""
    if usual := _usual_header(data[:59]):
        return usual[1][-CID_BYTES:], usual.end()
    start, end = _extent(data, 0)
    try:
        header = decode(data[start:end], "header")
    except Invalid:
        header = None
    match header:
        case {"version": 1, "roots": [Link(cid=root), *_]} if len(root) == CID_BYTES:
            return root, end
    raise Invalid(Fault.BAD_CAR, "The data does not begin with a version 1 CAR header and root.")


class BlockIndex:
    """The blocks of a large CAR, left where they are and found by an open-addressing table.

    It takes about 30 bytes a block where a dict takes 200 and more, and it keeps few pages of
    a read-only mapping resident. `data` must not change while the index is in use.
    """

    def __init__(self, data: Buffer, start: int) -> None:
        self._data = data
        self._touched = 0
        # Dropping the pages of a private, writable mapping would lose its contents.
        self._mapping = data if isinstance(data, mmap.mmap) and memoryview(data).readonly else None
        self._offsets = offsets = array("q", [0])  # block numbers start at 1: 0 is a free slot
        self._hashes = hashes = array("q", [0])
        for offset, cid, block in _sections(data, start):
            if len(offsets) > MAX_EXPORT_BLOCKS:
                raise Invalid(Fault.TOO_LARGE, f"The CAR has over {MAX_EXPORT_BLOCKS:,} blocks.")
            offsets.append(offset)
            hashes.append(hash(cid))  # salted per process, so collisions cannot be prepared
            self._touch(len(block) + CID_BYTES)
        self._mask = (1 << (2 * len(offsets)).bit_length()) - 1
        self._slots = array("I", [0]) * (self._mask + 1)
        self._fill_slots()

    def get(self, cid: bytes) -> bytes | None:
        wanted = hash(cid)
        slot = wanted & self._mask
        while number := self._slots[slot]:
            if self._hashes[number] == wanted:
                found, block = self._read(number)
                if found == cid:
                    return block
            slot = (slot + 1) & self._mask
        return None

    def _fill_slots(self) -> None:
        slots, hashes, mask = self._slots, self._hashes, self._mask
        for number in range(1, len(hashes)):
            hashed = hashes[number]
            slot = hashed & mask
            while other := slots[slot]:
                if hashes[other] == hashed and self._cid(other) == self._cid(number):
                    break  # a repeated block must not lengthen the run
                slot = (slot + 1) & mask
            slots[slot] = number

    def _cid(self, number: int) -> bytes:
        start, _ = _extent(self._data, self._offsets[number])
        self._touch(_BYTES_PER_LOOKUP)
        return self._data[start : start + CID_BYTES]

    def _read(self, number: int) -> tuple[bytes, bytes]:
        data = self._data
        start, end = _extent(data, self._offsets[number])
        self._touch(_BYTES_PER_LOOKUP + end - start)
        return data[start : start + CID_BYTES], data[start + CID_BYTES : end]

    def _touch(self, size: int) -> None:
        self._touched += size
        if self._touched > _RESIDENT_BYTES and self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._touched = 0


def _sections(data: Buffer, position: int) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the offset, CID and content of each block, having checked its hash."""
    size = len(data)
    while position < size:
        start, end = _extent(data, position)
        middle = start + CID_BYTES
        cid, block = data[start:middle], data[middle:end]
        digest = sha256(block).digest()
        if (cid != CBOR_PREFIX + digest and cid != RAW_PREFIX + digest) or middle > end:
            if middle > end or not cid.startswith((CBOR_PREFIX, RAW_PREFIX)):
                raise Invalid(Fault.BAD_CAR, f"The block at byte {position:,} has no SHA-256 CID.")
            raise Invalid(Fault.BAD_HASH, f"Block {cid_text(cid)} does not match its hash.")
        yield position, cid, block
        position = end


def _extent(data: Buffer, position: int) -> tuple[int, int]:
    """Read the length at `position`, and return the start and end of what it measures."""
    try:
        length = data[position]
        position += 1
        if length > 127:
            length &= 127
            for shift in (7, 14, 21, 28):
                byte = data[position]
                position += 1
                length |= (byte & 127) << shift
                if byte < 128:
                    break
            if byte > 127 or length > MAX_BLOCK_BYTES:
                raise Invalid(Fault.TOO_LARGE, f"A block is over {MAX_BLOCK_BYTES:,} bytes long.")
    except IndexError:
        raise _cut_short() from None
    if position + length > len(data):
        raise _cut_short()
    return position, position + length


def _cut_short() -> Invalid:
    return Invalid(Fault.INCOMPLETE, "The CAR is cut short.")
