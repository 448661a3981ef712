"""Verifying an export and cutting its wanted records into pages. No I/O, no clock."""

from collections.abc import Callable

from pydantic import BaseModel

from streams.atproto.data.car import Buffer
from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.errors import Fault, Invalid, quoted
from streams.atproto.repo.exports import Export, open_export
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future
from streams.messages import Page
from streams.scope import Filter

PAGE_BYTES = 512 << 10
MAX_BAD_RECORDS = 20
_RECORD_OVERHEAD = 44  # a CID, and CBOR's three headers


class ExportSpec(BaseModel):
    """What an export must be, and what is wanted of it."""

    did: str
    job: int
    key: str
    filter: Filter
    now: float


class BadRecord(BaseModel):
    fault: Fault
    detail: str


class Report(BaseModel):
    """With a `fault` the export is refused. `bad_records` are the first that cannot be read."""

    fault: Fault | None = None
    detail: str = ""
    bad_records: list[BadRecord] = []
    bad_record_count: int = 0

    def note(self, fault: Fault, detail: str) -> None:
        self.bad_record_count += 1
        if len(self.bad_records) < MAX_BAD_RECORDS:
            self.bad_records.append(BadRecord(fault=fault, detail=detail))


def verify(order: ExportSpec, car: Buffer) -> tuple[list[bytes], Report]:
    """All pages of an export, in memory; none if it is refused."""
    pages: list[bytes] = []
    report = paginate(order, car, pages.append)
    return [] if report.fault else pages, report


def paginate(order: ExportSpec, car: Buffer, keep: Callable[[bytes], object]) -> Report:
    """Hand each encoded page to `keep`. None is verified until a report comes with no fault."""
    try:
        export = open_export(car, order.did, public_key(order.key))
        if is_far_future(export.commit.rev, order.now):
            raise Invalid(Fault.FUTURE_REV, f"Its rev, {export.commit.rev}, lies in the future.")
        report = _cut(order, export, keep)
    except Invalid as error:
        return Report(fault=error.fault, detail=str(error))
    for path in export.bad_paths:
        report.note(Fault.BAD_RECORD, f"The key {quoted(path)} is not a record's path.")
    report.bad_record_count += export.bad_path_count - len(export.bad_paths)
    return report


def _cut(order: ExportSpec, export: Export, keep: Callable[[bytes], object]) -> Report:
    report, commit = Report(), export.commit
    paths: list[str] = []
    cids: list[bytes] = []
    records: list[bytes | None] = []
    page = Page(
        did=order.did,
        job=order.job,
        commit=cid_text(commit.cid),
        rev=commit.rev,
        root=cid_text(commit.root),
        number=0,
        after="",
        upto=None,
        paths=paths,
        cids=cids,
        records=records,
        collections=[],
    )
    collections: list[str] = []
    prefix, wanted, bytes_left = " ", False, PAGE_BYTES
    for path, cid, block in export.records():
        if not path.startswith(prefix):
            collection = path[: path.index("/")]
            collections.append(collection)
            prefix, wanted = collection + "/", order.filter.wants(collection)
        if not wanted:
            continue
        if bytes_left <= 0:
            page.upto = paths[-1]
            keep(page.encode())
            page.number, page.after, bytes_left = page.number + 1, page.upto, PAGE_BYTES
            del paths[:], cids[:], records[:]
        paths.append(path)
        cids.append(cid)
        bytes_left -= len(path) + _RECORD_OVERHEAD
        try:
            record = record_json(block)
        except Invalid as error:
            records.append(None)
            report.note(error.fault, f"{path}: {error}")
        else:
            records.append(record)
            bytes_left -= len(record)
    page.upto, page.collections = None, collections
    keep(page.encode())
    return report
