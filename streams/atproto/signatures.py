"""Public keys on the two curves of the protocol, and their signatures."""

from collections.abc import Callable
from enum import Enum
from functools import lru_cache

import libipld

from streams.atproto.errors import Fault, Invalid, quoted

try:
    from coincurve import PublicKey as _FastKey
except ImportError:  # it is only installed where it has wheels
    _FastKey = None  # type: ignore[assignment,misc]

_Verifier = Callable[[bytes, bytes], bool]  # takes a DER signature and the message


class Curve(Enum):
    """The value is the curve's multikey prefix."""

    K256 = b"\xe7\x01"
    P256 = b"\x80\x24"


_ORDERS = {
    Curve.K256: 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141,
    Curve.P256: 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
}


class PublicKey:
    """A signing key. Get one from `public_key` or `legacy_key`."""

    __slots__ = ("_highest_s", "_verify", "multikey")

    def __init__(self, curve: Curve, point: bytes) -> None:
        """Raises ValueError unless `point`, compressed or not, lies on `curve`."""
        compressed, self._verify = _load(curve, point)
        self._highest_s = (_ORDERS[curve] // 2).to_bytes(32)
        self.multikey: str = libipld.encode_multibase("z", curve.value + compressed)

    def verifies(self, message: bytes, signature: bytes) -> bool:
        """True if `signature` is r and a low s, 32 bytes each, over the SHA-256 of `message`."""
        r, s = signature[:32], signature[32:]
        if len(signature) != 64 or s > self._highest_s:
            return False
        integers = _der_integer(r) + _der_integer(s)
        return self._verify(b"\x30%c%b" % (len(integers), integers), message)

    def __reduce__(self) -> tuple[Callable[[str], "PublicKey"], tuple[str]]:
        return public_key, (self.multikey,)

    def __repr__(self) -> str:
        return f"public_key({self.multikey!r})"


@lru_cache(maxsize=2**15)
def public_key(multikey: str) -> PublicKey:
    """The key in a multikey, with or without `did:key:` before it."""
    try:
        raw = _from_base58(multikey.removeprefix("did:key:"))
        if len(raw) == 35:
            return PublicKey(Curve(raw[:2]), raw[2:])
    except ValueError:
        pass
    raise Invalid(Fault.BAD_KEY, f"{quoted(multikey)} is not a k256 or p256 multikey.")


def legacy_key(curve: Curve, multibase: str) -> PublicKey:
    """The key in the older form: a bare point, whose curve is named elsewhere."""
    try:
        return PublicKey(curve, _from_base58(multibase))
    except ValueError:
        raise Invalid(
            Fault.BAD_KEY, f"{quoted(multibase)} is not a {curve.name.lower()} key."
        ) from None


def _from_base58(text: str) -> bytes:
    if not text.startswith("z") or len(text) > 100:  # decoding takes quadratic time
        raise ValueError(text)
    return libipld.decode_multibase(text)[1]


def _der_integer(number: bytes) -> bytes:
    number = number.lstrip(b"\x00")
    if not number or number[0] > 127:
        number = b"\x00" + number
    return b"\x02%c%b" % (len(number), number)


def _load(curve: Curve, point: bytes) -> tuple[bytes, _Verifier]:
    if not point.startswith((b"\x02", b"\x03", b"\x04")):
        raise ValueError(point)  # only libsecp256k1 would take X9.62's hybrid form
    if curve is Curve.K256 and _FastKey is not None:
        key = _FastKey(point)
        return key.format(), key.verify
    return _load_with_openssl(curve, point)


def _load_with_openssl(curve: Curve, point: bytes) -> tuple[bytes, _Verifier]:
    # Few accounts use p256, and OpenSSL costs each process memory and start-up time.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    named = ec.SECP256K1() if curve is Curve.K256 else ec.SECP256R1()
    key = ec.EllipticCurvePublicKey.from_encoded_point(named, point)
    algorithm = ec.ECDSA(hashes.SHA256())

    def verify(signature: bytes, message: bytes) -> bool:
        try:
            key.verify(signature, message, algorithm)
        except InvalidSignature:
            return False
        return True

    form = serialization.PublicFormat.CompressedPoint
    return key.public_bytes(serialization.Encoding.X962, form), verify
