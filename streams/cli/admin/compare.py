"""Two copies of a repo: one fetched afresh, and the one that `events` folds to."""

import asyncio
import mmap
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import json

from streams.atproto.data.cid import CBOR_PREFIX, cid_bytes, cid_text
from streams.atproto.data.records import UNSAFE_NUMBER_MARK, record_json
from streams.atproto.did_documents import DidDocument, parse_document
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_DOCUMENT_BYTES
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key
from streams.cli.admin.host_jobs import Answer, HostJobs
from streams.consumer.events import Bodies, did_of
from streams.messages import Correct, Head, Page
from streams.net.client import MAX_REDIRECTS, Client
from streams.net.outcomes import Failure, Outcome
from streams.net.urls import document_url, xrpc
from streams.repos.audit.topic_copy import Held, value_digest
from streams.repos.sync.history import key_time
from streams.repos.tables.records import END
from streams.runtime.api.step import partition_for
from streams.runtime.kafka.reader import Reader
from streams.scope import Filter
from streams.settings import Settings

_NOT_SERVED = ("RepoNotFound", "RepoDeactivated", "RepoTakendown", "RepoSuspended")
_CORRECTED_AT_ONCE = 2000
# In the index, it makes the next export send the record again.
_NO_RECORDS_CID = cid_text(CBOR_PREFIX + bytes(32))
STATUS_WRONG = {
    True: "the topic has the account's status wrong: its PDS serves it",
    False: "the topic has the account's status wrong: its PDS does not serve it",
}


class FetchFailed(Exception):
    """A repo could not be fetched and verified. The text is a phrase that says why."""


class Difference(NamedTuple):
    path: str  # empty for the account itself
    problem: str
    # What a `Correct` must say that the topic has: a CID, or the account's handle and status.
    held: str | None = None


@dataclass
class Comparison:
    did: str
    records: int = 0
    differences: list[Difference] = field(default_factory=list)
    error: str = ""
    more: int = 0  # differences that are not listed

    @property
    def result(self) -> Literal["same", "differs", "unchecked"]:
        return "differs" if self.differences else "unchecked" if self.error else "same"

    def add(self, differences: Iterable[Difference], limit: int) -> None:
        for difference in differences:
            if len(self.differences) < limit:
                self.differences.append(difference)
            else:
                self.more += 1


def corrections(comparison: Comparison) -> Iterator[Correct]:
    """The orders that mend a repo's differences."""
    for first in range(0, len(comparison.differences), _CORRECTED_AT_ONCE):
        held = {e.path: e.held for e in comparison.differences[first : first + _CORRECTED_AT_ONCE]}
        announced = held.pop("", None)
        yield Correct(did=comparison.did, records=held, announced=announced)


class Fetched(NamedTuple):
    """A record that the repo has, in a wanted collection. `value` is a `value_digest`."""

    cid: bytes
    value: bytes
    cid_will_do: bool  # format 1 gave no value for a record with a float or a large integer
    kept: bool  # by `--where`
    due: bool  # and known not to be history that `--backfill none` leaves out


class Wanted(NamedTuple):
    """Which records of one repo the topic should hold."""

    filter: Filter
    history_until: str = ""  # as in `RepoView`

    def among(self, rows: Iterable[tuple[str, bytes, bytes | None]]) -> dict[str, Fetched]:
        """Of these paths, each with its CID and its JSON."""
        now, until = time.time(), self.history_until
        found = {}
        for path, cid, record in rows:
            kept = self.filter.keeps(path.partition("/")[0], record)
            due = kept and (not until or key_time(path, now) > until)
            unsafe = (record or b"").endswith(UNSAFE_NUMBER_MARK)
            found[path] = Fetched(cid, value_digest(record), unsafe, kept, due)
        return found

    def on_page(self, page: Page) -> dict[str, Fetched]:
        return self.among(zip(page.paths, page.cids, page.records, strict=True))


def judge(path: str, held: Held | None, true: Fetched | None) -> Difference | None:
    """How the topic is wrong at a path. Of a record whose value is lost, only the CID is known."""
    if held is None:
        return Difference(path, "missing from the topic") if true and true.due else None
    if true is None:
        return Difference(path, "in the topic, but not in the repo", cid_text(held.cid))
    if not true.kept:
        return Difference(path, "in the topic, but left out by --where", cid_text(held.cid))
    if held.cid != true.cid:
        return Difference(path, "the topic has another version", cid_text(held.cid))
    if true.value in (b"", held.value) or (true.cid_will_do and not held.value):
        return None
    wrong = "a value that does not match its CID" if held.value else "its CID but not its value"
    return Difference(path, f"the topic has {wrong}", _NO_RECORDS_CID)


@dataclass
class FetchedRepo:
    """A repo as it was fetched."""

    active: bool = True
    records: dict[str, Fetched] = field(default_factory=dict)
    # The ranges of paths (after, upto] that its host has lost.
    holes: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Copy:
    """A repo as the topic has it."""

    active: bool = True
    records: dict[str, Held] = field(default_factory=dict)
    announced: str = ""  # the handle and status

    def differences(self, truth: FetchedRepo) -> Iterator[Difference]:
        """How this copy is wrong. An inactive account's records may be stale."""
        if truth.active and self.announced.endswith((" takendown", " suspended")):
            return  # a relay may take down what the PDS serves
        if self.active != truth.active and (truth.active or self.records):
            yield Difference("", STATUS_WRONG[truth.active], self.announced)
        if not truth.active:
            return
        for path in [*truth.records, *sorted(self.records.keys() - truth.records.keys())]:
            found = judge(path, self.records.get(path), truth.records.get(path))
            if found and not any(after < path <= upto for after, upto in truth.holes):
                yield found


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
    event = json.decode(body)
    if event["type"] == "identity":
        copy.active = event["identity"]["is_active"]
        copy.announced = "{handle} {status}".format_map(event["identity"])
    elif event["type"] == "record":
        change = event["record"]
        path = f"{change['collection']}/{change['rkey']}"
        if change["action"] == "delete":
            copy.records.pop(path, None)
        else:
            value = value_digest(json.encode(change.get("record")))
            copy.records[path] = Held(cid_bytes(change["cid"]), value)


async def fetch(
    client: Client, settings: Settings, did: str, wanted: Wanted, jobs: HostJobs, partition: int
) -> FetchedRepo:
    """Resolve `did`, and download and verify its repo. Raises `FetchFailed`.

    If its host gives no whole export, the running instance is asked, which can read by ranges.
    """
    try:
        document = await _resolve(client, settings, did)
        if document is None:
            return FetchedRepo(active=False)
        if not (document.key and document.pds):
            raise FetchFailed("its DID document lacks a signing key or a PDS")
        try:
            return await _export(client, settings, did, document.pds, document.key, wanted)
        except (FetchFailed, Invalid) as error:
            if isinstance(error, Invalid) and error.fault is Fault.BAD_SIGNATURE:
                raise
            answers = jobs.answers(iter([(did, document.pds, document.key)]), partition)
            if truth := await _from_pages(answers, wanted):
                return truth
            raise
    except Invalid as error:
        raise FetchFailed(str(error).rstrip(".")) from None


async def _export(
    client: Client, settings: Settings, did: str, pds: str, key: str, wanted: Wanted
) -> FetchedRepo:
    with tempfile.TemporaryDirectory(prefix="standpipe-") as folder:
        path = Path(folder, "export.car")
        url = xrpc(pds, "com.atproto.sync.getRepo", did=did)
        outcome = await _download(client, settings, url, path)
        if not isinstance(outcome, Failure) and outcome.error in _NOT_SERVED:
            return FetchedRepo(active=False)
        if isinstance(outcome, Failure) or outcome.status != 200:
            raise FetchFailed(f"{pds} gave no export: {outcome.detail}")
        if not outcome.size:
            raise FetchFailed(f"{pds} gave an empty export")
        return await asyncio.to_thread(_read, path, did, key, wanted)


async def _from_pages(answers: AsyncIterator[Answer], wanted: Wanted) -> FetchedRepo | None:
    truth, upto = FetchedRepo(), ""
    async for answer in answers:
        if not isinstance(answer, Page):
            return FetchedRepo(active=False) if isinstance(answer, Head) else None
        if not answer.number:
            truth, upto = FetchedRepo(), ""
        if answer.after != upto:
            truth.holes.append((upto, answer.after))
        upto = answer.upto or END
        truth.records |= wanted.on_page(answer)
    if upto != END:
        truth.holes.append((upto, END))
    return truth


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


def _read(path: Path, did: str, key: str, wanted: Wanted) -> FetchedRepo:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        rows = (
            (name, cid, _value(block))
            for name, cid, block in open_export(data, did, public_key(key)).records()
            if wanted.filter.wants(name.partition("/")[0])
        )
        return FetchedRepo(records=wanted.among(rows))


def _value(block: bytes) -> bytes | None:
    try:
        return record_json(block)
    except Invalid:
        return None  # the topic has such a record's CID alone
