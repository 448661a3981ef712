"""The public vectors of atproto-interop-tests and indigo, which are kept outside the repository."""

import json

import coincurve
import libipld
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.atproto import syntax
from streams.atproto.data.car import read_car
from streams.atproto.data.cid import cid_bytes, cid_of, cid_text
from streams.atproto.data.records import UNSAFE_NUMBER_MARK, record_json
from streams.atproto.did_documents import parse_document
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import CommitFrame, SyncFrame, decode_frame, peek
from streams.atproto.repo.commits import open_commit, open_sync, prove
from streams.atproto.repo.exports import open_export
from streams.atproto.repo.mst import PartialTree, walk
from streams.atproto.repo.nodes import EMPTY_ROOT, key_height, shared_prefix
from streams.atproto.signatures import Curve, PublicKey, legacy_key, public_key
from tests.atproto.building import (
    Tree,
    commit_body,
    encode,
    frame,
    from_json,
    op,
    refused,
    store,
    unbase64,
    verified,
)
from tests.support.shared import NO_VECTORS, VECTORS

needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason=NO_VECTORS)
pytestmark = [needs_vectors, pytest.mark.usefixtures("either_core")]


def load(name):
    return json.loads((VECTORS / name).read_bytes())


def lines(name):
    found = (VECTORS / name).read_text(encoding="utf-8").split("\n")
    cases = [line for line in found if line and not line.startswith("#")]
    assert cases
    return cases


@pytest.mark.parametrize("kind", ["did", "handle", "nsid", "tid", "record_key"])
def test_syntax(kind):
    is_valid, stem = getattr(syntax, f"is_{kind}"), f"interop/syntax/{kind.replace('_', '')}_syntax"
    assert [case for case in lines(f"{stem}_valid.txt") if not is_valid(case)] == []
    assert [case for case in lines(f"{stem}_invalid.txt") if is_valid(case)] == []


def test_signatures_in_both_key_forms():
    for case in load("interop/crypto/signature-fixtures.json"):
        curve = Curve.K256 if case["algorithm"] == "ES256K" else Curve.P256
        message, signature = unbase64(case["messageBase64"]), unbase64(case["signatureBase64"])
        for key in public_key(case["publicKeyDid"]), legacy_key(curve, case["publicKeyMultibase"]):
            assert key.verifies(message, signature) is case["validSignature"], case["comment"]
            assert not key.verifies(message + b"!", signature)


def test_did_keys():
    for case in load("interop/crypto/w3c_didkey_K256.json"):
        point = coincurve.PrivateKey.from_hex(case["privateKeyBytesHex"]).public_key.format(False)
        assert "did:key:" + PublicKey(Curve.K256, point).multikey == case["publicDidKey"]
    for case in load("interop/crypto/w3c_didkey_P256.json"):
        secret = int.from_bytes(libipld.decode_multibase("z" + case["privateKeyBytesBase58"])[1])
        form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        point = ec.derive_private_key(secret, ec.SECP256R1()).public_key().public_bytes(*form)
        assert "did:key:" + PublicKey(Curve.P256, point).multikey == case["publicDidKey"]


def test_data_model():
    for case in load("interop/data-model/data-model-fixtures.json"):
        block = unbase64(case["cbor_base64"])
        assert json.loads(record_json(block)) == case["json"]
        assert cid_text(cid_of(block)) == case["cid"]
    for case in load("interop/data-model/data-model-valid.json"):
        assert json.loads(record_json(encode(from_json(case["json"])))) == case["json"]
    for case in load("interop/data-model/data-model-invalid.json"):
        block = encode(from_json(case["json"]))
        if case["note"] == "float":
            assert record_json(block).endswith(UNSAFE_NUMBER_MARK)
            continue
        with refused(Fault.BAD_RECORD):
            record_json(block)


def test_heights_and_prefixes():
    for case in load("interop/mst/key_heights.json"):
        assert key_height(case["key"].encode()) == case["height"]
    for key in lines("interop/mst/example_keys.txt"):
        assert key_height(key.encode()) == int(key[1])
    for case in load("interop/mst/common_prefix.json"):
        assert shared_prefix(case["left"].encode(), case["right"].encode()) == case["len"]


def test_commit_proofs_invert():
    for case in load("interop/firehose/commit-proof-fixtures.json"):
        leaf = cid_bytes(case["leafValue"])
        after = Tree(dict.fromkeys({*case["keys"], *case["adds"]} - {*case["dels"]}, leaf))
        assert cid_text(after.root) == case["rootAfterCommit"]
        proof = {cid: after.nodes[cid] for cid in map(cid_bytes, case["blocksInProof"])}
        undo = {key.encode(): None for key in case["adds"]}
        undo |= {key.encode(): leaf for key in case["dels"]}
        assert cid_text(PartialTree(proof, after.root).root_with(undo)) == case["rootBeforeCommit"]

        # A whole frame needs the record, which the vector lacks: give the same nodes another.
        blocks = {}
        leaf = store(blocks, {})
        old, new = (Tree(dict.fromkeys(keys, leaf)) for keys in (case["keys"], after.values))
        twins = dict(zip(after.nodes, new.nodes, strict=True))
        blocks |= {twins[cid]: new.nodes[twins[cid]] for cid in proof}
        ops = [op("create", key, leaf) for key in case["adds"]]
        ops += [op("delete", key, None, leaf) for key in case["dels"]]
        proven = verified(commit_body(new.root, blocks, ops, old.root))
        assert proven.inverted
        assert len(proven.changes + proven.bad_paths) == len(ops)


@pytest.mark.parametrize(
    ("seq", "creates", "old_root"),
    [
        (4623075231, 1, "bafyreicfeeojgjj7gtgl6go25tk5jmcuoytjp5hhulbdd7gwzk7gtqw3ka"),
        (4621332152, 42, "bafyreid4lxi7jmskjiigk6lfsmm55qmyy5zepfqlus5csbo37i4uc7drs4"),
        (4621317030, 1, None),
        (4621317332, 1, None),
    ],
)
def test_captured_legacy_commits(seq, creates, old_root):
    body = from_json(load(f"indigo/commits/firehose_commit_{seq}.json"))
    decoded = decode_frame(frame("#commit", body))
    assert len(prove(decoded, *open_commit(decoded)).changes) == creates
    decoded.prev_data = cid_bytes(old_root) if old_root else EMPTY_ROOT
    if old_root:
        assert len(prove(decoded, *open_commit(decoded)).changes) == creates
    else:
        with refused(Fault.INCOMPLETE):
            prove(decoded, *open_commit(decoded))


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("account_lifecycle", {}),
        ("deactivation", {}),
        ("legacy", {}),
        ("post_lifecycle", {}),
        ("post_lifecycle_legacy", {}),
        ("rev_ordering", {1: Fault.BAD_FRAME, 2: Fault.BAD_COMMIT}),
        ("seq_ordering", {}),
    ],
)
def test_scenarios_verify_but_for_edited_revs(name, faults):
    scenario = load(f"indigo/scenarios/{name}.json")
    keys = {
        account["identity"]["did"]: account["identity"]["keys"]["atproto"]["publicKeyMultibase"]
        for account in scenario["accounts"]
    }
    found = {}
    for number, message in enumerate(scenario["messages"]):
        header, body = message["frame"]["header"], message["frame"]["body"]
        raw = encode(header) + encode(from_json(body))
        assert (peek(raw).type, peek(raw).seq) == (header["t"], body["seq"])
        try:
            decoded = decode_frame(raw)
            if isinstance(decoded, SyncFrame):
                assert open_sync(decoded).signed_by(public_key(keys[decoded.did]))
            if isinstance(decoded, CommitFrame):
                commit, blocks = open_commit(decoded)
                assert commit.signed_by(public_key(keys[decoded.did]))
                changes = prove(decoded, commit, blocks).changes
                assert [each[:2] for each in changes] == [
                    (op["action"], op["path"]) for op in body["ops"]
                ]
        except Invalid as error:
            found[number] = error.fault
    assert found == faults


def document(name):
    return parse_document(load(name)["id"], (VECTORS / name).read_bytes())


def test_did_documents():
    current = document("indigo/did-docs/did_plc_doc.json")
    assert current == document("indigo/did-docs/did_plc_doc_legacy.json")
    assert current.key.startswith("zQ3s")
    assert (current.pds, current.handle) == ("https://bsky.social", "atproto.com")
    assert document("indigo/did-docs/did_web_doc.json")[1:] == (None, None, None)


def test_version_2_export_has_a_sound_tree_and_is_refused():
    data = (VECTORS / "indigo/car/fakermaker.repo.car").read_bytes()
    root, blocks = read_car(data)
    commit = libipld.decode_dag_cbor(blocks[root])
    assert len(blocks) == 682
    assert cid_text(commit["data"]) == "bafyreiegimz5bfzwe6gvwnofrvflozj6o7tgzdavieqv6mkxuda2qoichq"
    assert sum(len(keys) for keys, _ in walk(blocks.get, commit["data"])) == 142

    identity = document("indigo/car/fakermaker.didDoc.json")
    key, signature = public_key(identity.key), commit.pop("sig")
    order = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
    low_s = signature[:32] + (order - int.from_bytes(signature[32:])).to_bytes(32)
    assert key.verifies(libipld.encode_dag_cbor(commit), low_s)
    assert not key.verifies(libipld.encode_dag_cbor(commit), signature)
    with refused(Fault.BAD_COMMIT):
        open_export(data, identity.did, key)


def test_slice_of_a_repo_gives_its_record():
    expected = load("indigo/car/repo_slice_record.json")
    root, blocks = read_car((VECTORS / "indigo/car/repo_slice.car").read_bytes())
    tree = PartialTree(blocks, libipld.decode_dag_cbor(blocks[root])["data"])
    cid = tree.get(expected["uri"].split("/", 3)[3].encode())
    assert cid_text(cid) == expected["cid"]
    assert json.loads(record_json(blocks[cid])) == expected["value"]
