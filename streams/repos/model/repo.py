"""A repo's row: what is known of it, what it needs, and what has been asked for it.

Handlers only record *needs*. `requests.advance` turns them into at most one look-up and one job
at a time, which is how repeats merge. A repo's requests are numbered from `serial`, so comparing
a number noted earlier with a request's id tells which came first, with no clock.
"""

from enum import StrEnum

from msgspec import Struct, field, json

from streams.messages import Cause, JobKind, Priority
from streams.repos.model.states import TRACKED
from streams.runtime.api.rows import Keyspace
from streams.runtime.api.step import Step, Table
from streams.views.repos import State


class Reason(StrEnum):
    """Why a repo is exported."""

    FIRST = "first"
    HAND = "hand"
    GAP = "gap"  # a commit does not follow the last one
    UNPROVEN = "unproven"  # a signed commit's operations cannot be proven
    SYNC = "sync"
    HEAD = "head"  # a head check found another commit
    FILTER = "filter"  # more of its collections are wanted
    RETURN = "return"  # the account is served again
    FAULT = "fault"  # a handler raised


class HostingStatus(StrEnum):
    """Hosting status, in Tap's words. It is unknown until the PDS or a frame has told."""

    UNKNOWN = ""
    ACTIVE = "active"
    DEACTIVATED = "deactivated"
    SUSPENDED = "suspended"
    TAKENDOWN = "takendown"
    DELETED = "deleted"

    @classmethod
    def inactive(cls, text: str | None) -> "HostingStatus":
        """The status for an account that is not served. Upstream's set is open; ours is not."""
        known = (cls.SUSPENDED, cls.TAKENDOWN, cls.DELETED)
        return next((status for status in known if status == text), cls.DEACTIVATED)


class Purge(StrEnum):
    ALL = "all"
    UNWANTED = "unwanted"


class _Part(Struct, omit_defaults=True, gc=False):
    """Stored as a `Row` is, but by a cheaper codec: every frame reads and writes a repo."""


class PendingRequest(_Part):
    """A request that is called for. With a `target`, reaching that rev makes it needless."""

    since: float
    due: float
    priority: Priority
    target: str = ""
    reason: Reason | None = None

    def merged(self, later: "PendingRequest") -> "PendingRequest":
        """One need that stands for both."""
        firm = self if not self.target or later.target else later
        return PendingRequest(
            since=self.since,
            due=min(self.due, later.due),
            priority=min(self.priority, later.priority),
            target=max(self.target, later.target) if firm.target else "",
            reason=firm.reason,
        )


class SentRequest(_Part):
    id: int
    sent: float
    deadline: float
    priority: Priority


class SentLookup(SentRequest):
    fresh: bool = False
    watch: bool = False


class SentJob(SentRequest):
    kind: JobKind
    host: str
    request: PendingRequest = field(name="need")  # what it answers; put back if it fails
    rev: str = ""  # our rev when it was sent
    # For an export: the commit whose pages are arriving, and the number of the next.
    commit: str = ""
    page: int = 0


class Retry(_Part):
    """A request that failed. With a `host`, it waits for that host and was not charged."""

    since: float
    at: float
    due: float
    attempts: int
    cause: Cause
    error: str
    host: str = ""
    spent: bool = False


class Burst(_Part):
    """Requests of one kind that followed each other closely."""

    count: int
    last: float


class Repo(_Part, tag_field="v", tag=1):
    did: str
    state: State = State.UNTRACKED
    scope_version: int = field(
        default=0, name="scope"
    )  # the version of the scope that the row and its records agree with

    # Why it is or is not tracked
    pinned: bool = field(default=False, name="by_hand")
    removed: bool = field(default=False, name="kept_out")
    signal: str = ""  # the collection that matched
    listed_host: str = field(default="", name="hint")  # the PDS that first named it
    host_unverified: bool = field(
        default=False, name="hearsay"
    )  # only `listed_host` has named it, and its document has not confirmed that
    lister: str = ""  # the host whose listing vouches for it
    # The revs that its PDS and the relays last listed, while we have no copy to compare with
    listed_by_pds: str = ""
    listed_by_relay: str = ""

    # Identity
    key: str = ""
    pds: str = ""
    handle: str = ""
    tombstoned: bool = False
    watched: bool = False  # `identity` keeps its handle up to date
    resolved_at: float = 0
    fresh_lookup_id: int = field(
        default=0, name="refreshed"
    )  # the id of the last fresh look-up that was answered

    # Hosting
    status: HostingStatus = HostingStatus.UNKNOWN
    status_at: float = 0
    # What the PDS said, until a look-up with an id above `claimed` shows that it is still its PDS
    unconfirmed_status: HostingStatus = field(default=HostingStatus.UNKNOWN, name="claim")
    unconfirmed_serial: int = field(default=0, name="claimed")
    announced: str = ""  # the handle and status last written to `events`
    in_directory: bool = False  # its collections are listed

    # The copy. With no root, the record index is not that of any commit.
    rev: str = ""
    commit: str = ""
    root: str = ""
    max_rev: str = field(
        default="", name="high"
    )  # the highest rev ever taken in: it tells duplicates, and never falls
    records: int = 0
    export_id: int = field(
        default=0, name="exported"
    )  # the id of the last export that was completed
    checked_at: float = 0  # when the last answered export or head check was sent
    held: int = 0
    held_bytes: int = 0
    held_since: float = 0
    parked: int = 0  # pages that wait to be merged
    purging: Purge | None = field(default=None, name="erasing")
    purged_to: str = field(default="", name="erased_to")
    maybe_empty: tuple[str, ...] = field(
        default=(), name="doubts"
    )  # collections that may have become empty

    # Needs and requests
    refresh: bool = False  # resolve the DID afresh
    check: PendingRequest | None = None  # a head check or, for a candidate, a signal check
    resync: PendingRequest | None = None  # stays until the export is complete
    describe: PendingRequest | None = field(default=None, name="recount")  # settle `doubts`
    serial: int = 0
    lookup: SentLookup | None = None
    job: SentJob | None = None
    lookup_retry: Retry | None = None
    job_retry: Retry | None = None
    bursts: dict[str, Burst] = field(default_factory=dict)
    wake: float | None = None

    @property
    def tracked(self) -> bool:
        return self.state in TRACKED

    @property
    def candidate(self) -> bool:
        return self.state is State.DISCOVERED

    @property
    def inactive(self) -> bool:
        return self.status is not HostingStatus.ACTIVE and self.status is not HostingStatus.UNKNOWN

    @property
    def host(self) -> str:
        return self.pds or self.listed_host

    @property
    def retry(self) -> Retry | None:
        """The retry that best explains why the repo waits."""
        return self.lookup_retry or self.job_retry

    @property
    def shown_state(self) -> State:
        if self.retry is None or not (self.tracked or self.candidate):
            return self.state
        spent = any(retry and retry.spent for retry in (self.lookup_retry, self.job_retry))
        return State.FAILED if spent else self.state

    def next_id(self) -> int:
        self.serial += 1
        return self.serial


class _RepoRows(Keyspace):
    _decode = json.Decoder(Repo).decode

    def get(self, table: Table, did: str) -> Repo | None:
        value = table.get(self.prefix + did.encode())
        return None if value is None else self._decode(value)

    def put(self, step: Step, did: str, repo: Repo) -> None:
        step.put(self.prefix + did.encode(), json.encode(repo))


REPOS = _RepoRows("repo")
