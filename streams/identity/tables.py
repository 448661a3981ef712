"""What the parts of `identity` share: its rows, and the queue of documents to fetch."""

from enum import StrEnum
from typing import Literal

from msgspec import field
from pydantic import FiniteFloat

from streams.messages import Message, Priority, Resolution
from streams.net.throttle import Throttle, Verdict
from streams.net.urls import is_plc
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import Counters, Row, Rows, StructRow, stamp
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

# The priority of whatever the handle pass asks for: after every look-up of a key.
REVALIDATION_PRIORITY = max(Priority) + 1
# In place of a priority, on a queued check that waits in `HELD_CHECKS`.
HELD = 9
# Seconds that the copy of the directory may be behind, and still answer.
_COPY_LAG = 120


class CachedDid(StructRow):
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
    operation_at: float = 0  # the date of the copied operation that it came from, if one


class CopiedOperation(StructRow):
    """The state that a DID's last operation in the directory's export gave it."""

    at: float
    aliases: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)
    services: dict[str, tuple[str, str]] = field(default_factory=dict)  # type and endpoint
    tombstone: bool = False


class CopyState(Row):
    current_at: float = 0  # this partition has every operation from before then


class PlcThrottleUpdate(Message):
    """To every partition of `identity`: how the directory stood with `partition` at `at`.

    It also carries the pause of an operator of handles.
    """

    type: Literal["directory"] = "directory"
    host: str
    partition: int
    at: FiniteFloat
    verdict: Verdict
    throttle: Throttle


class PendingFetch(StructRow):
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


class Watch(StructRow):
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
    held_for: str = ""  # the operator in whose lane its queued check waits
    error: str = ""


DID_CACHE = Rows("known", CachedDid)
PENDING_FETCHES = Queue("want", PendingFetch)
WATCHES = Rows("watch", Watch)
# Watched DIDs by `Stage`: the queued by priority, the resting by due time.
CHECKS = Queue("check", Row)
# Queued checks by operator, for operators that are busy or paused, so that they hold up no other.
HELD_CHECKS = Queue("held-check", Row)
COPIED = Rows("plc", CopiedOperation)
COPY_STATES = Rows("plc-copy", CopyState)  # by directory
_TICKETS = Counters("tickets")


def is_followed(step: Step, settings: Settings, did: str) -> bool:
    """Whether the directory's export keeps what is stored about `did` up to date."""
    state = COPY_STATES.get(step, settings.plc) if settings.plc_export and is_plc(did) else None
    return state is not None and step.now < state.current_at + _COPY_LAG


def is_current(step: Step, settings: Settings, did: str, cached: CachedDid) -> bool:
    fresh = step.now < cached.fetched_at + settings.identity_ttl
    return not cached.error and (fresh or is_followed(step, settings, did))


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
    own, awaiting = lane_of(did), FetchLane.AWAITING_PROBE
    PENDING_FETCHES.remove(step, own if lane is awaiting else awaiting, did)
    PENDING_FETCHES.put(step, lane or own, did, rank(pending.priority, pending.since), pending)


def drop_pending(step: Step, did: str) -> None:
    if not PENDING_FETCHES.remove(step, lane_of(did), did):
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
