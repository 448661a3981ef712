"""Verifying an export or ranges, and cutting the wanted records into pages. No I/O, no clock."""

from collections.abc import Callable

from pydantic import BaseModel

from streams.atproto.data.car import Buffer
from streams.atproto.data.cid import cid_bytes, cid_text
from streams.atproto.data.records import record_json
from streams.atproto.errors import Fault, Invalid, quoted
from streams.atproto.repo.exports import Export, RecordRun, open_commit_among, open_export
from streams.atproto.repo.mst import Lookup
from streams.atproto.repo.ranges import Subtree
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future, is_path
from streams.hosts.model.wanted_keys import ranges_of
from streams.pages import Page
from streams.scope import Filter

PAGE_BYTES = 512 << 10
MAX_BAD_RECORDS = 20
_RECORD_OVERHEAD = 44  # a CID, and CBOR's three headers
_KEY_CHARACTERS = "-./0123456789:ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~"
_MAX_RECORD_KEY = 512
_BELOW_ALL_PATHS = "-"

Keep = Callable[[bytes], object]


class ExportSpec(BaseModel):
    """What an export must be, and what is wanted of it."""

    did: str
    job: int
    key: str
    filter: Filter
    now: float
    paths: list[str] = []  # in order: only these are wanted
    # For a read by ranges: its commit, and the bytes of its blocks.
    commit: str = ""
    size: int = 0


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


def paginate(order: ExportSpec, car: Buffer, keep: Keep) -> Report:
    """Hand each encoded page to `keep`. None is verified until a report comes with no fault."""
    try:
        export = open_export(car, order.did, public_key(order.key))
        if order.paths:
            export = export.within(ranges_of(order.filter, order.paths), damaged=False)
        return _cut(order, export, keep)
    except Invalid as error:
        return Report(fault=error.fault, detail=str(error))


def paginate_ranges(order: ExportSpec, lookup: Lookup, keep: Keep) -> Report:
    """The same for a read by ranges, which has fetched every block that its host has."""
    try:
        root, key = cid_bytes(order.commit), public_key(order.key)
        export = open_commit_among(root, lookup, order.size, order.did, key)
        return _cut(order, export.within(ranges_of(order.filter, order.paths), damaged=True), keep)
    except Invalid as error:
        return Report(fault=error.fault, detail=str(error))


def just_below(path: str) -> str:
    """A key below `path` with no record's path between the two."""
    last = _KEY_CHARACTERS.index(path[-1])
    if not last:
        return path[:-1]
    longest = path.index("/") + 1 + _MAX_RECORD_KEY
    return (path[:-1] + _KEY_CHARACTERS[last - 1]).ljust(longest, _KEY_CHARACTERS[-1])


def _cut(order: ExportSpec, export: Export, keep: Keep) -> Report:
    if is_far_future(export.commit.rev, order.now):
        raise Invalid(Fault.FUTURE_REV, f"Its rev, {export.commit.rev}, lies in the future.")
    pager = _Pager(order, export, keep)
    if order.paths:
        pager.cut_paths()
    elif order.commit:
        pager.cut_ranges()
    else:
        pager.cut_collections()
    report = pager.report
    for path in export.bad_paths:
        report.note(Fault.BAD_RECORD, f"The key {quoted(path)} is not a record's path.")
    report.bad_record_count += export.bad_path_count - len(export.bad_paths)
    return report


class _Pager:
    def __init__(self, order: ExportSpec, export: Export, keep: Keep) -> None:
        self.report = Report()
        self._order = order
        self._export = export
        self._keep = keep
        self._size = 0  # of the page
        self._holes = 0  # how many of the export's lie behind
        self._adrift = False  # the last hole ends at no path, so the next record must end it
        self._page = Page(
            did=order.did,
            job=order.job,
            commit=cid_text(export.commit.cid),
            rev=export.commit.rev,
            root=cid_text(export.commit.root),
            number=0,
            after="",
            upto=None,
            paths=[],
            cids=[],
            records=[],
            collections=[],
        )

    def cut_paths(self) -> None:
        """A page for each wanted path, which is empty if the repo has no record there."""
        page, wanted, export = self._page, self._order.paths, self._export
        records = export.records()
        record = next(records, None)
        for path in wanted:
            if export.holes:
                node = cid_text(export.holes[0].cid)
                raise Invalid(Fault.INCOMPLETE, f"Tree node {node} is missing or broken.")
            if record and record[0] == path:
                self._add(path, record[1], self._json(path, record[2]))
                record = next(records, None)
            page.after = just_below(path)
            if path == wanted[-1]:
                page.last, page.partial, page.damage = True, True, self._damage()
            self._send(path)

    def cut_collections(self) -> None:
        """Pages of a whole export, which tile the key space."""
        collections: dict[str, None] = {}
        for run in self._export.json_runs(self._order.filter.wants):
            collections[run.collection] = None
            for path, error in run.faults:
                self.report.note(error.fault, f"{path}: {error}")
            self._add_run(run)
        self._page.collections = list(collections)
        self._send(None)

    def _add_run(self, run: RecordRun) -> None:
        page, size = self._page, run.size + len(run.paths) * _RECORD_OVERHEAD
        if self._size + size < PAGE_BYTES:
            page.paths += run.paths
            page.cids += run.cids
            page.records += run.records
            self._size += size
        else:  # the page ends within it
            for row in zip(run.paths, run.cids, run.records, strict=True):
                self._add(*row)

    def cut_ranges(self) -> None:
        """Pages that tile the key space, but for the keys that a lost node may hold."""
        order, page, holes = self._order, self._page, self._export.holes
        collections: list[str] = []
        prefix, wanted = " ", False
        for path, cid, block in self._export.records():
            if holes:
                self._pass_holes(path)
            if not path.startswith(prefix):
                collection = path[: path.index("/")]
                collections.append(collection)
                prefix, wanted = collection + "/", order.filter.wants(collection)
            if wanted:
                self._add(path, cid, self._json(path, block))
        self._pass_holes("")
        filtered = order.filter.nothing or bool(order.filter.patterns)
        page.partial = bool(holes) or filtered
        page.collections, page.damage, page.last = collections, self._damage(), self._adrift
        self._send(page.after if self._adrift else None)

    def _json(self, path: str, block: bytes) -> bytes | None:
        if not block:
            self.report.note(Fault.INCOMPLETE, f"{path}: its host has lost the record.")
            return None
        try:
            return record_json(block)
        except Invalid as error:
            self.report.note(error.fault, f"{path}: {error}")
            return None

    def _add(self, path: str, cid: bytes, record: bytes | None) -> None:
        page = self._page
        if self._size >= PAGE_BYTES:
            self._send(page.paths[-1])
        page.paths.append(path)
        page.cids.append(cid)
        page.records.append(record)
        self._size += len(path) + _RECORD_OVERHEAD + len(record or b"")

    def _pass_holes(self, next_path: str) -> None:
        for hole in self._export.holes[self._holes :]:
            self._holes += 1
            self._skip(hole)
        if self._adrift and next_path:
            self._page.after, self._adrift = just_below(next_path), False

    def _skip(self, hole: Subtree) -> None:
        page = self._page
        low, high = hole.low[:-1].decode("latin-1"), hole.high.decode("latin-1")
        if not self._adrift:
            known = [page.after, *page.paths[-1:], low if is_path(low) else _BELOW_ALL_PATHS]
            self._send(max(known))
        self._adrift = not is_path(high)
        if not self._adrift:
            page.after = max(page.after, just_below(high))
        detail = f"Tree node {cid_text(hole.cid)} is lost or broken, after {quoted(low)}."
        self.report.note(Fault.INCOMPLETE, detail)

    def _send(self, upto: str | None) -> None:
        page = self._page
        page.upto = upto
        self._keep(page.encode())
        page.number, page.after, self._size = page.number + 1, upto or "", 0
        del page.paths[:], page.cids[:], page.records[:]

    def _damage(self) -> str:
        records, nodes = self._export.lost_records, len(self._export.holes)
        lost = [f"the value of {records:,} of its records"] if records else []
        if nodes:
            lost.append(f"{nodes:,} of its tree's nodes, with whatever records lie under them")
        return f"Its host has lost {' and '.join(lost)}." if lost else ""
