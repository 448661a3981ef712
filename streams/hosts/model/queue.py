"""Each host's queue. Every request, whether for a repo, a listing or a probe, is a row in it."""

from collections.abc import Collection, Container
from enum import StrEnum

from pydantic import Field

from streams.hosts.context import HostsContext
from streams.hosts.model.methods import Manner, Way, backfill_ways, served_first
from streams.messages import MAX_HINT_PATHS, Cause, Priority
from streams.net.urls import xrpc
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import SEP, Counters, Row, stamp
from streams.runtime.api.step import Step, Table
from streams.scope import BackfillMethod, Filter


class WorkKind(StrEnum):
    DESCRIBE = "describe"
    HEAD = "head"
    EXPORT = "export"
    RANGE = "range"
    PAGE = "page"
    PROBE = "probe"


class Lane(StrEnum):
    """Exports, hints' ranges and small requests wait apart: each may be held up alone."""

    PROBE = "probe"
    SMALL = "calls"
    EXPORTS = "exports"
    RANGES = "ranges"
    AWAITING_PROBE = "doubted"  # failed again, and waits for a probe to show whose fault that is


JOB_KINDS = (WorkKind.DESCRIBE, WorkKind.HEAD, WorkKind.EXPORT, WorkKind.RANGE)
JOB_LANES = (Lane.RANGES, Lane.SMALL, Lane.EXPORTS)
_LANES = {WorkKind.EXPORT: Lane.EXPORTS, WorkKind.RANGE: Lane.RANGES, WorkKind.PROBE: Lane.PROBE}
_WAYS = {
    WorkKind.DESCRIBE: (Way.DESCRIBE, Way.RANGES),
    WorkKind.HEAD: (Way.STATUS, Way.LATEST_COMMIT, Way.RANGES),
    WorkKind.RANGE: (Way.RANGES, Way.EXPORT),
}
_WITNESSES = 20  # repos asked for, to find one that is active


class Work(Row):
    kind: WorkKind
    name: str = ""  # a DID, or a listing's key
    id: int = 0
    priority: Priority = Priority.BULK
    queued_at: float
    key: str = ""
    filter: Filter = Filter()
    url: str = ""  # unless it is the kind's first request to the host that holds the row
    via: str = ""  # the URL at another host that redirected here
    hops: int = 0
    timeouts: int = 0
    error: str = ""  # why it awaits a probe
    known_active: bool = False  # a head check that has its status and now needs the commit
    status_only: bool = False  # a head check that needs no commit
    said_empty: bool = False  # `describeRepo` showed no collection, which ranges are to confirm
    paths: list[str] = Field(
        default_factory=list, max_length=MAX_HINT_PATHS
    )  # of a range, in order
    way: Way | None = None  # unless it is the first of `ways`
    tried: dict[Way, Manner] = Field(default_factory=dict)
    cause: Cause = Cause.OTHER  # of those failures
    detail: str = ""
    excused: bool = False  # a 401 has been taken for a method that the host lacks
    witness: str = ""  # another repo of the host

    @property
    def subject(self) -> str:
        return self.kind + SEP + self.name

    @property
    def lane(self) -> Lane:
        return _LANES.get(self.kind, Lane.SMALL)

    @property
    def wants_records(self) -> bool:
        return self.kind in (WorkKind.EXPORT, WorkKind.RANGE)

    @property
    def urgent(self) -> bool:
        """Whether a live change waits for it."""
        return self.kind is WorkKind.RANGE

    @property
    def resource(self) -> str:
        """What a host may refuse: a DID, or a listing's name."""
        return self.name.rpartition(SEP)[2]

    def ways(self, backfill: BackfillMethod, lacks: Collection[str]) -> list[Way]:
        """The ways to answer a job, best first."""
        if self.kind is WorkKind.EXPORT:
            return served_first(backfill_ways(backfill, self.filter), lacks)
        ways = (Way.STATUS,) if self.status_only else _WAYS.get(self.kind, ())
        return served_first(ways[1:] if self.known_active else ways, lacks)

    def method(self, way: Way | None) -> str:
        if way is None:
            return self.resource.partition(":")[0] if self.kind is WorkKind.PAGE else "probe"
        return (Way.LATEST_COMMIT if way is Way.WITNESS else way).value

    def url_at(self, host: str, way: Way | None) -> str:
        if self.url:
            return self.url
        if way is Way.DESCRIBE:
            return xrpc(host, f"com.atproto.repo.{way}", repo=self.name)
        if way is Way.LISTING:
            return xrpc(host, f"com.atproto.sync.{way}", limit=_WITNESSES)
        did = self.witness if way is Way.WITNESS else self.name
        return xrpc(host, f"com.atproto.sync.{self.method(way)}", did=did)


_QUEUE = Queue("work", Work)
BY_HOST = Counters("work-of-host")
BY_KIND = Counters("work-of-kind")


def find(table: Table, host: str, kind: WorkKind, name: str) -> Work | None:
    subject = kind + SEP + name
    for lane in (_LANES.get(kind, Lane.SMALL), Lane.AWAITING_PROBE):
        if entry := _QUEUE.get(table, _lane(host, lane), subject):
            return entry.item
    return None


def current(table: Table, host: str, work: Work) -> Work | None:
    """The row that `work` was read from, unless it has since been removed or replaced."""
    found = find(table, host, work.kind, work.name)
    return found if found and (found.id, found.queued_at) == (work.id, work.queued_at) else None


def first(table: Table, host: str, lane: Lane, limit: int, but: Container[str] = ()) -> list[Work]:
    return [entry.item for entry in _QUEUE.first(table, _lane(host, lane), limit, but)]


def commit_soon_if_awaited(step: Step, context: HostsContext, work: Work) -> None:
    """A step that a live change or a writer waits on does not gather as bulk work does."""
    step.urgent |= work.urgent or context.awaited.has(work.name, work.id)


def add(step: Step, context: HostsContext, host: str, work: Work) -> None:
    """Queue `work`, in place of any of the same kind and name."""
    if old := find(step, host, work.kind, work.name):
        withdraw(step, context, host, old)
    BY_HOST.add(step, host, 1)
    BY_KIND.add(step, work.kind, 1)
    _put(step, context, host, work, work.lane)


def update(
    step: Step, context: HostsContext, host: str, work: Work, lane: Lane | None = None
) -> None:
    """Save a change to queued work. It keeps its place among work of its priority."""
    _unqueue(step, host, work)
    _put(step, context, host, work, lane or work.lane)


def remove(step: Step, host: str, work: Work) -> None:
    """Take queued work out because it is finished."""
    _unqueue(step, host, work)
    BY_HOST.add(step, host, -1)
    BY_KIND.add(step, work.kind, -1)


def withdraw(step: Step, context: HostsContext, host: str, work: Work) -> None:
    """Take queued work out, and stop its request if that is under way."""
    remove(step, host, work)
    context.touch(step, host, withdrawn=True)


def _put(step: Step, context: HostsContext, host: str, work: Work, lane: Lane) -> None:
    rank = f"{work.priority:d}{stamp(work.queued_at)}"
    _QUEUE.put(step, _lane(host, lane), work.subject, rank, work)
    context.touch(step, host)


def _unqueue(step: Step, host: str, work: Work) -> None:
    for lane in (work.lane, Lane.AWAITING_PROBE):
        if _QUEUE.remove(step, _lane(host, lane), work.subject):
            return


def _lane(host: str, lane: Lane) -> str:
    return f"{host}|{lane}"
