"""Accounts, their identities, and the truth about them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, Literal

from streams.simulator.data import mst
from streams.simulator.data.cbor import record_json
from streams.simulator.data.identifiers import cid_text
from streams.simulator.data.keys import legacy_key, multikey
from streams.simulator.data.repository import Repository, SignedHead
from streams.simulator.model.hosts import Host
from streams.simulator.model.plc import PlcIdentity, PlcLog

Status = Literal["active", "deactivated", "takendown", "deleted"]

INVALID_HANDLE = "handle.invalid"

_SUITES = {"k256": "secp256k1-2019", "p256": "ecdsa-2019"}
_LEGACY_TYPES = {
    "k256": "EcdsaSecp256k1VerificationKey2019",
    "p256": "EcdsaSecp256r1VerificationKey2019",
}


@dataclass(slots=True)
class Account:
    did: str
    repo: Repository
    pds: Host
    handle: str | None
    """What its document claims; None for an empty `alsoKnownAs`."""
    legacy_document: bool
    listed: bool
    """Whether relays know of it."""
    status: Status = "active"
    tombstoned: bool = False
    left_behind: dict[Host, SignedHead] = field(default_factory=dict)
    """The deactivated copies on the PDSes that it moved away from."""
    taken_down_by: frozenset[Host] = frozenset()
    """The relays that have taken it down themselves."""
    hosted_since: float = -inf

    def head_at(self, host: Host) -> SignedHead:
        return self.left_behind.get(host, self.repo.head)

    def identity(self) -> PlcIdentity:
        return PlcIdentity(self.repo.key, self.handle, self.pds.url, self.legacy_document)

    def status_at(self, host: Host) -> Status | None:
        """What a host says of the account, or None if it knows of none."""
        if host.kind == "relay":
            if host in self.taken_down_by:
                return "takendown"
            return self.status if self.listed else None
        if host is self.pds and self.status == "deleted":
            return "deactivated" if host.profile.inactive_repo == "deactivated" else None
        if host is self.pds:
            return self.status
        return "deactivated" if host in self.left_behind else None

    def document(self) -> dict[str, Any]:
        key = self.repo.key
        context = ["https://www.w3.org/ns/did/v1"]
        if self.legacy_document:
            name, kind, text = "#atproto", _LEGACY_TYPES[key.curve], legacy_key(key.point)
        else:
            name, kind, text = f"{self.did}#atproto", "Multikey", multikey(key.curve, key.point)
            context.append("https://w3id.org/security/multikey/v1")
        return {
            "@context": [*context, f"https://w3id.org/security/suites/{_SUITES[key.curve]}/v1"],
            "id": self.did,
            "alsoKnownAs": [f"at://{self.handle}"] if self.handle else [],
            "verificationMethod": [
                {"id": name, "type": kind, "controller": self.did, "publicKeyMultibase": text}
            ],
            "service": [
                {
                    "id": "#atproto_pds",
                    "type": "AtprotoPersonalDataServer",
                    "serviceEndpoint": self.pds.url,
                }
            ],
        }


@dataclass(slots=True)
class AccountRegistry:
    """Everything that the hosts answer from."""

    pdses: list[Host]
    """Those that `listHosts` names, the offline ones included."""
    plc: PlcLog
    accounts: dict[str, Account] = field(default_factory=dict)
    handles: dict[str, str] = field(default_factory=dict)
    """Where each handle points: the direction that DNS and HTTPS give."""
    first_seen: dict[str, dict[str, None]] = field(default_factory=dict)
    """By collection: the DIDs that ever wrote to it, in the order in which they first did."""

    def note_collections(self, account: Account, collections: Iterable[str]) -> None:
        for collection in collections if account.listed else ():
            self.first_seen.setdefault(collection, {})[account.did] = None

    def resolve(self, handle: str) -> str | None:
        """The DID that a look-up of the handle gives at this moment."""
        account = self.accounts.get(self.handles.get(handle, ""))
        if account and (
            account.status == "active" or account.pds.profile.resolves_inactive_handles
        ):
            return account.did
        return None

    def verified_handle(self, account: Account) -> str:
        if account.handle and self.handles.get(account.handle) == account.did:
            return account.handle
        return INVALID_HANDLE

    def release_handle(self, account: Account) -> None:
        self.handles.pop(self.verified_handle(account), None)


class Truth:
    """An account at one moment: what a correct copy of it holds. Later actions leave it alone."""

    def __init__(self, account: Account, handle: str) -> None:
        self._head = account.repo.head
        self._blocks = account.repo.blocks
        self.did = account.did
        self.pds_status = account.status
        self.taken_down_by = sorted(relay.name for relay in account.taken_down_by)
        overruled = self.taken_down_by and account.status == "active"
        self.status: Status = "takendown" if overruled else account.status
        """For one who follows every relay, and their takedowns."""
        self.active = self.status == "active"
        self.tombstoned = account.tombstoned
        self.handle = handle
        self.pds = account.pds.url
        self.rev = self._head.rev
        self.commit = cid_text(self._head.cid)
        self.root = cid_text(self._head.root.cid)

    @cached_property
    def _entries(self) -> list[tuple[str, bytes]]:
        if self.status == "deleted":
            return []
        return sorted((key.decode(), cid) for key, cid in mst.entries(self._head.root))

    @cached_property
    def cids(self) -> dict[str, str]:
        return {path: cid_text(cid) for path, cid in self._entries}

    @cached_property
    def records(self) -> dict[str, tuple[str, dict[str, Any] | None]]:
        """By path: the CID and the JSON value, which is None for an unreadable record."""
        return {
            path: (self.cids[path], record_json(self._blocks[cid])) for path, cid in self._entries
        }

    @cached_property
    def collections(self) -> list[str]:
        return sorted({path.partition("/")[0] for path, _ in self._entries})
