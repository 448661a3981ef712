"""One signed repository: its head, its records, and every record it ever held."""

import gzip
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streams.simulator.data import mst
from streams.simulator.data.car import Block, write_car
from streams.simulator.data.cbor import Link, encode
from streams.simulator.data.identifiers import cid_of
from streams.simulator.data.keys import SigningKey


@dataclass(frozen=True, slots=True)
class SignedHead:
    """A signed commit. It holds its whole tree, so it is also a backup."""

    rev: str
    root: mst.Node
    cid: bytes
    block: bytes


def sign(did: str, rev: str, root: mst.Node, key: SigningKey) -> SignedHead:
    commit = {"did": did, "version": 3, "data": Link(root.cid), "rev": rev, "prev": None}
    block = encode({**commit, "sig": key.sign(encode(commit))})
    return SignedHead(rev, root, cid_of(block), block)


@dataclass(frozen=True, slots=True)
class Operation:
    path: str
    cid: bytes | None
    previous: bytes | None

    def fields(self, *, legacy: bool) -> dict[str, Any]:
        action = "delete" if not self.cid else "update" if self.previous else "create"
        fields = {"action": action, "path": self.path, "cid": self.cid and Link(self.cid)}
        if self.previous and not legacy:
            fields["prev"] = Link(self.previous)
        return fields


@dataclass(frozen=True, slots=True)
class Commit:
    """The step from one head to the next."""

    before: SignedHead | None
    head: SignedHead
    operations: list[Operation]
    new_nodes: list[mst.Node]
    records: dict[bytes, bytes]


class Repository:
    def __init__(self, did: str, key: SigningKey, rev: str, records: Mapping[str, bytes]) -> None:
        self.did = did
        self.key = key
        self.cids = {path: cid_of(block) for path, block in records.items()}
        self.blocks = dict(zip(self.cids.values(), records.values(), strict=True))
        """Every record block that the repo ever held."""
        root = mst.build((path.encode(), cid) for path, cid in self.cids.items())
        mst.seal(root)
        self._first_rev = rev
        self._written_at: dict[bytes, str] = {}  # by CID, for blocks that came after the first rev
        self._former: set[tuple[str, bytes]] = set()
        self.lost: frozenset[bytes] = frozenset()
        """The CIDs of the blocks that its host has lost."""
        self.ever_lost: frozenset[bytes] = frozenset()
        self._move_to(sign(did, rev, root, key))

    def _move_to(self, head: SignedHead) -> None:
        self.head = head
        self.stated_rev = head.rev
        """The rev that hosts report. After an import it is not the signed one."""
        self.before_import: SignedHead | None = None
        self._reachable: dict[bytes, bytes] | None = None
        self._exports: dict[bool, bytes] = {}
        self._collections: list[str] | None = None

    def propose(self, writes: Mapping[str, bytes | None], rev: str) -> Commit:
        """Sign a commit without applying it. A block of None deletes its path."""
        root, operations, records = self.head.root, [], {}
        for path, block in writes.items():
            cid = None
            if block is not None:
                cid = cid_of(block)
                records[cid] = block
                root = mst.put(root, path.encode(), cid)
            elif path in self.cids:
                root = mst.remove(root, path.encode())
            else:
                raise ValueError(f"{self.did} has no record {path} to delete")
            operations.append(Operation(path, cid, self.cids.get(path)))
        new_nodes = mst.seal(root)
        head = sign(self.did, rev, root, self.key)
        return Commit(self.head, head, operations, new_nodes, records)

    def commit(self, writes: Mapping[str, bytes | None], rev: str) -> Commit:
        commit = self.propose(writes, rev)
        for operation in commit.operations:
            if operation.previous:
                self._former.add((operation.path, operation.previous))
            if operation.cid:
                self.cids[operation.path] = operation.cid
            else:
                del self.cids[operation.path]
        self.blocks.update(commit.records)
        for cid in (*commit.records, *(node.cid for node in commit.new_nodes)):
            self._written_at[cid] = rev
        if self.lost:
            self.lost -= {*commit.records, *(node.cid for node in commit.new_nodes)}
        self._move_to(commit.head)
        return commit

    def restore(self, backup: SignedHead, stated_rev: str) -> None:
        """Go back to an earlier head, signed with today's key so that it can still be verified."""
        self._former.update(self.cids.items())
        self.cids = {key.decode(): cid for key, cid in mst.entries(backup.root)}
        before = self.before_import or self.head
        self._move_to(sign(self.did, backup.rev, backup.root, self.key))
        self.before_import, self.lost = before, frozenset()
        self.stated_rev = stated_rev

    def ever_held(self, path: str, cid: bytes) -> bool:
        return self.cids.get(path) == cid or (path, cid) in self._former

    @property
    def collections(self) -> list[str]:
        if self._collections is None:
            self._collections = sorted({path.partition("/")[0] for path in self.cids})
        return self._collections

    def reachable(self, head: SignedHead) -> dict[bytes, bytes]:
        """The nodes and records of a head, by CID. The present one's are kept until it moves."""
        if head is self.head and self._reachable:
            return self._reachable
        blocks = {node.cid: node.block for node in mst.nodes(head.root)}
        blocks.update((cid, self.blocks[cid]) for _, cid in mst.entries(head.root))
        if head is self.head:
            self._reachable = blocks
        return blocks

    def content(self, since: str = "") -> list[Block]:
        """Nodes and records written after `since`: newest first, like the reference PDS."""
        blocks = {node.cid: node.block for node in mst.nodes(self.head.root)}
        blocks.update((cid, self.blocks[cid]) for cid in self.cids.values())
        dated = [(self._written_at.get(cid, self._first_rev), cid) for cid in blocks]
        return [(cid, blocks[cid]) for rev, cid in sorted(dated, reverse=True) if rev > since]

    def export(self, *, gzipped: bool = False) -> bytes:
        """The whole repo as a CAR file, kept until the next commit."""
        if gzipped not in self._exports:
            self._exports[gzipped] = (
                compress(self.export()) if gzipped else with_commit(self.head, self.content())
            )
        return self._exports[gzipped]


def with_commit(head: SignedHead, blocks: Iterable[Block]) -> bytes:
    """A CAR file of a commit and other blocks."""
    return write_car(head.cid, [(head.cid, head.block), *blocks])


def compress(body: bytes) -> bytes:
    return gzip.compress(body, compresslevel=1, mtime=0)
