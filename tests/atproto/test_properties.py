"""Seeded properties: sound input always passes, and damage is refused or changes nothing."""

import json
import random
from contextlib import suppress

import cbor2
import pytest

from streams.atproto.data.records import record_json
from streams.atproto.did_documents import parse_document
from streams.atproto.errors import Invalid
from streams.atproto.frames import CommitFrame, decode_frame, peek
from streams.atproto.repo.mst import PartialTree, walk
from tests.atproto.building import (
    DID,
    KEY,
    Tree,
    commit_between,
    encode,
    export_of,
    exported,
    frame,
    from_json,
    link,
    notes,
    repo,
    store,
    verified,
)

pytestmark = pytest.mark.usefixtures("either_core")

COLLECTIONS = ["com.example.a", "com.example.ab", "com.example.a.b", "org.example.z"]


def random_change(rng):
    def path():
        return f"{rng.choice(COLLECTIONS)}/{rng.randrange(5000)}"

    before = {path(): {"n": rng.randrange(9)} for _ in range(rng.choice([0, 1, 3, 10, 40, 150]))}
    after = dict(before)
    for _ in range(rng.choice([1, 1, 2, 5, 40])):
        action = rng.choice(["create", "update", "delete"]) if after else "create"
        target = path() if action == "create" else rng.choice(list(after))
        after[target] = {"n": rng.randrange(9, 99)}
        if action == "delete":
            del after[target]
    return before, after


def damaged(data, rng):
    """`data` with each byte changed in turn, and cut at each byte."""
    for index in range(len(data)):
        for flip in 1 << rng.randrange(8), rng.randrange(1, 256):
            yield data[:index] + bytes([data[index] ^ flip]) + data[index + 1 :]
        yield data[:index]


@pytest.mark.parametrize("seed", range(8))
def test_any_operations_on_any_tree_invert_to_the_old_root(seed):
    rng = random.Random(seed)
    for _ in range(30):
        before, after = random_change(rng)
        body = commit_between(before, after)
        rng.shuffle(body["ops"])
        proof = verified(body)

        folded = dict(before)
        for action, path, _, block in proof.changes:
            assert (folded.pop(path, None) is None) == (action == "create")
            if block:
                folded[path] = cbor2.loads(block)
        assert folded == after
        for collection in COLLECTIONS:
            holds = any(path.startswith(f"{collection}/") for path in after)
            assert proof.holds(collection) in (holds, None)

        if body["ops"]:
            body["ops"].pop()
            with pytest.raises(Invalid):
                verified(body)


@pytest.mark.parametrize("seed", range(4))
def test_any_tree_is_exported_whole_and_in_order(seed):
    rng = random.Random(seed)
    for _ in range(10):
        records, _ = random_change(rng)
        found = [(path, cbor2.loads(block)) for path, _, block in exported(export_of(records))]
        assert found == sorted(records.items())


def test_a_damaged_commit_is_refused_or_harmless():
    before = notes(30)
    first, second, *_ = before
    after = before | {first: {"n": -1}, "com.example.note/new": {"n": -2}}
    del after[second]
    raw = frame("#commit", commit_between(before, after))
    sound = verified(raw).changes
    for data in damaged(raw, random.Random(1)):
        with suppress(Invalid):
            peek(data)
        with suppress(Invalid):
            if isinstance(decode_frame(data), CommitFrame):
                assert verified(data).changes == sound


def test_a_damaged_export_is_refused_or_harmless():
    sound = export_of(notes(12))
    records = exported(sound)
    for data in damaged(sound, random.Random(2)):
        with suppress(Invalid):
            assert exported(data) == records


def test_a_damaged_node_with_a_true_hash_is_refused_or_is_the_tree_of_its_keys():
    tree, _ = repo(notes(25))
    accepted = 0
    for block in damaged(tree.nodes[tree.root], random.Random(3)):
        blocks = dict(tree.nodes)
        root = store(blocks, block)
        with suppress(Invalid):
            PartialTree(blocks, root).root_with({b"com.example.note/0003": None})
        with suppress(Invalid):
            pairs = [pair for run in walk(blocks.get, root) for pair in zip(*run, strict=True)]
            if all(key.isascii() for key, _ in pairs):
                assert Tree({key.decode(): value for key, value in pairs}).root == root
                accepted += 1
    assert accepted


@pytest.mark.parametrize("extra", [{}, {"link": link(store({}, b"")), "bytes": b"\x01\x55\0\0"}])
def test_a_damaged_record_is_refused_or_says_what_its_json_says(extra):
    record = {"$type": "a.b.c", "n": [1, -300, 2**40, True, None], "m": {"é": "x"}} | extra
    rng = random.Random(4)
    for _ in range(10):
        for block in damaged(encode(record), rng):
            with suppress(Invalid):
                text = record_json(block)
                value = json.loads(text, parse_float=pytest.fail)
                assert encode(from_json(value)) == encode(cbor2.loads(block))


def test_a_damaged_document_is_refused_or_read():
    method = {"id": "#atproto", "type": "Multikey", "controller": DID}
    body = {"id": DID, "verificationMethod": [method | {"publicKeyMultibase": KEY.multikey}]}
    for data in damaged(json.dumps(body).encode(), random.Random(5)):
        with suppress(Invalid):
            assert parse_document(DID, data).did == DID
