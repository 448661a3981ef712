"""The PLC directory's operations: reading the lines of its export, and the documents they make.

The directory is trusted here as it is for a look-up, so an operation's signature is not checked.
Each holds a DID's whole state, and one that voids others comes after them: the last one counts.
"""

import re
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
import orjson
from msgspec.structs import replace

from streams.identity.did.documents import TOMBSTONED, read_answer
from streams.identity.tables import CachedDid, CopiedOperation
from streams.net.outcomes import Reply

PLC_DID = r"^did:plc:[a-z2-7]{24}$"
# The directory takes no larger operation today. An older one that is larger is not copied.
MAX_OPERATION_BYTES = 4000

_is_plc_did = re.compile(PLC_DID).fullmatch
_CONTEXT = ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"]


class _Service(msgspec.Struct, gc=False):
    type: str
    endpoint: str


class _Update(msgspec.Struct, tag="plc_operation", rename="camel", gc=False):
    also_known_as: list[str]
    verification_methods: dict[str, str]
    services: dict[str, _Service]


class _Create(msgspec.Struct, tag="create", rename="camel", gc=False):
    signing_key: str
    handle: str
    service: str


class _Tombstone(msgspec.Struct, tag="plc_tombstone", gc=False):
    pass


class _Line(msgspec.Struct, rename="camel", gc=False):
    seq: Annotated[int, msgspec.Meta(gt=0, lt=2**63 - 1)]
    did: str
    created_at: Annotated[datetime, msgspec.Meta(tz=True)]
    operation: msgspec.Raw


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_operation = msgspec.json.Decoder(_Update | _Create | _Tombstone).decode


class ExportedOperation(NamedTuple):
    seq: int
    at: float
    did: str  # empty if it is no did:plc
    row: str  # a `CopiedOperation`, or empty if this one cannot be copied


def read_line(text: bytes) -> ExportedOperation:
    """Raises `ValueError` if the line does not say where in the export it stands."""
    try:
        line = _decode_line(text)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a numbered operation") from None
    at = line.created_at.timestamp()
    try:
        row = msgspec.json.encode(_state(_decode_operation(line.operation), at))
    except (msgspec.DecodeError, UnicodeError):
        row = b""
    did = line.did if _is_plc_did(line.did) else ""
    return ExportedOperation(
        line.seq, at, did, row.decode() if len(row) <= MAX_OPERATION_BYTES else ""
    )


def _state(operation: _Update | _Create | _Tombstone, at: float) -> CopiedOperation:
    if isinstance(operation, _Update):
        services = {name: (each.type, each.endpoint) for name, each in operation.services.items()}
        return CopiedOperation(
            at, operation.also_known_as, operation.verification_methods, services
        )
    if isinstance(operation, _Tombstone):
        return CopiedOperation(at, tombstone=True)
    alias, pds = operation.handle, operation.service
    if not alias.startswith("at://"):
        alias = "at://" + alias.removeprefix("http://").removeprefix("https://")
    if not pds.startswith(("http://", "https://")):
        pds = f"https://{pds}"
    services = {"atproto_pds": ("AtprotoPersonalDataServer", pds)}
    return CopiedOperation(at, [alias], {"atproto": operation.signing_key}, services)


def answer_from(did: str, operation: CopiedOperation, now: float) -> CachedDid:
    """What a look-up would find while this is the DID's last operation, by the same checks."""
    if operation.tombstone:
        return replace(TOMBSTONED, operation_at=operation.at)
    document = {
        "@context": _CONTEXT,
        "id": did,
        "alsoKnownAs": operation.aliases,
        "verificationMethod": [
            {
                "id": f"{did}#{name}",
                "type": "Multikey",
                "controller": did,
                "publicKeyMultibase": key.removeprefix("did:key:"),
            }
            for name, key in operation.keys.items()
        ],
        "service": [
            {"id": f"#{name}", "type": kind, "serviceEndpoint": endpoint}
            for name, (kind, endpoint) in operation.services.items()
        ],
    }
    found = read_answer(did, Reply("", 200, body=orjson.dumps(document)), now)
    found.operation_at = operation.at
    return found
