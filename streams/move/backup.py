"""A deployment in one file.

    "standpipe backup 1\\n", the manifest, batches of records, an empty block

Each block is its length and a CRC-32 of all blocks so far, both four bytes and big-endian, then
MessagePack in a Zstandard frame. A batch is a topic's name and its records, each a list of the
partition, offset, timestamp, key, value and headers.
"""

import os
import struct
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import cramjam
from msgspec import DecodeError, msgpack
from msgspec.structs import astuple

from streams import locks
from streams.move.errors import MoveFailed, MoveRefused
from streams.move.image import DeploymentManifest, Report
from streams.runtime.kafka.reader import Record

FORMAT = 1
_MAGIC = b"standpipe backup "
_HEADER = struct.Struct(">II")
_MAX_BLOCK = 256 << 20

_Fields = tuple[int, int, int, bytes | None, bytes | None, list[tuple[str, Any]]]
_decode_batch = msgpack.Decoder(tuple[str, list[_Fields]]).decode


class BackupReader:
    """The whole file is checked before anything is taken from it."""

    def __init__(self, path: Path, report: Report) -> None:
        self._path = path
        for _ in self._blocks(report):
            pass
        with self._decoding():
            first = _unpacked(next(self._blocks(), b""))
            self.manifest = DeploymentManifest.model_validate(msgpack.decode(first))

    async def batches(self) -> AsyncIterator[tuple[str, list[Record]]]:
        blocks = self._blocks()
        next(blocks)
        for block in blocks:
            with self._decoding():
                topic, records = _decode_batch(_unpacked(block))
            yield topic, [Record(*fields) for fields in records]

    def _blocks(self, report: Report = lambda *_: None) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                self._check_format(file.readline(len(_MAGIC) + 10))
                total, checksum = os.fstat(file.fileno()).st_size, 0
                while True:
                    at = file.tell()
                    length, expected = _HEADER.unpack(self._take(file, _HEADER.size))
                    block = self._take(file, length) if length <= _MAX_BLOCK else b"\0"
                    if (checksum := zlib.crc32(block, checksum)) != expected:
                        raise self._unfit(f"is damaged in the block at byte {at:,}")
                    report("Checking the backup", file.tell(), total)
                    if not block:
                        break
                    yield block
                if file.read(1):
                    raise self._unfit(f"is damaged: it goes on past its end, at byte {at:,}")
        except OSError as error:
            raise MoveRefused(f"Cannot read the backup {self._path}: {error.strerror}.") from None

    def _check_format(self, line: bytes) -> None:
        version = line.removeprefix(_MAGIC).strip()
        if not (line.startswith(_MAGIC) and version.isdigit()):
            raise MoveRefused(
                f"{self._path} is not a backup: give a file that `standpipe move --to-backup` made."
            )
        if int(version) != FORMAT:
            raise MoveRefused(
                f"The backup {self._path} has format {int(version)}, and this release reads format "
                f"{FORMAT}: restore it with the release that made it."
            )

    def _take(self, file: BinaryIO, count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise self._unfit(f"is cut short after {file.tell():,} bytes")
        return data

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (cramjam.DecompressionError, DecodeError, ValueError) as error:
            raise self._unfit("has a block that this release cannot read") from error

    def _unfit(self, what: str) -> MoveRefused:
        return MoveRefused(f"The backup {self._path} {what}: use another copy of it.")


def _unpacked(block: bytes) -> bytes:
    return bytes(cramjam.zstd.decompress(block))


class BackupWriter:
    """Writes to `draft`, which gets the backup's name only when it is whole, synced and checked."""

    def __init__(self, path: Path, draft: Path, file: BinaryIO, report: Report) -> None:
        self._path, self._draft, self._file = path, draft, file
        self._report = report
        self._checksum = 0

    def begin(self, manifest: DeploymentManifest) -> None:
        self._file.write(b"%b%d\n" % (_MAGIC, FORMAT))
        self._put(manifest.model_dump())

    async def write(self, topic: str, records: list[Record]) -> None:
        self._put((topic, [*map(astuple, records)]))

    async def finish(self) -> None:
        with _writing(self._path):
            self._file.write(_HEADER.pack(0, self._checksum))
            self._file.flush()
            os.fsync(self._file.fileno())
            BackupReader(self._draft, self._report)
            _refuse_existing(self._path)
            self._draft.replace(self._path)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _put(self, content: object) -> None:
        block = bytes(cramjam.zstd.compress(msgpack.encode(content), level=1))
        self._checksum = zlib.crc32(block, self._checksum)
        with _writing(self._path):
            self._file.write(_HEADER.pack(len(block), self._checksum) + block)


@contextmanager
def new_backup(path: Path, report: Report) -> Iterator[BackupWriter]:
    """Whatever is not finished on leaving is removed. A killed move's draft is written over."""
    _refuse_existing(path)
    draft = path.with_name(path.name + ".unfinished")
    try:
        lock = locks.lock(draft)
    except BlockingIOError:
        raise MoveRefused(f"Another move is writing {path}: give another --to-backup.") from None
    except OSError as error:
        raise MoveRefused(f"Cannot write the backup {path}: {error.strerror}.") from None
    with lock:
        try:
            with _writing(path):
                draft.chmod(0o600)
                file = draft.open("wb")
            try:
                yield BackupWriter(path, draft, file, report)
            finally:
                with suppress(OSError):  # a finished one has been synced
                    file.close()
        finally:
            draft.unlink(missing_ok=True)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise MoveRefused(f"{path} exists, and is never written over: give another --to-backup.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MoveFailed(f"Cannot write the backup {path}: {error.strerror}.") from None
