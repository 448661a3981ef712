"""Signing keys on both curves. Signatures are deterministic, so a seed fixes every byte."""

from functools import cached_property
from random import Random
from typing import Literal

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

try:
    from coincurve import PrivateKey as _FastKey
except ImportError:  # it is only installed where it has wheels
    _FastKey = None  # type: ignore[assignment,misc]

Curve = Literal["k256", "p256"]

_ORDERS = {
    "k256": 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141,
    "p256": 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
}
_MULTICODECS = {"k256": b"\xe7\x01", "p256": b"\x80\x24"}
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


class SigningKey:
    def __init__(self, curve: Curve, random: Random) -> None:
        self.curve = curve
        secret = random.randrange(1, _ORDERS[curve])
        named = ec.SECP256K1() if curve == "k256" else ec.SECP256R1()
        self._key: _FastKey | ec.EllipticCurvePrivateKey = (
            _FastKey(secret.to_bytes(32))
            if curve == "k256" and _FastKey is not None
            else ec.derive_private_key(secret, named)
        )

    def sign(self, message: bytes) -> bytes:
        """ECDSA over SHA-256: r, then the low s."""
        if not isinstance(self._key, ec.EllipticCurvePrivateKey):
            der = self._key.sign(message)
        else:
            der = self._key.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
        r, s = decode_dss_signature(der)
        return r.to_bytes(32) + min(s, _ORDERS[self.curve] - s).to_bytes(32)

    @cached_property
    def point(self) -> tuple[int, int]:
        if not isinstance(self._key, ec.EllipticCurvePrivateKey):
            return self._key.public_key.point()
        numbers = self._key.public_key().public_numbers()
        return numbers.x, numbers.y


def multikey(curve: Curve, point: tuple[int, int]) -> str:
    """A public key as a `Multikey` entry spells it: the curve's code and the compressed point."""
    x, y = point
    return _multibase(_MULTICODECS[curve] + bytes((2 + y % 2,)) + x.to_bytes(32))


def legacy_key(point: tuple[int, int]) -> str:
    """A public key as the 2019 entry types spell it: the bare, uncompressed point."""
    x, y = point
    return _multibase(b"\x04" + x.to_bytes(32) + y.to_bytes(32))


def _multibase(data: bytes) -> str:
    # Neither form starts with a zero byte, which base58 would have to spell out.
    number, digits = int.from_bytes(data), ""
    while number:
        number, digit = divmod(number, 58)
        digits = _BASE58[digit] + digits
    return "z" + digits
