"""What a consumer of `events` ends up with, and how that differs from the truth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import orjson

from streams.simulator.data.identifiers import tid
from streams.simulator.model.accounts import Truth
from streams.simulator.network import Network

_Json = dict[str, Any]

_COUNTED_REVS = tid(1), tid(10**12)  # sequence numbers, which as times are in January 1970


def _repeats(present: tuple[str, _Json | None], change: _Json) -> bool:
    """The same CID is news only if it brings the value of a block that its host had lost."""
    cid, value = present
    return cid == change["cid"] and (value is not None or change.get("record") is None)


class Fold:
    """Applies events in order.

    A strict fold notes in `violations` every change that came twice or out of order. Turn that
    off for a compacted topic or for at-least-once delivery.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self.records: dict[str, dict[str, tuple[str, _Json | None]]] = defaultdict(dict)
        self.identities: dict[str, _Json] = {}
        self.synced: dict[str, str] = {}
        self.violations: list[str] = []
        self.events = 0
        self.strict = strict
        self._revs: dict[str, str] = {}
        self._unchecked: list[tuple[str, str, str, _Json | None]] = []
        self._untrue: list[str] = []

    def add(self, key: bytes | str | None, value: bytes | str | None) -> None:
        """Apply one Kafka record. A value of None is a tombstone."""
        key = key.decode() if isinstance(key, bytes) else key
        if value is None:
            did, _, path = (key or "").removeprefix("at://").partition("/")
            if self.records.get(did, {}).pop(path, None):
                self._violation(f"{key}: tombstone without a delete")
            return
        event = orjson.loads(value)
        if key and event["type"] == "record":
            uri = "at://{did}/{collection}/{rkey}".format_map(event["record"])
            if key != uri:
                self.violations.append(f"{uri}: under the key {key}")
        self.apply(event)

    def apply(self, event: Mapping[str, Any]) -> None:
        """Apply one parsed event."""
        self.events += 1
        body = event[event["type"]]
        if event["type"] == "record":
            self._apply_record(body)
        elif event["type"] == "identity":
            self.identities[body["did"]] = body
        elif event["type"] == "synced":
            self.synced[body["did"]] = self._revs[body["did"]] = body["rev"]

    def _apply_record(self, change: _Json) -> None:
        did, action, rev = change["did"], change["action"], change["rev"]
        path = f"{change['collection']}/{change['rkey']}"
        present = self.records[did].get(path)
        # History may go back, because backups get restored. Live changes may not.
        # A move to a PDS that counts its revs is the exception: it starts a new history.
        last = self._revs.get(did, "")
        moved = _COUNTED_REVS[0] <= rev < _COUNTED_REVS[1] < last
        if change["live"] and rev < last and not moved:
            self._violation(f"at://{did}/{path}: live rev {rev} after {self._revs[did]}")
        self._revs[did] = rev
        if (action == "create") != (present is None):
            state = "a present" if present else "an absent"
            self._violation(f"at://{did}/{path}: {action} of {state} record")
        elif present and action == "update" and _repeats(present, change):
            self._violation(f"at://{did}/{path}: update to the same CID")
        if action == "delete":
            self.records[did].pop(path, None)
        else:
            self.records[did][path] = change["cid"], change.get("record")
            self._unchecked.append((did, path, change["cid"], change.get("record")))

    def _violation(self, text: str) -> None:
        if self.strict:
            self.violations.append(text)

    def differences(
        self,
        network: Network,
        dids: Iterable[str] | None = None,
        collections: Iterable[str] | None = None,
        *,
        handles: bool = True,
    ) -> list[str]:
        """How the fold differs from the wanted records of `dids`; by default, from everything.

        `collections` are NSIDs or prefixes ending in `.*`. An inactive account's records may be
        stale, but a deleted one's must be gone. Any record that was ever applied and never was
        real is reported, whatever its DID.
        """
        self._check_applied(network)
        patterns = ["*"] if collections is None else list(collections)
        found = list(self._untrue)
        for did in network.dids if dids is None else dids:
            truth = network.truth(did)
            found += self._identity_differences(truth, handles)
            if truth.active or truth.status == "deleted":
                found += self._record_differences(truth, patterns)
        return found

    def _check_applied(self, network: Network) -> None:
        applied, self._unchecked = self._unchecked, []
        for did, path, cid, value in applied:
            if not network.was_real(did, path, cid):
                self._untrue.append(f"at://{did}/{path}: {cid} never was real")
            elif value is None and network.was_lost(did, cid):
                continue
            elif value != (real := network.value(did, cid)):
                self._untrue.append(f"at://{did}/{path}: the value is {value}, not {real}")

    def _identity_differences(self, truth: Truth, handles: bool) -> Iterator[str]:
        identity = self.identities.get(truth.did)
        if identity is None:
            # Nothing need be said of an inactive account of which nothing is held.
            if handles if truth.active else self.records.get(truth.did):
                yield f"{truth.did}: no identity event says that it is {truth.status}"
        elif (identity["status"], identity["is_active"]) != (truth.status, truth.active):
            yield f"{truth.did}: the status is {identity['status']}, not {truth.status}"
        elif handles and truth.active and identity["handle"] != truth.handle:
            yield f"{truth.did}: the handle is {identity['handle']}, not {truth.handle}"

    def _record_differences(self, truth: Truth, patterns: list[str]) -> Iterator[str]:
        collections = {
            name for name in truth.collections if any(fnmatchcase(name, each) for each in patterns)
        }
        wanted = {
            path: cid for path, cid in truth.cids.items() if path.partition("/")[0] in collections
        }
        held = self.records.get(truth.did, {})
        for path, cid in wanted.items():
            if path not in held:
                yield f"at://{truth.did}/{path}: missing"
            elif held[path][0] != cid:
                yield f"at://{truth.did}/{path}: the CID is {held[path][0]}, not {cid}"
        for path in sorted(held.keys() - wanted.keys()):
            yield f"at://{truth.did}/{path}: should not be there"
