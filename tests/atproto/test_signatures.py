"""libsecp256k1 and OpenSSL give the same answers, so that it does not matter which is installed."""

from random import Random

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from streams.atproto import signatures
from streams.atproto.signatures import Curve, PublicKey
from tests.atproto import test_vectors as vectors

ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
MESSAGE = b"a commit"


@pytest.fixture(autouse=True, params=["as installed", "without coincurve"])
def _library(request, monkeypatch):
    if request.param == "without coincurve":
        monkeypatch.setattr(signatures, "_FastKey", None)
    signatures.public_key.cache_clear()
    yield
    signatures.public_key.cache_clear()


def signed(secret):
    """A key's x and y, and the r and low s of its signature."""
    key = ec.derive_private_key(secret, ec.SECP256K1())
    der = key.sign(MESSAGE, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
    r, s = utils.decode_dss_signature(der)
    point = key.public_key().public_numbers()
    return point.x, point.y, r, min(s, ORDER - s)


def pair(first, second):
    return first.to_bytes(32) + second.to_bytes(32)


@vectors.needs_vectors
def test_public_vectors():
    vectors.test_signatures_in_both_key_forms()
    vectors.test_did_keys()


def test_good_signatures_pass_with_either_form_of_the_key():
    random = Random(2)
    cases = [signed(random.randrange(1, ORDER)) for _ in range(400)]
    assert any(min(r, s) < 2**247 for _, _, r, s in cases)  # DER drops a leading zero
    for x, y, r, s in cases:
        short = PublicKey(Curve.K256, bytes([2 + y % 2]) + x.to_bytes(32))
        long = PublicKey(Curve.K256, b"\x04" + pair(x, y))
        assert short.multikey == long.multikey
        assert short.verifies(MESSAGE, pair(r, s))
        assert not long.verifies(MESSAGE + b"!", pair(r, s))


def test_only_the_compact_form_with_a_low_s_passes():
    x, y, r, s = signed(7)
    key = PublicKey(Curve.K256, b"\x04" + pair(x, y))
    assert key.verifies(MESSAGE, pair(r, s))
    numbers = [(r, ORDER - s), (0, s), (r, 0), (0, 0), (ORDER, s), (2**256 - 1, s), (r, s + 1)]
    others = [utils.encode_dss_signature(r, s), pair(r, s) + b"\0", pair(r, s)[:-1], b""]
    for signature in [*(pair(*both) for both in numbers), *others]:
        assert not key.verifies(MESSAGE, signature), signature.hex()


def test_what_is_not_a_point_is_refused():
    x, y, _, _ = signed(7)
    hybrid = bytes([6 + y % 2]) + pair(x, y)
    off_the_curve = [b"\x04" + pair(x, y + 1), b"\x02" + (5).to_bytes(32), b"\x02" + b"\xff" * 32]
    for point in [b"", b"\0", b"\x04" + x.to_bytes(32), hybrid, *off_the_curve]:
        with pytest.raises(ValueError):  # noqa: PT011 (each library has its own words)
            PublicKey(Curve.K256, point)
