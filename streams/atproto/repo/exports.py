"""A whole repo, as `getRepo` serves it, or some ranges of one."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Final

from streams.atproto.compiled import CompiledCar, CompiledWalk
from streams.atproto.data.car import BlockIndex, Buffer, open_car, read_header
from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import (
    EXPORT_EXPANSION_ALLOWANCE_BYTES,
    MAX_COLLECTIONS,
    MAX_EXPORT_EXPANSION,
)
from streams.atproto.repo.commits import SignedCommit, missing_record, read_commit
from streams.atproto.repo.mst import Lookup, Run, walk
from streams.atproto.repo.ranges import KeyRanges, Leaf, Subtree, walk_ranges
from streams.atproto.signatures import PublicKey
from streams.atproto.syntax import RECORD_KEY_PATTERN, is_path

IN_MEMORY_BYTES: Final = 64 * 2**20  # up to here a dict of the blocks is worth its memory
BAD_PATHS_LISTED: Final = 100
RUN_BYTES: Final = 128 * 2**10

_record_key = re.compile(RECORD_KEY_PATTERN).fullmatch


@dataclass(slots=True)
class RecordRun:
    """Neighbouring records of one collection."""

    collection: str
    paths: list[str] = field(default_factory=list)
    cids: list[bytes] = field(default_factory=list)
    records: list[bytes | None] = field(default_factory=list)  # as `record_json` gives them
    faults: list[tuple[str, Invalid]] = field(default_factory=list)  # why a path has None
    size: int = 0  # bytes of paths and JSON

    def add(self, path: str, cid: bytes, block: bytes) -> None:
        try:
            record = record_json(block)
            self.size += len(path) + len(record)
        except Invalid as error:
            record = None
            self.size += len(path)
            self.faults.append((path, error))
        self.paths.append(path)
        self.cids.append(cid)
        self.records.append(record)


class Export:
    """An export whose blocks and signature are verified, and whose tree `records` verifies."""

    def __init__(self, commit: SignedCommit, lookup: Lookup, size: int) -> None:
        self.commit = commit
        self.bad_paths: list[str] = []  # the first few keys that `records` skipped
        self.bad_path_count = 0
        self.holes: list[Subtree] = []  # only ranges have these two
        self.lost_records = 0
        self._lookup = lookup
        self._size = size

    def records(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Yield each record's path, CID and block, in the order of the paths.

        A defect or a missing block raises `Invalid` when the walk reaches it, so trust nothing
        before the end. A key that is not a record path is skipped, and noted in `bad_paths`.
        """
        self.bad_paths, self.bad_path_count = [], 0
        lookup = self._lookup
        allowance = self._allowance()
        prefix, collections = "", 0
        for keys, cids in self._runs():
            for index, key in enumerate(keys):
                path = key.decode("latin-1")
                if not (prefix and path.startswith(prefix) and _record_key(path, len(prefix))):
                    if not is_path(path):
                        self._skip(path)
                        continue
                    prefix, collections = path[: path.index("/") + 1], collections + 1
                    if collections > MAX_COLLECTIONS:
                        raise Invalid(
                            Fault.TOO_LARGE, f"The repo has over {MAX_COLLECTIONS:,} collections."
                        )
                cid = cids[index]
                block = lookup(cid)
                if block is None:
                    block = self._lose(path, cid)
                allowance -= len(block)
                if allowance < 0:
                    raise Invalid(Fault.TOO_LARGE, "The repo repeats large records too often.")
                yield path, cid, block

    def json_runs(self, wants: Callable[[str], bool]) -> Iterator[RecordRun]:
        """`records` of a whole export as JSON, in runs that end on reaching `RUN_BYTES`.

        A collection that is not wanted is verified all the same, and gives one empty run.
        """
        run, prefix, wanted = None, " ", False
        for path, cid, block in self.records():
            if not path.startswith(prefix):
                if run:
                    yield run
                run = RecordRun(path[: path.index("/")])
                prefix, wanted = run.collection + "/", wants(run.collection)
            if not (wanted and run):
                continue
            if run.size >= RUN_BYTES:
                yield run
                run = RecordRun(run.collection)
            run.add(path, cid, block)
        if run:
            yield run

    def within(self, ranges: KeyRanges, *, damaged: bool) -> "Export":
        """The part of it in `ranges`. Only with `damaged` may blocks be missing from that."""
        return _Ranges(self.commit, self._lookup, self._size, ranges, damaged)

    def _allowance(self) -> int:
        """Paths can share a block, so a small export could otherwise stand for terabytes."""
        return EXPORT_EXPANSION_ALLOWANCE_BYTES + MAX_EXPORT_EXPANSION * self._size

    def _runs(self) -> Iterator[Run]:
        return walk(self._lookup, self.commit.root)

    def _lose(self, path: str, cid: bytes) -> bytes:
        raise missing_record(path, cid)

    def _skip(self, path: str) -> None:
        self.bad_path_count += 1
        if len(self.bad_paths) < BAD_PATHS_LISTED:
            self.bad_paths.append(path)


class _CompiledExport(Export):
    def __init__(self, commit: SignedCommit, car: CompiledCar, size: int) -> None:
        super().__init__(commit, car.get, size)
        self._car = car

    def json_runs(self, wants: Callable[[str], bool]) -> Iterator[RecordRun]:
        records = self._car.walk(self.commit.root, MAX_COLLECTIONS, self._allowance())
        given = 0
        while collection := records.collection:
            run = RecordRun(collection)
            if wants(collection):
                self._fill(run, records)
            else:
                records.skip()
            if not records.declined:
                yield run
                given += 1
        if records.declined:  # both cut the same runs, so the Python can take over anywhere
            yield from islice(super().json_runs(wants), given, None)

    def _fill(self, run: RecordRun, records: CompiledWalk) -> None:
        while run.size < RUN_BYTES and records.collection == run.collection:
            paths, cids, texts, size, declined = records.take(RUN_BYTES - run.size)
            run.paths += paths
            run.cids += cids
            run.records += texts
            run.size += size
            if declined:
                path, cid = declined
                block = self._lookup(cid)
                assert block is not None  # or the walk would not have got here
                run.add(path, cid, block)


class _Ranges(Export):
    """A lost record has an empty block. A lost node joins `holes` as the walk passes it."""

    def __init__(
        self, commit: SignedCommit, lookup: Lookup, size: int, ranges: KeyRanges, damaged: bool
    ) -> None:
        super().__init__(commit, lookup, size)
        self._ranges = ranges
        self._damaged = damaged

    def _runs(self) -> Iterator[Run]:
        for item in walk_ranges(self._lookup, self.commit.root, self._ranges):
            if isinstance(item, Leaf):
                yield [item.key], [item.cid]
            elif self._damaged and item.height is not None:
                self.holes.append(item)
            else:
                raise Invalid(Fault.INCOMPLETE, f"Tree node {cid_text(item.cid)} is missing.")

    def _lose(self, path: str, cid: bytes) -> bytes:
        self.lost_records += 1
        return b"" if self._damaged else super()._lose(path, cid)


def open_export(data: Buffer, did: str, key: PublicKey) -> Export:
    """Hash every block, and check that the commit is `did`'s and is signed by `key`.

    Map a large file with `ACCESS_READ`, so that its pages can be given back as the work goes
    on, and keep it open and unchanged until `records` is exhausted.
    """
    if len(data) > IN_MEMORY_BYTES:
        root, start = read_header(data)
        return open_commit_among(root, BlockIndex(data, start).get, len(data), did, key)
    root, blocks = open_car(data)
    export = open_commit_among(root, blocks.get, len(data), did, key)
    return export if isinstance(blocks, dict) else _CompiledExport(export.commit, blocks, len(data))


def open_commit_among(root: bytes, lookup: Lookup, size: int, did: str, key: PublicKey) -> Export:
    """The same for the commit `root`, among `size` bytes of blocks that have been hashed."""
    commit = read_commit(root, lookup(root), did)
    if not commit.signed_by(key):
        raise Invalid(Fault.BAD_SIGNATURE, f"The export is not signed by the key of {did}.")
    return Export(commit, lookup, size)
