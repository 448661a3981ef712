"""Syntax, origins, CIDs, keys and DID documents."""

import json
import pickle

import pytest

from streams.atproto.data.cid import cid_bytes, cid_text
from streams.atproto.did_documents import DidDocument, parse_document
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.atproto.origins import origin
from streams.atproto.repo.nodes import EMPTY_ROOT
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future, is_path, tid_seconds
from tests.atproto.building import DID, KEY, SECRET, refused

EMPTY = "bafyreie5737gdxlw5i64vzichcalba3z2v5n6icifvx5xytvske7mr3hpm"
METHOD = {
    "id": f"{DID}#atproto",
    "type": "Multikey",
    "controller": DID,
    "publicKeyMultibase": KEY.multikey,
}
SERVICE = {
    "id": "#atproto_pds",
    "type": "AtprotoPersonalDataServer",
    "serviceEndpoint": "https://PDS.test:443/",
}


def test_paths():
    assert is_path("a.b.c/a:b~c_d-e.f")
    too_long = ".".join(["a" * 63] * 5) + "/k"
    bad = ["a.b/k", "a.b.c/", "a.b.c/..", "a.b.c/k/k", "a.b.c/k\n", "a.b.c/é", too_long, None]
    assert not any(map(is_path, bad))


def test_a_rev_may_be_ancient_but_not_far_in_the_future():
    assert tid_seconds("2222222222222") == 0
    seconds = tid_seconds("3n5j5zarr7u2n")
    assert seconds == pytest.approx(1798221175.966, abs=1)  # its record's `createdAt`
    assert not is_far_future("3n5j5zarr7u2n", seconds - 299)
    assert is_far_future("3n5j5zarr7u2n", seconds - 301)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("Relay.Test", "https://relay.test"),
        (" WSS://relay.test.:443/ ", "https://relay.test"),
        ("ws://localhost:80", "http://localhost"),
        ("localhost:2583", "https://localhost:2583"),
        ("http://127.0.0.1:443", "http://127.0.0.1:443"),
        ("http://[0:0::1]:81", "http://[::1]:81"),
    ],
)
def test_each_host_has_one_spelling(url, expected):
    assert origin(url) == origin(expected) == expected


@pytest.mark.parametrize(
    "url",
    [
        *["", "https://", "ftp://a.test", "a.test/path", "a.test?x", "a.test:0", "a.test:65536"],
        *["a..test", "a b.test", "\u212a.test", "http://[:]", "https://user:secret@a.test"],
    ],
)
def test_what_is_not_a_host_is_refused_without_repeating_a_password(url):
    with refused(Fault.BAD_ORIGIN) as caught:
        origin(url)
    assert "secret" not in str(caught.value)


def test_a_cid_has_one_spelling():
    assert (cid_text(EMPTY_ROOT), cid_bytes(EMPTY)) == (EMPTY, EMPTY_ROOT)
    for text in "", "b", "bé", "b\ud800", EMPTY.upper(), EMPTY[:-2], EMPTY + "aa":
        with refused(Fault.BAD_CID):
            cid_bytes(text)


@pytest.mark.parametrize("text", ["", "z", "z0", "zé", KEY.multikey[:-1], "z" + "2" * 101])
def test_what_is_not_a_key_is_refused(text):
    with refused(Fault.BAD_KEY):
        public_key(text)


def test_signatures_with_leading_zeros_verify():
    signatures = {(m := b"%d" % n): SECRET.sign_recoverable(m)[:64] for n in range(600)}
    assert any(each[0] == 0 for each in signatures.values())
    assert any(each[32] == 0 for each in signatures.values())
    assert all(KEY.verifies(*pair) for pair in signatures.items())


@pytest.mark.parametrize(
    "multikey", [KEY.multikey, "zDnaembgSGUhZULN2Caob4HLJPaxBh92N7rtH21TErzqf8HQo"]
)
def test_degenerate_signatures_are_false(multikey):
    for signature in b"", bytes(64), b"\xff" * 64, b"\xff" * 32 + b"\x01" * 32:
        assert not public_key(multikey).verifies(b"message", signature)


def test_keys_and_refusals_cross_processes():
    key, error = pickle.loads(pickle.dumps((KEY, Invalid(Fault.BAD_CAR, "Why."))))
    assert (key.multikey, error.fault, str(error)) == (KEY.multikey, Fault.BAD_CAR, "Why.")


def document(**fields):
    return parse_document(DID, json.dumps({"id": DID} | fields).encode())


def test_the_first_matching_entries_count():
    assert document(
        verificationMethod=[METHOD | {"id": "#label", "publicKeyMultibase": "z"}, METHOD],
        service=[SERVICE, SERVICE | {"serviceEndpoint": "https://later.test"}],
        alsoKnownAs=["https://site.test", "at://Alice.Test", "at://later.test"],
    ) == DidDocument(DID, KEY.multikey, "https://pds.test", "alice.test")


@pytest.mark.parametrize("junk", [None, 5, "text", [[]], {"a": 1}])
def test_unusable_parts_are_none(junk):
    nothing = DidDocument(DID, None, None, None)
    assert document(verificationMethod=junk, service=junk, alsoKnownAs=junk) == nothing
    for field in METHOD:
        assert document(verificationMethod=[METHOD | {field: junk}]) == nothing
    for field in SERVICE:
        assert document(service=[SERVICE | {field: junk}]) == nothing


def test_a_foreign_broken_or_huge_document_is_refused():
    for body in b'{"id": "did:plc:other"}', b"[]", b"<html>", b"[" * 50_000:
        with refused(Fault.BAD_DOCUMENT):
            parse_document(DID, body)
    with refused(Fault.TOO_LARGE):
        document(padding="x" * MAX_DOCUMENT_BYTES)
