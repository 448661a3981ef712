"""What a DID document says about an account: its key, its PDS and the handle it claims."""

from typing import Any, NamedTuple

import orjson

from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.atproto.origins import origin
from streams.atproto.signatures import Curve, legacy_key, public_key
from streams.atproto.syntax import is_handle

_LEGACY_TYPES = {
    "EcdsaSecp256k1VerificationKey2019": Curve.K256,
    "EcdsaSecp256r1VerificationKey2019": Curve.P256,
}


class DidDocument(NamedTuple):
    did: str
    key: str | None  # as a multikey, whichever form the document had
    pds: str | None  # an origin; whether it may be contacted is the HTTP guard's decision
    handle: str | None  # in lower case, and only claimed


def parse_document(did: str, body: bytes) -> DidDocument:
    """Read the document that was served for `did`.

    Of each part the first matching entry counts, and gives None if it is unusable.
    Raises `Invalid` if the body is too large, is not JSON or belongs to another DID.
    """
    if len(body) > MAX_DOCUMENT_BYTES:
        raise Invalid(
            Fault.TOO_LARGE, f"The DID document is larger than {MAX_DOCUMENT_BYTES:,} bytes."
        )
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise Invalid(Fault.BAD_DOCUMENT, "The DID document is not JSON.") from None
    if type(document) is not dict or document.get("id") != did:
        raise Invalid(Fault.BAD_DOCUMENT, f"The DID document is not that of {did}.")
    return DidDocument(did, _key(did, document), _pds(did, document), _handle(document))


def _key(did: str, document: dict[str, Any]) -> str | None:
    for method in _entries(document, "verificationMethod", did, "#atproto"):
        kind, text = method.get("type"), method.get("publicKeyMultibase")
        if method.get("controller") != did or kind not in ("Multikey", *_LEGACY_TYPES):
            continue
        if type(text) is not str:
            return None
        try:
            key = public_key(text) if kind == "Multikey" else legacy_key(_LEGACY_TYPES[kind], text)
        except Invalid:
            return None
        return key.multikey
    return None


def _pds(did: str, document: dict[str, Any]) -> str | None:
    for service in _entries(document, "service", did, "#atproto_pds"):
        if service.get("type") != "AtprotoPersonalDataServer":
            continue
        url = service.get("serviceEndpoint")
        if type(url) is not str or not url.lower().startswith(("https://", "http://")):
            return None
        try:
            return origin(url)
        except Invalid:
            return None
    return None


def _handle(document: dict[str, Any]) -> str | None:
    for alias in _array(document, "alsoKnownAs"):
        if type(alias) is str and alias.startswith("at://") and is_handle(alias[5:]):
            return alias[5:].lower()
    return None


def _entries(document: dict[str, Any], field: str, did: str, fragment: str) -> list[dict[str, Any]]:
    ids = (fragment, did + fragment)
    return [
        item for item in _array(document, field) if type(item) is dict and item.get("id") in ids
    ]


def _array(document: dict[str, Any], field: str) -> list[Any]:
    value = document.get(field)
    return value if type(value) is list else []
