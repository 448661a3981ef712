"""Two copies of a repo: one fetched afresh, and the one that `events` folds to."""

import asyncio
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import orjson

from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.did_documents import DidDocument, parse_document
from streams.atproto.errors import Invalid
from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key
from streams.consumer.events import Bodies, did_of
from streams.net.client import MAX_REDIRECTS, Client
from streams.net.outcomes import Failure, Outcome
from streams.net.urls import document_url, xrpc
from streams.runtime.api.step import partition_for
from streams.runtime.kafka.reader import Reader
from streams.scope import Filter
from streams.settings import Settings

_NOT_SERVED = ("RepoNotFound", "RepoDeactivated", "RepoTakendown", "RepoSuspended")


class FetchFailed(Exception):
    """A repo could not be fetched and verified. The text is a phrase that says why."""


class RecordEntry(NamedTuple):
    cid: str
    digest: int  # of the value


class Difference(NamedTuple):
    path: str  # empty for the account itself
    problem: str


@dataclass
class Copy:
    active: bool = True
    records: dict[str, RecordEntry] = field(default_factory=dict)

    def differences(self, truth: "Copy") -> Iterator[Difference]:
        """How this copy, from the topic, is wrong. An inactive account's records may be stale."""
        if self.active != truth.active and (truth.active or self.records):
            says = "serves it" if truth.active else "does not serve it"
            yield Difference("", f"the topic has the account's status wrong: its PDS {says}")
        if not truth.active:
            return
        for path, entry in truth.records.items():
            if path not in self.records:
                yield Difference(path, "missing from the topic")
            elif self.records[path].cid != entry.cid:
                yield Difference(path, "the topic has another version")
            elif self.records[path] != entry:
                yield Difference(path, "the topic has a value that does not match its CID")
        for path in sorted(self.records.keys() - truth.records.keys()):
            yield Difference(path, "in the topic, but not in the repo")


def _digest(value: object) -> int:
    return hash(orjson.dumps(value or None, option=orjson.OPT_SORT_KEYS))


class TopicCopies:
    """What `events` folds to for some repos. Each `catch_up` reads on from the last."""

    def __init__(self, reader: Reader, dids: Iterable[str]) -> None:
        self.copies = {did: Copy() for did in dids}
        self._reader = reader
        self._bodies = Bodies()
        self._reached: dict[int, int] = {}

    async def catch_up(self) -> None:
        partitions = {partition_for(did, self._reader.partitions) for did in self.copies}
        start = self._reached or await self._reader.starts()
        end = await self._reader.ends()
        async for batch in self._reader.read({number: start[number] for number in partitions}, end):
            for record in batch:
                copy = self.copies.get(did_of(record.key or b"").decode(errors="replace"))
                if copy and (body := self._bodies.of(record)):
                    _apply(copy, body)
        self._reached = end


def _apply(copy: Copy, body: bytes) -> None:
    event = orjson.loads(body)
    if event["type"] == "identity":
        copy.active = event["identity"]["is_active"]
    elif event["type"] == "record":
        change = event["record"]
        path = f"{change['collection']}/{change['rkey']}"
        if change["action"] == "delete":
            copy.records.pop(path, None)
        else:
            copy.records[path] = RecordEntry(change["cid"], _digest(change.get("record")))


async def fetch(client: Client, settings: Settings, did: str, wanted: Filter) -> Copy:
    """Resolve `did`, and download and verify its repo. Raises `FetchFailed`."""
    try:
        document = await _resolve(client, settings, did)
        if document is None:
            return Copy(active=False)
        if not (document.key and document.pds):
            raise FetchFailed("its DID document lacks a signing key or a PDS")
        with tempfile.TemporaryDirectory(prefix="standpipe-") as folder:
            path = Path(folder, "export.car")
            url = xrpc(document.pds, "com.atproto.sync.getRepo", did=did)
            outcome = await _download(client, settings, url, path)
            if not isinstance(outcome, Failure) and outcome.error in _NOT_SERVED:
                return Copy(active=False)
            if isinstance(outcome, Failure) or outcome.status != 200:
                raise FetchFailed(f"{document.pds} gave no export: {outcome.detail}")
            if not outcome.size:
                raise FetchFailed(f"{document.pds} gave an empty export")
            return await asyncio.to_thread(_read, path, did, document.key, wanted)
    except Invalid as error:
        raise FetchFailed(str(error).rstrip(".")) from None


async def _resolve(client: Client, settings: Settings, did: str) -> DidDocument | None:
    """The DID's document, or None if it has been tombstoned."""
    if not (url := document_url(did, settings.plc)):
        raise FetchFailed("its DID is of a kind that cannot be resolved")
    outcome = await client.follow(url, timeout=settings.stall_timeout, limit=MAX_DOCUMENT_BYTES)
    if not isinstance(outcome, Failure) and outcome.status == 410:
        return None
    if isinstance(outcome, Failure) or not outcome.ok:
        raise FetchFailed(f"its DID does not resolve: {outcome.detail}")
    return parse_document(did, outcome.body)


async def _download(client: Client, settings: Settings, url: str, path: Path) -> Outcome:
    target, via = url, ""
    for _ in range(MAX_REDIRECTS + 1):
        outcome = await client.download(
            target, path, stall=settings.stall_timeout, limit=settings.max_export_bytes, via=via
        )
        if isinstance(outcome, Failure) or not outcome.redirect:
            break
        target, via = outcome.redirect, url
    return outcome


def _read(path: Path, did: str, key: str, wanted: Filter) -> Copy:
    copy = Copy()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for name, cid, block in open_export(data, did, public_key(key)).records():
            if wanted.wants(name.partition("/")[0]):
                copy.records[name] = RecordEntry(cid_text(cid), _digest(_value(block)))
    return copy


def _value(block: bytes) -> object:
    try:
        return orjson.loads(record_json(block))
    except Invalid:
        return None  # the topic has such a record's CID alone
