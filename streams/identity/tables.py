"""The rows of `identity`, and the queue of documents to fetch."""

from enum import StrEnum

from streams.messages import Priority, Resolution
from streams.net.urls import is_plc
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import Counters, Row, Rows, stamp
from streams.runtime.api.step import Step, Table

# The priority of whatever the handle pass asks for: after every look-up of a key.
REVALIDATION_PRIORITY = max(Priority) + 1


class CachedDid(Row):
    """What the latest answer about a DID said. An outage leaves the document as it was."""

    resolution: Resolution = Resolution.FAILED
    key: str = ""
    pds: str = ""
    handle: str = ""  # claimed, not verified
    document: str = ""
    fetched_at: float = 0
    settled_at: float = 0  # when a look-up last ended, well or badly
    error: str = ""
    outage: bool = False

    def is_current(self, now: float, ttl: float) -> bool:
        return not self.error and now < self.fetched_at + ttl


class PendingFetch(Row):
    """A document to fetch. An answer to a request made under another ticket is too old."""

    ticket: int
    priority: int
    since: float
    lookup: int = 0  # the id to answer, if any
    strikes: int = 0
    answers_then: int = 0  # how many answers the directory had given at the first strike
    error: str = ""


class FetchLane(StrEnum):
    PLC = "plc"
    WEB = "web"
    AWAITING_PROBE = "trial"  # failed again: a probe will show whose fault that is


class Stage(StrEnum):
    DOCUMENT = "document"  # waits for its `PendingFetch`
    QUEUED = "queued"
    RESTING = "resting"  # until a pass finds it due


class Watch(Row):
    """A DID whose handle is kept up to date."""

    handle: str = ""  # as last told to `repos`
    verified_at: float = 0
    owed: bool = False  # a look-up awaits the verdict, changed or not
    stage: Stage = Stage.DOCUMENT
    ticket: int = 0
    priority: int = REVALIDATION_PRIORITY
    refresh: bool = False  # the stored document will not do for the next check
    batch: int = 0  # of the pass that took it, if one did
    failures: int = 0
    unsure: bool = False  # the last check met an outage, and says nothing against the document
    outage_since: float = 0
    error: str = ""


DID_CACHE = Rows("known", CachedDid)
PENDING_FETCHES = Queue("want", PendingFetch)
WATCHES = Rows("watch", Watch)
# Watched DIDs by `Stage`: the queued by priority, the resting by due time.
CHECKS = Queue("check", Row)
_TICKETS = Counters("tickets")


def new_ticket(step: Step) -> int:
    return _TICKETS.add(step, "", 1)


def rank(priority: int, since: float) -> str:
    return f"{priority:d}{stamp(since)}"


def lane_of(did: str) -> FetchLane:
    return FetchLane.PLC if is_plc(did) else FetchLane.WEB


def pending_fetch(table: Table, did: str) -> PendingFetch | None:
    entry = PENDING_FETCHES.get(table, lane_of(did), did)
    entry = entry or PENDING_FETCHES.get(table, FetchLane.AWAITING_PROBE, did)
    return entry.item if entry else None


def put_pending(step: Step, did: str, pending: PendingFetch, lane: FetchLane | None = None) -> None:
    drop_pending(step, did)
    PENDING_FETCHES.put(
        step, lane or lane_of(did), did, rank(pending.priority, pending.since), pending
    )


def drop_pending(step: Step, did: str) -> None:
    PENDING_FETCHES.remove(step, lane_of(did), did)
    PENDING_FETCHES.remove(step, FetchLane.AWAITING_PROBE, did)


def queue_fetch(
    step: Step, did: str, priority: int, *, lookup: int = 0, fresh: bool = False
) -> None:
    """Queue a fetch, or join the one that is queued. `fresh` disowns a request under way."""
    pending = pending_fetch(step, did)
    if pending is None:
        pending = PendingFetch(ticket=new_ticket(step), priority=priority, since=step.now)
    elif fresh and not (lookup and lookup == pending.lookup):  # a repeat changes nothing
        pending.ticket = new_ticket(step)
    pending.priority, pending.lookup = min(pending.priority, priority), lookup or pending.lookup
    put_pending(step, did, pending)
