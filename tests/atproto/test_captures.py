"""Traffic recorded from the reference PDS."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.did_documents import parse_document
from streams.atproto.frames import AccountFrame, CommitFrame, SyncFrame, decode_frame, peek
from streams.atproto.repo.commits import open_commit, open_sync
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key
from tests.atproto.building import verified

pytestmark = pytest.mark.usefixtures("either_core")

CAPTURES = Path(__file__).parents[1] / "captures" / "reference-pds"
EXPECTED = json.loads((CAPTURES / "expected.json").read_bytes())
IDENTITIES = json.loads((CAPTURES / "identities.json").read_bytes())


def frames(name="frames.bin"):
    with (CAPTURES / name).open("rb") as file:
        while length := file.read(4):
            yield file.read(int.from_bytes(length))


def key_at(did, seq=2**53):
    keys = [
        each["signingKey"]
        for each in IDENTITIES[did]["documents"]
        if each["signingKey"] and each["afterSeq"] < seq
    ]
    return public_key(keys[-1])


def decoded(seq):
    return next(decode_frame(raw) for raw in frames() if peek(raw).seq == seq)


@pytest.mark.parametrize("did", EXPECTED, ids=lambda did: EXPECTED[did]["name"])
def test_export_equals_what_the_pds_lists(did):
    expected = EXPECTED[did]
    export = open_export((CAPTURES / expected["car"]).read_bytes(), did, key_at(did))
    records = list(export.records())
    assert (export.commit.rev, cid_text(export.commit.cid)) == (expected["rev"], expected["commit"])
    assert [(path, cid_text(cid)) for path, cid, _ in records] == sorted(
        expected["records"].items()
    )
    assert {path: json.loads(record_json(block)) for path, _, block in records} == expected[
        "values"
    ]


def test_commits_prove_and_fold_to_what_the_pds_lists():
    repos = defaultdict(dict)
    for raw in frames():
        frame = decode_frame(raw)
        if not isinstance(frame, CommitFrame):
            continue
        records = repos[frame.did]
        proof = verified(raw, key_at(frame.did, frame.seq))
        for action, path, cid, _ in proof.changes:
            assert (records.pop(path, None) is None) == (action == "create")
            if cid:
                records[path] = cid_text(cid)
        for collection in {change.path.split("/")[0] for change in proof.changes}:
            holds = any(path.startswith(f"{collection}/") for path in records)
            assert proof.holds(collection) is holds
    differing = [each["name"] for did, each in EXPECTED.items() if repos[did] != each["records"]]
    assert differing == ["judy"]  # whose backup was restored


@pytest.mark.parametrize(
    ("seq", "actions"),
    [(223, []), (224, []), (226, ["create"]), (227, []), (228, ["update"])],
    ids=["empty", "same-value", "create-update", "create-delete", "delete-create"],
)
def test_a_commit_gives_its_net_effect(seq, actions):
    raw = next(raw for raw in frames() if peek(raw).seq == seq)
    assert [each.action for each in verified(raw, key_at(peek(raw).did, seq)).changes] == actions


def test_sync_after_a_restore_has_an_older_signed_rev():
    frame = decoded(233)
    assert open_sync(frame).rev < frame.rev
    assert open_sync(frame).root == decoded(234).prev_data


def test_a_rotated_key_does_not_verify_earlier_commits():
    ivan = next(did for did, each in EXPECTED.items() if each["name"] == "ivan")
    commits = [
        open_commit(frame)[0]
        for frame in map(decode_frame, frames())
        if isinstance(frame, CommitFrame) and frame.did == ivan
    ]
    assert not commits[0].signed_by(key_at(ivan))
    assert commits[-1].signed_by(key_at(ivan))


@pytest.mark.parametrize(("name", "number"), [("frames.bin", 279), ("frames-replay.bin", 264)])
def test_every_frame_decodes_as_it_peeks(name, number):
    statuses = set()
    for raw in frames(name):
        frame = decode_frame(raw)
        assert peek(raw)[1:4] == (frame.did, frame.seq, frame.time)
        if isinstance(frame, SyncFrame):
            assert open_sync(frame).signed_by(key_at(frame.did, frame.seq))
        if isinstance(frame, AccountFrame) and not frame.active:
            statuses.add(frame.status)
        number -= 1
    assert number == 0
    assert statuses == {"deactivated", "takendown", "deleted"}


def test_legacy_documents_give_the_signing_key():
    for did, identity in IDENTITIES.items():
        for each in identity["documents"]:
            if each["signingKey"]:
                document = parse_document(did, json.dumps(each["document"]).encode())
                assert f"did:key:{document.key}" == each["signingKey"]
                assert document.pds == "http://localhost:2583"
