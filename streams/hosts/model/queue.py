"""Each host's queue. Every request, whether for a repo, a listing or a probe, is a row in it."""

from enum import StrEnum

from streams.hosts.context import HostsContext
from streams.messages import Priority
from streams.net.urls import xrpc
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import SEP, Counters, Row, stamp
from streams.runtime.api.step import Step, Table
from streams.scope import Filter


class WorkKind(StrEnum):
    DESCRIBE = "describe"
    HEAD = "head"
    EXPORT = "export"
    PAGE = "page"
    PROBE = "probe"


class Lane(StrEnum):
    """Exports wait apart from small requests, because either may be held up without the other."""

    PROBE = "probe"
    SMALL = "calls"
    EXPORTS = "exports"
    AWAITING_PROBE = "doubted"  # failed again, and waits for a probe to show whose fault that is


JOB_KINDS = (WorkKind.DESCRIBE, WorkKind.HEAD, WorkKind.EXPORT)
_LANES = {WorkKind.EXPORT: Lane.EXPORTS, WorkKind.PROBE: Lane.PROBE}
_METHODS = {
    WorkKind.DESCRIBE: ("com.atproto.repo.describeRepo", "repo"),
    WorkKind.HEAD: ("com.atproto.sync.getRepoStatus", "did"),
    WorkKind.EXPORT: ("com.atproto.sync.getRepo", "did"),
}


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

    @property
    def subject(self) -> str:
        return self.kind + SEP + self.name

    @property
    def lane(self) -> Lane:
        return _LANES.get(self.kind, Lane.SMALL)

    @property
    def method(self) -> str:
        """The short name of what is asked: a metric label."""
        if self.kind is WorkKind.PAGE:
            return self.resource.partition(":")[0]
        if self.kind is WorkKind.PROBE:
            return "probe"
        if self.known_active:
            return "getLatestCommit"
        return _METHODS[self.kind][0].rpartition(".")[2]

    @property
    def resource(self) -> str:
        """What a host may refuse: a DID, or a listing's name."""
        return self.name.rpartition(SEP)[2]

    def url_at(self, host: str) -> str:
        if self.url:
            return self.url
        method, parameter = _METHODS[self.kind]
        return xrpc(host, method, **{parameter: self.name})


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


def first(table: Table, host: str, lane: Lane, limit: int) -> list[Work]:
    return [entry.item for entry in _QUEUE.first(table, _lane(host, lane), limit)]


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
        _QUEUE.remove(step, _lane(host, lane), work.subject)


def _lane(host: str, lane: Lane) -> str:
    return f"{host}|{lane}"
