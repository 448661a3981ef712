"""Trees, CARs and frames, built the slow and obvious way with no help from the code under test."""

import base64
from hashlib import sha256
from itertools import count, takewhile

import cbor2
import coincurve
import libipld
import pytest

from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import decode_frame
from streams.atproto.repo.commits import open_commit, prove
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key

DID = "did:plc:aaaaaaaaaaaaaaaaaaaaaaaa"
REV = "3n5j5zlnvz72n"
NOTES = "com.example.note"
SECRET = coincurve.PrivateKey(b"\x01" * 32)
KEY = public_key(libipld.encode_multibase("z", b"\xe7\x01" + SECRET.public_key.format()))


def refused(fault):
    return pytest.raises(Invalid, check=lambda error: error.fault is fault)


def encode(value):
    return cbor2.dumps(value, canonical=True)


def link(cid):
    return cid and cbor2.CBORTag(42, b"\x00" + cid)


def unbase64(text):
    return base64.b64decode(text + "=" * (-len(text) % 4))


def raw_cid(text):
    return base64.b32decode(text[1:].upper() + "=" * (-len(text[1:]) % 8))


def from_json(value):
    """The data model's value for its JSON form. What is malformed stays a plain map."""
    match value:
        case {"$link": str(text)} if len(value) == 1 and text.startswith("b"):
            return link(raw_cid(text))
        case {"$bytes": str(text)} if len(value) == 1:
            return unbase64(text)
        case dict():
            return {key: from_json(item) for key, item in value.items()}
        case list():
            return [from_json(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value


def height(key):
    bits = "".join(f"{byte:08b}" for byte in sha256(key.encode()).digest())
    return bits.index("1") // 2


def keys_at(level, number, prefix=f"{NOTES}/"):
    """The lowest `number` keys of a series that have this height."""
    series = (key for n in count() if height(key := f"{prefix}{n:06}") == level)
    return [next(series) for _ in range(number)]


def store(blocks, value):
    block = value if isinstance(value, bytes) else encode(value)
    cid = b"\x01\x71\x12\x20" + sha256(block).digest()
    blocks[cid] = block
    return cid


def node(entries, left=None):
    """A node of (key, value, right subtree) entries, taken as they come."""
    encoded, previous = [], b""
    for text, value, right in entries:
        key = text.encode()
        pairs = zip(previous, key, strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        encoded.append({"p": shared, "k": key[shared:], "v": link(value), "t": link(right)})
        previous = key
    return {"e": encoded, "l": link(left)}


class Tree:
    """The one tree that holds `values`, a dict of key to CID."""

    def __init__(self, values):
        self.values = values
        self.nodes = {}
        self._ranges = {}
        self._heights = {key: height(key) for key in values}
        top = max(self._heights.values(), default=0)
        self.root = self._build(sorted(values), top, "", "\x7f") or store(self.nodes, node([]))

    def _build(self, keys, level, low, high):
        if not keys:
            return None
        own = [key for key in keys if self._heights[key] == level]
        left, *rights = (
            self._build([key for key in keys if start < key < end], level - 1, start, end)
            for start, end in zip([low, *own], [*own, high], strict=True)
        )
        entries = [(key, self.values[key], right) for key, right in zip(own, rights, strict=True)]
        cid = store(self.nodes, node(entries, left))
        self._ranges[cid] = (low, high)
        return cid

    def proof(self, old, paths):
        """The least that a commit can carry: its new nodes, and those on the way to each path."""
        return {
            cid: self.nodes[cid]
            for cid, (low, high) in self._ranges.items()
            if cid not in old.nodes or any(low < path < high for path in paths)
        }


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def car(root, blocks):
    pairs = blocks.items() if isinstance(blocks, dict) else blocks
    sections = [encode({"version": 1, "roots": [link(root)]}), *(cid + data for cid, data in pairs)]
    return b"".join(varint(len(section)) + section for section in sections)


def sign(blocks, root, secret=SECRET, **fields):
    commit = {"did": DID, "rev": REV, "data": link(root), "prev": None, "version": 3} | fields
    return store(blocks, commit | {"sig": secret.sign_recoverable(encode(commit))[:64]})


def repo(records):
    """The tree and the record blocks for a dict of path to record."""
    blocks = {}
    return Tree({path: store(blocks, record) for path, record in records.items()}), blocks


def export_of(records, **fields):
    tree, blocks = repo(records)
    return signed_car(tree.root, blocks | tree.nodes, **fields)


def signed_car(root, blocks, **fields):
    blocks = dict(blocks)
    return car(sign(blocks, root, **fields), blocks)


def exported(data):
    """The records, of which the runs must list the same, or be refused for the same reason."""
    export = open_export(data, DID, KEY)
    try:
        records = list(export.records())
    except Invalid as error:
        with refused(error.fault):
            list(export.json_runs(bool))
        raise
    listed = [
        pair for run in export.json_runs(bool) for pair in zip(run.paths, run.cids, strict=True)
    ]
    assert listed == [record[:2] for record in records]
    return records


def op(action, path, cid=None, prev=None):
    return {"action": action, "path": path, "cid": link(cid), "prev": link(prev)}


def frame(kind, body):
    return encode({"op": 1, "t": kind}) + encode(body)


def commit_body(root, blocks, ops, prev_data):
    blocks = dict(blocks)
    commit = sign(blocks, root)
    return {
        "repo": DID,
        "seq": 7,
        "time": "2026-01-01T00:00:00.000Z",
        "rev": REV,
        "since": "3n5j5zll4672n",
        "commit": link(commit),
        "prevData": link(prev_data),
        "tooBig": False,
        "blocks": car(commit, blocks),
        "ops": ops,
    }


def commit_between(before, after):
    """The body of the `#commit` that leads from one dict of records to another."""
    (old, _), (new, records) = repo(before), repo(after)
    ops, blocks = [], {}
    for path in sorted(before | after):
        prev, cid = old.values.get(path), new.values.get(path)
        if prev != cid:
            ops.append(op("delete" if not cid else "update" if prev else "create", path, cid, prev))
            blocks |= {cid: records[cid]} if cid else {}
    blocks |= new.proof(old, [each["path"] for each in ops])
    return commit_body(new.root, blocks, ops, old.root)


def verified(raw, key=KEY):
    """The proof of a `#commit`, given as a frame or as its body, after every check."""
    decoded = decode_frame(raw if isinstance(raw, bytes) else frame("#commit", raw))
    commit, blocks = open_commit(decoded)
    if not commit.signed_by(key):
        raise Invalid(Fault.BAD_SIGNATURE, "The commit is not signed by this key.")
    return prove(decoded, commit, blocks)


def notes(number):
    return {f"{NOTES}/{n:04}": {"n": n} for n in range(number)}
