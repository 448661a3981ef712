"""The messages of `subscribeRepos`, whole or damaged."""

from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal

from streams.simulator.data import mst
from streams.simulator.data.cbor import Link, encode, encode_around
from streams.simulator.data.identifiers import cid_of, tid, timestamp
from streams.simulator.data.keys import SigningKey
from streams.simulator.data.repository import Commit, Repository, SignedHead, sign, with_commit
from streams.simulator.model.profiles import PROFILES, Profile

Damage = Literal["garbled", "forged", "tampered-block", "tampered-ops", "future-rev"]

_TEN_YEARS = 10 * 365 * 86_400


@dataclass(frozen=True, slots=True)
class Frame:
    """An encoded message with a gap for `seq`, which each host numbers for itself."""

    before: bytes
    after: bytes | None  # None: `before` is sent as it is
    did: str = ""
    rev: str = ""
    flaw: Literal["damaged", "altered"] | None = None
    """For a Jetstream: it would not verify; or it is sound, and its events are to be falsified."""

    def numbered(self, seq: int) -> bytes:
        return self.before if self.after is None else self.before + encode(seq) + self.after


@dataclass(frozen=True, slots=True)
class FrameBody:
    kind: str
    repo: Repository
    fields: dict[str, Any]
    head: SignedHead | None = None
    blocks: dict[bytes, bytes] | None = None
    """What travels with the commit of `head`."""
    invented: bool = False


def identity(repo: Repository, handle: str | None) -> FrameBody:
    return FrameBody("#identity", repo, {"did": repo.did} | ({"handle": handle} if handle else {}))


def account(repo: Repository, status: str) -> FrameBody:
    return FrameBody("#account", repo, {"did": repo.did} | status_fields(status))


def status_fields(status: str) -> dict[str, Any]:
    return {"active": True} if status == "active" else {"active": False, "status": status}


def sync(repo: Repository) -> FrameBody:
    return FrameBody("#sync", repo, {"did": repo.did, "rev": repo.stated_rev}, repo.head)


def commit(
    repo: Repository, step: Commit, *, legacy: bool, profile: Profile = PROFILES["default"]
) -> FrameBody:
    """A `#commit`. Before sync 1.1 it had only the new nodes, and nothing to invert it with."""
    nodes = list(step.new_nodes)
    fields: dict[str, Any] = {
        "repo": repo.did,
        "rev": step.head.rev,
        "since": step.before.rev if step.before and not profile.sequence_revs else None,
        "ops": [operation.fields(legacy=legacy) for operation in step.operations],
        "blobs": [],
        "rebase": False,
        "tooBig": False,
    }
    if not profile.updates_have_prev:
        for operation_fields in fields["ops"]:
            if operation_fields["action"] == "update":
                operation_fields.pop("prev", None)
    if legacy:
        fields["prev"] = None
    elif step.before:
        fields["prevData"] = Link(step.before.root.cid)
        for operation in step.operations:
            nodes += mst.proof(step.head.root, operation.path.encode())
    blocks = {node.cid: node.block for node in nodes} | step.records
    return FrameBody("#commit", repo, fields, step.head, blocks)


def notice(name: str, message: str) -> bytes:
    return encode({"op": 1, "t": "#info"}) + encode({"name": name, "message": message})


def error(name: str, message: str) -> bytes:
    return encode({"op": -1}) + encode({"error": name, "message": message})


def render(message: FrameBody, now: float, damage: Damage | None = None) -> Frame:
    """Encode a message. Only "garbled" can harm one that is not signed."""
    if damage and message.head:
        message = _damaged(message, message.head, damage, now)
    fields = message.fields | {"time": timestamp(now)}
    if message.head:
        fields["blocks"] = with_commit(message.head, (message.blocks or {}).items())
        if message.kind == "#commit":
            fields["commit"] = Link(message.head.cid)
    before, after = encode_around(fields, "seq")
    if damage == "garbled":
        after = after[: len(after) // 2]
    header = encode({"op": 1, "t": message.kind})
    flaw: Literal["damaged"] | None = (
        "damaged" if message.invented or (damage and message.head) else None
    )
    return Frame(header + before, after, message.repo.did, fields.get("rev", ""), flaw)


def _damaged(message: FrameBody, head: SignedHead, damage: Damage, now: float) -> FrameBody:
    repo = message.repo
    if damage == "forged":
        return replace(message, head=forged(repo, head))
    if damage == "future-rev":
        rev = tid(int((now + _TEN_YEARS) * 1e6))
        future = sign(repo.did, rev, head.root, repo.key)
        return replace(message, head=future, fields=message.fields | {"rev": rev})
    if damage == "tampered-block":
        if not message.blocks:
            return replace(message, head=replace(head, block=flip_a_bit(head.block)))
        cid, block = next(reversed(message.blocks.items()))
        return replace(message, blocks=message.blocks | {cid: flip_a_bit(block)})
    if damage == "tampered-ops" and message.kind == "#commit":
        # Only inversion exposes an omitted operation, so without `prevData` one is invented.
        if message.fields["ops"] and "prevData" in message.fields:
            return replace(message, fields=message.fields | {"ops": message.fields["ops"][:-1]})
        return with_invented_record(message, "test.sim.invented/self", encode({"text": "invented"}))
    return message


def with_invented_record(message: FrameBody, path: str, block: bytes) -> FrameBody:
    """A `#commit` that also claims to create a record which its signed tree provably lacks."""
    cid = cid_of(block)
    operations = [*message.fields["ops"], {"action": "create", "path": path, "cid": Link(cid)}]
    proof = mst.proof(message.head.root if message.head else None, path.encode())
    blocks = (message.blocks or {}) | {node.cid: node.block for node in proof} | {cid: block}
    return replace(
        message, fields=message.fields | {"ops": operations}, blocks=blocks, invented=True
    )


def forged(repo: Repository, head: SignedHead) -> SignedHead:
    """The same commit, signed by a stranger."""
    return sign(repo.did, head.rev, head.root, SigningKey(repo.key.curve, Random(head.cid)))


def flip_a_bit(block: bytes) -> bytes:
    return block[:-1] + bytes((block[-1] ^ 1,))
