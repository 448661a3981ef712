"""The PLC directory's log of operations.

CIDs and `prev` are real. Signatures are not, and a DID is not the hash of its first operation.
"""

from base64 import urlsafe_b64encode
from functools import partial
from hashlib import sha512
from sys import maxsize
from typing import Any, NamedTuple

import orjson

from streams.simulator.data.cbor import encode
from streams.simulator.data.identifiers import cid_of, cid_text, timestamp
from streams.simulator.data.keys import SigningKey, multikey
from streams.simulator.model.frame_log import FrameLog
from streams.simulator.model.frames import Frame


class PlcIdentity(NamedTuple):
    key: SigningKey
    handle: str | None
    pds: str
    old_form: bool = False
    """Whether a first operation is of the type `create`."""


class PlcLog:
    """Keeps each operation as a line of `/export` in the directory's log, for good."""

    def __init__(self, log: FrameLog) -> None:
        self._log = log
        log.window = maxsize
        self._chains: dict[str, list[str]] = {}
        self.nullified: set[str] = set()

    def record(
        self, did: str, identity: PlcIdentity | None, now: float, *, voids_last: bool = False
    ) -> None:
        """Accept an operation. None is a tombstone."""
        if did.startswith("did:plc:"):
            self._log.defer(partial(self._append, did, identity, now, voids_last))

    def _append(self, did: str, identity: PlcIdentity | None, now: float, voids_last: bool) -> None:
        chain = self._chains.setdefault(did, [])
        if voids_last:
            self.nullified.add(chain.pop())
        operation = _fields(identity, first=not chain) | {"prev": chain[-1] if chain else None}
        signature = sha512(encode([did, self._log.seq])).digest()
        operation["sig"] = urlsafe_b64encode(signature).decode().rstrip("=")
        chain.append(cid_text(cid_of(encode(operation))))
        line = {
            "type": "sequenced_op",
            "did": did,
            "operation": operation,
            "cid": chain[-1],
            "createdAt": timestamp(now),
            "seq": self._log.seq + 1,
        }
        self._log.append(Frame(orjson.dumps(line), None, did), now)


def _fields(identity: PlcIdentity | None, *, first: bool) -> dict[str, Any]:
    if identity is None:
        return {"type": "plc_tombstone"}
    key = "did:key:" + multikey(identity.key.curve, identity.key.point)
    if first and identity.old_form and identity.handle:
        return {
            "type": "create",
            "signingKey": key,
            "recoveryKey": key,
            "handle": identity.handle,
            "service": identity.pds.removeprefix("https://"),
        }
    return {
        "type": "plc_operation",
        "rotationKeys": [key],
        "verificationMethods": {"atproto": key},
        "alsoKnownAs": [f"at://{identity.handle}"] if identity.handle else [],
        "services": {
            "atproto_pds": {"type": "AtprotoPersonalDataServer", "endpoint": identity.pds}
        },
    }
