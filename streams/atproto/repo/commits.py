"""Signed commits, and the proof that a frame's operations are what its commit changed.

A `#commit` is verified once `open_commit`, `SignedCommit.signed_by` and `prove` have all passed.
Whether it follows the stored rev and root, or lies in the future, is for the caller to check.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from streams.atproto.data.car import Blocks, HashedBlocks, open_car, read_car
from streams.atproto.data.cbor import head
from streams.atproto.data.cid import CBOR_PREFIX, CID_BYTES, LINK_PATTERN, cid_text
from streams.atproto.errors import Fault, Invalid, quoted
from streams.atproto.frames import CommitFrame, Op, SyncFrame
from streams.atproto.limits import (
    MAX_COMMIT_BLOCKS_BYTES,
    MAX_COMMIT_RECORDS_BYTES,
    MAX_KEY_BYTES,
    MAX_OPS,
    MAX_SYNC_BLOCKS_BYTES,
)
from streams.atproto.repo.mst import PartialTree
from streams.atproto.signatures import PublicKey
from streams.atproto.syntax import is_path

__all__ = [
    "Blocks",
    "Change",
    "HashedBlocks",
    "Proof",
    "SignedCommit",
    "missing_record",
    "open_commit",
    "open_sync",
    "prove",
    "read_commit",
]

# A commit has one canonical encoding, so what was signed is the block with `sig` cut out.
_commit = re.compile(
    rb"\xa6\x63did(?P<did>.{1,2051}?)\x63rev\x6d(?P<rev>[2-7a-j][2-7a-z]{12})"
    rb"(?P<sig>\x63sig\x58\x40.{64})\x64data(?P<data>%b)\x64prev(?:\xf6|%b)\x67version\x03"
    % (LINK_PATTERN, LINK_PATTERN),
    re.DOTALL,
).fullmatch


@dataclass(slots=True)
class SignedCommit:
    """A well-formed commit. It vouches for nothing until `signed_by` is true."""

    did: str
    rev: str
    root: bytes  # of the tree: the commit's `data`
    cid: bytes
    unsigned: bytes
    signature: bytes

    def signed_by(self, key: PublicKey) -> bool:
        return key.verifies(self.unsigned, self.signature)


class Change(NamedTuple):
    action: str  # "create", "update" or "delete"
    path: str
    cid: bytes | None  # None for a delete, as is `block`
    block: bytes | None


@dataclass(slots=True)
class Proof:
    """What a commit did: one change for each path whose value differs, in the frame's order."""

    changes: list[Change]
    bad_paths: list[str]  # changed keys that are not record paths; they are not in `changes`
    _has_prefix: Callable[[bytes], bool | None]
    inverted: bool  # so the old values are proven too, and that no change was left out

    def holds(self, collection: str) -> bool | None:
        """Whether the new tree has a key in `collection`; None if the nodes at hand cannot tell."""
        return self._has_prefix(collection.encode() + b"/")


def read_commit(cid: bytes, block: bytes | None, did: str) -> SignedCommit:
    """Read the commit that a CAR's root names, which must be version 3 and belong to `did`."""
    if block is None:
        raise Invalid(Fault.INCOMPLETE, "The CAR lacks its commit.")
    match = _commit(block)
    if match is None or not cid.startswith(CBOR_PREFIX):
        raise Invalid(Fault.BAD_COMMIT, "The commit is not a well-formed version 3 commit.")
    if match["did"] != head(3, len(did)) + did.encode():
        raise Invalid(Fault.BAD_COMMIT, f"The commit belongs to another repo than {did}.")
    start, end = match.span("sig")
    unsigned = b"\xa5" + block[1:start] + block[end:]
    rev, root = match["rev"].decode(), match["data"][-CID_BYTES:]
    return SignedCommit(did, rev, root, cid, unsigned, block[end - 64 : end])


def open_commit(frame: CommitFrame) -> tuple[SignedCommit, HashedBlocks]:
    """Hash every block, and return the commit if it is the one that the frame describes."""
    root, blocks = open_car(frame.blocks)
    if root != frame.commit:
        raise Invalid(Fault.BAD_COMMIT, "The root of the CAR is not the frame's commit.")
    commit = read_commit(root, blocks.get(root), frame.did)
    if commit.rev != frame.rev:
        raise Invalid(
            Fault.BAD_COMMIT, f"The frame says rev {frame.rev}, but its commit says {commit.rev}."
        )
    return commit, blocks


def open_sync(frame: SyncFrame) -> SignedCommit:
    """Return the frame's commit. Its rev can differ from the frame's, as after a restore."""
    if len(frame.blocks) > MAX_SYNC_BLOCKS_BYTES:
        raise _too_large(f"{MAX_SYNC_BLOCKS_BYTES:,} bytes of blocks")
    root, blocks = read_car(frame.blocks)
    return read_commit(root, blocks.get(root), frame.did)


def prove(frame: CommitFrame, commit: SignedCommit, blocks: HashedBlocks) -> Proof:
    """Check the frame's operations, which are unsigned, against the commit's tree.

    The tree must show each new value and each absence. With `prev_data`, undoing the changes
    must also give that root, which proves the old values and that no change was left out.
    Without it, or if an update lacks its old value, neither is proven, and "create" or "update"
    is only the frame's word.
    """
    _check_size(frame)
    if not isinstance(blocks, dict):
        if proven := blocks.prove(commit.root, frame.ops, frame.prev_data):
            changes, bad_paths = proven
            has_prefix, inverted = partial(blocks.has_prefix, commit.root), bool(frame.prev_data)
            return Proof([*map(Change._make, changes)], bad_paths, has_prefix, inverted)
        _, blocks = read_car(frame.blocks)
    tree = PartialTree(blocks, commit.root)
    try:
        return _prove(frame, tree, blocks, invert=frame.prev_data is not None)
    except Invalid:
        if not any(op.action == "update" and op.prev is None for op in frame.ops):
            raise
    return _prove(frame, tree, blocks, invert=False)


def _prove(frame: CommitFrame, tree: PartialTree, blocks: Blocks, *, invert: bool) -> Proof:
    changes, bad_paths = [], []
    undo: dict[bytes, bytes | None] = {}
    size = 0
    for path, (first, cid) in _net_effects(frame.ops).items():
        if not invert:
            existed = first.action != "create"
            unchanged = not existed and cid is None
        else:
            existed = first.prev is not None
            unchanged = first.prev == cid
        if unchanged:
            continue
        key = path.encode()
        if not 0 < len(key) <= MAX_KEY_BYTES or tree.get(key) != cid:
            raise Invalid(Fault.BAD_OPS, f"The tree contradicts the operation on {quoted(path)}.")
        undo[key] = first.prev
        if not is_path(path):
            bad_paths.append(path)
        elif cid is None:
            changes.append(Change("delete", path, None, None))
        elif (block := blocks.get(cid)) is None:
            raise missing_record(path, cid)
        else:
            changes.append(Change("update" if existed else "create", path, cid, block))
            size += len(block)
    if size > MAX_COMMIT_RECORDS_BYTES:  # many paths can share one block
        raise _too_large(f"{MAX_COMMIT_RECORDS_BYTES:,} bytes of records")
    if invert and tree.root_with(undo) != frame.prev_data:
        raise Invalid(
            Fault.BAD_INVERSION, "Undoing the operations does not give the previous root."
        )
    return Proof(changes, bad_paths, tree.has_prefix, invert)


def missing_record(path: str, cid: bytes) -> Invalid:
    return Invalid(Fault.INCOMPLETE, f"Record {cid_text(cid)} at {path} is missing.")


def _check_size(frame: CommitFrame) -> None:
    if len(frame.ops) > MAX_OPS:
        raise _too_large(f"{MAX_OPS} operations")
    if len(frame.blocks) > MAX_COMMIT_BLOCKS_BYTES:
        raise _too_large(f"{MAX_COMMIT_BLOCKS_BYTES:,} bytes of blocks")
    if frame.too_big and frame.prev_data is None:
        raise Invalid(Fault.INCOMPLETE, "The frame is marked tooBig, so it lacks operations.")


def _net_effects(ops: list[Op]) -> dict[str, tuple[Op, bytes | None]]:
    """For each path, its first operation and its last value: a path can occur several times."""
    effects: dict[str, tuple[Op, bytes | None]] = {}
    for op in ops:
        if op.action not in (("delete",) if op.cid is None else ("create", "update")):
            raise Invalid(Fault.BAD_OPS, f"The operation on {quoted(op.path)} is malformed.")
        effects[op.path] = (effects[op.path][0] if op.path in effects else op, op.cid)
    return effects


def _too_large(limit: str) -> Invalid:
    return Invalid(Fault.TOO_LARGE, f"The frame has more than {limit}.")
