"""Two implementations that share no code: each must accept the other's idea of right and wrong."""

import orjson
import pytest

from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.did_documents import parse_document
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import decode_frame
from streams.atproto.repo.commits import open_commit, prove
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future
from tests.simulator.reading import xrpc


def key_of(net, did):
    return public_key(parse_document(did, orjson.dumps(net.document(did))).key)


def verified(net, did, raw):
    frame = decode_frame(raw)
    commit, blocks = open_commit(frame)
    if not commit.signed_by(key_of(net, did)):
        raise Invalid(Fault.BAD_SIGNATURE, "forged")
    if is_far_future(frame.rev, net.clock()):
        raise Invalid(Fault.FUTURE_REV, "too early")
    return prove(frame, commit, blocks).changes


def exported(net, did):
    body = net.answer(xrpc(net.pdses[0], "sync.getRepo", did=did)).body
    return list(open_export(body, did, key_of(net, did)).records())


@pytest.mark.parametrize("curve", ["k256", "p256"])
@pytest.mark.parametrize("legacy_document", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_commits_and_exports_verify_and_equal_the_truth(net, curve, legacy_document, padded):
    net.real_proportions = padded
    did = net.create_account(curve=curve, legacy_document=legacy_document)
    subscription, held = net.subscribe(net.relay), {}
    for number in range(80):
        net.random_write(did, operations=number % 7)
    for raw in subscription.read():
        for change in verified(net, did, raw):
            held[change.path] = change.cid and cid_text(change.cid)

    truth = net.truth(did)
    assert {path: cid for path, cid in held.items() if cid} == truth.cids
    assert truth.records == {
        path: (cid_text(cid), orjson.loads(record_json(block)))
        for path, cid, block in exported(net, did)
    }


@pytest.mark.parametrize(
    ("damage", "reasons"),
    [
        ("garbled", {Fault.BAD_FRAME, Fault.BAD_CBOR}),
        ("forged", {Fault.BAD_SIGNATURE}),
        ("tampered-block", {Fault.BAD_HASH}),
        ("tampered-ops", {Fault.BAD_INVERSION, Fault.BAD_OPS}),
        ("future-rev", {Fault.FUTURE_REV}),
    ],
)
@pytest.mark.parametrize("legacy", [False, True])
def test_a_damaged_commit_fails_for_its_own_reason(net, did, damage, reasons, legacy):
    net.pdses[0].legacy = legacy
    subscription = net.subscribe(net.relay)
    with net.frames(damage):
        real = net.create(did)
    invented = net.forge(did, damage)

    assert real in net.truth(did).cids
    assert invented not in net.truth(did).cids
    sent = subscription.read()
    assert len(sent) == 2
    for raw in sent:
        with pytest.raises(Invalid) as refusal:
            verified(net, did, raw)
        assert refusal.value.fault in reasons


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("incomplete", Fault.INCOMPLETE),
        ("corrupt", Fault.BAD_HASH),
        ("forged", Fault.BAD_SIGNATURE),
    ],
)
def test_a_damaged_export_fails_for_its_own_reason(net, did, kind, reason):
    net.fault("pds0", kind, count=1)
    with pytest.raises(Invalid) as refusal:
        exported(net, did)
    assert refusal.value.fault == reason
    assert len(exported(net, did)) == 30


def test_an_oversize_export_has_no_other_fault(net, did):
    net.fault("pds0", "oversize", size=200_000)
    assert len(exported(net, did)) == 30


def test_a_backup_from_before_a_rotation_still_verifies(net, did):
    backup = net.back_up(did)
    net.create(did)
    net.rotate_key(did)
    net.restore(did, backup)
    assert len(exported(net, did)) == 30


def test_an_unreadable_record_is_unreadable_to_both(net):
    did = net.create_account()
    path = net.write_unreadable(did)
    [(_, cid, block)] = exported(net, did)
    assert net.truth(did).records == {path: (cid_text(cid), None)}
    with pytest.raises(Invalid):
        record_json(block)
