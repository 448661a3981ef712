"""The simulator against traffic recorded from the reference PDS."""

from base64 import b64decode
from random import Random
from urllib.parse import parse_qs, urlsplit

import cbor2
import coincurve
import pytest

from streams.simulator.data import mst
from streams.simulator.data.car import write_car
from streams.simulator.data.cbor import decode, encode, from_json, record_json
from streams.simulator.data.identifiers import cid_bytes, cid_of, cid_text, tid
from streams.simulator.data.keys import SigningKey, legacy_key, multikey
from streams.simulator.data.repository import Repository
from streams.simulator.model import frames
from streams.simulator.network import Network
from tests.simulator.reading import (
    CAPTURES,
    captured,
    captured_frames,
    heard,
    link,
    read_car,
    read_frame,
)

ACCOUNTS = captured("expected.json")
FRAMES = {body["seq"]: (kind, body) for kind, body in map(read_frame, captured_frames())}
HTTP = captured("http.json")
STEPS = {step["label"]: step["seqs"] for step in captured("steps.json")}


def shape(value):
    """The keys and types, without the content."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    return type(value).__name__


@pytest.mark.parametrize("account", ACCOUNTS.values(), ids=lambda account: account["name"])
def test_the_same_records_give_the_same_export(account):
    data = (CAPTURES / account["car"]).read_bytes()
    commit, blocks = read_car(data)
    records = {path: encode(from_json(value)) for path, value in account["values"].items()}
    repo = Repository("did:plc:x", SigningKey("k256", Random(0)), account["rev"], records)

    assert write_car(commit, blocks.items()) == data
    assert repo.head.root.cid == link(cbor2.loads(blocks.pop(commit))["data"])
    assert {path: cid_text(cid) for path, cid in repo.cids.items()} == account["records"]
    assert dict(repo.content()).items() <= blocks.items()
    assert account["name"] == "judy" or len(repo.content()) == len(blocks)  # hers has leftovers
    for path, cid in account["records"].items():
        assert record_json(blocks[cid_bytes(cid)]) == account["values"][path]


def test_the_same_writes_give_the_same_roots_operations_and_proofs():
    repos, compared = {}, 0
    for kind, body in FRAMES.values():
        if kind != "#commit" or ACCOUNTS[body["repo"]]["name"] == "judy":
            continue
        if body["since"] is None:
            key = SigningKey("k256", Random(0))
            repos[body["repo"]] = Repository(body["repo"], key, body["rev"], {})
            continue
        commit, blocks = read_car(body["blocks"])
        writes = {op["path"]: blocks.get(link(op["cid"])) for op in body["ops"]}
        repo = repos[body["repo"]]
        message = frames.commit(repo, repo.commit(writes, body["rev"]), legacy=False)
        _, ours = read_frame(frames.render(message, 0).numbered(body["seq"]))
        our_commit, our_blocks = read_car(ours["blocks"])

        signed, our_signed = (
            cbor2.loads(blocks.pop(commit)),
            cbor2.loads(our_blocks.pop(our_commit)),
        )
        assert our_signed | {"sig": None} == signed | {"sig": None}
        assert our_blocks == blocks, body["seq"]
        assert (ours["ops"], ours["prevData"]) == (body["ops"], body["prevData"])
        compared += 1
    assert compared > 200


def test_every_frame_is_encoded_to_the_same_bytes():
    for raw in captured_frames():
        header, middle = decode(raw)
        body, _ = decode(raw, middle)
        assert encode(header) + encode(body) == raw


def test_notices_and_errors_have_the_same_bytes(net):
    cases = HTTP["subscribeRepos"]
    pds = net.pdses[0]
    net.create_account(pds=pds)
    net.trim(pds)
    for cursor, case in (1, "older than the backfill window"), (5, "one past the last"):
        expected = b64decode(cases[f"cursor {case}"]["frames"][0]["base64"])
        assert net.subscribe(pds, cursor).read() == [expected]


def test_known_identifiers():
    assert cid_text(cid_of(encode({"e": [], "l": None}))) == (
        "bafyreie5737gdxlw5i64vzichcalba3z2v5n6icifvx5xytvske7mr3hpm"
    )
    assert mst.layer_of(b"app.bsky.feed.post/9adeb165882c") == 8
    rev = FRAMES[3][1]["rev"]
    digits = "234567abcdefghijklmnopqrstuvwxyz"
    microseconds = sum(digits.index(c) << 5 * n for n, c in enumerate(reversed(rev))) >> 10
    assert tid(microseconds) == rev[:-2] + "22"


def test_keys_are_spelled_the_same_in_both_forms():
    digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
    for identity in captured("identities.json").values():
        first = identity["documents"][0]
        text = first["document"]["verificationMethod"][0]["publicKeyMultibase"]
        number = sum(digits.index(c) * 58**n for n, c in enumerate(reversed(text[1:])))
        point = coincurve.PublicKey(number.to_bytes(65)).point()
        assert legacy_key(point) == text
        assert "did:key:" + multikey("k256", point) == first["signingKey"]


ACTIONS = {
    "alice: create account": (None, lambda net, did: net.create_account(pds=0)),
    "alice: post": (None, Network.create),
    "alice: update": (None, lambda net, did: net.update(did, min(net.truth(did).cids))),
    "judy: no operations": (None, lambda net, did: net.write(did, {})),
    "bob: handle change": (None, Network.change_handle),
    "erin: deactivate": (None, Network.deactivate),
    "erin: reactivate": (Network.deactivate, Network.activate),
    "erin: takedown": (None, Network.take_down),
    "erin: takedown reversed": (Network.take_down, Network.activate),
    "ivan: signing key rotation": (None, Network.rotate_key),
    "heidi: delete account": (None, Network.delete_account),
    "judy: delete the last record of the repo": (
        None,
        lambda net, did: net.delete(did, min(net.truth(did).cids)),
    ),
}


@pytest.mark.parametrize("label", ACTIONS)
def test_an_action_sends_the_same_frames(net, did, label):
    before, action = ACTIONS[label]
    if before:
        before(net, did)
    subscription = net.subscribe(net.pdses[0])
    action(net, did)

    first, last = STEPS[label]
    expected = [FRAMES[seq] for seq in range(first, last + 1)]
    assert [(kind, shape(body), body.get("status")) for kind, body in heard(subscription)] == [
        (kind, shape(body), body.get("status")) for kind, body in expected
    ]


def test_a_restore_has_the_same_mismatched_rev(net, did):
    backup = net.back_up(did)
    subscription = net.subscribe(net.pdses[0])
    net.create(did)
    net.restore(did, backup)
    net.create(did)

    for sent in heard(subscription), [FRAMES[seq] for seq in range(229, 235)]:
        kinds, (undone, *_, sync, following) = zip(*sent, strict=True)
        assert kinds == ("#commit", "#account", "#account", "#identity", "#sync", "#commit")
        commit, blocks = read_car(sync["blocks"])
        signed_rev = cbor2.loads(blocks[commit])["rev"]
        assert signed_rev == following["since"] < undone["rev"] < sync["rev"] < following["rev"]


@pytest.fixture(scope="module")
def twin():
    """A network in the capture's final state, and its DID for each captured one."""
    net, dids = Network(pdses=1), {}
    for did, account in ACCOUNTS.items():
        values = dict(list(account["values"].items())[:20])
        dids[did] = net.create_account(
            handle=account["handle"], legacy_document=True, records=values
        )
    endings = {"frank": net.deactivate, "grace": net.take_down, "heidi": net.tombstone}
    for did, account in ACCOUNTS.items():
        if account["name"] in endings:
            endings[account["name"]](dids[did])
    return net, dids


STATES = "active", "empty", "deactivated", "takendown", "deleted", "unknown", "malformed"
METHODS = "describeRepo", "listRecords", "getRepo", "getRepoStatus", "getLatestCommit"


@pytest.mark.parametrize(
    "label",
    [
        *(f"{method} {state}" for method in METHODS for state in STATES),
        *(f"listRepos {case}" for case in ("page 1", "malformed cursor", "limit too high")),
        *(f"plc {state}" for state in ("active", "unknown", "tombstoned")),
        "resolveHandle current",
        "resolveHandle former",
    ],
)
def test_a_request_gets_the_same_answer(twin, label):
    net, dids = twin
    expected = HTTP["http"][label]
    url = urlsplit(expected["url"])
    target = url.path + "?" + "&".join(f"{k}={v[0]}" for k, v in parse_qs(url.query).items())
    for theirs, ours in dids.items():
        target = target.replace(theirs, ours)

    answer = net.answer((net.plc if label.startswith("plc") else net.pdses[0]).url + target)

    assert answer.status == expected["status"]
    assert answer.headers["content-type"] == expected["headers"]["content-type"]
    if "body" in expected:
        assert shape(answer.json()) == shape(expected["body"])
        for name in "error", "active", "status":
            assert answer.json().get(name) == expected["body"].get(name)
