"""The requests that a repo calls for, those that are out, and those that failed.

Handlers only record *pending* requests. `lifecycle.requests` sends at most one look-up and one job
at a time, which is how repeats merge. A repo's requests are numbered from `serial`, so comparing
a number noted earlier with a request's id tells which came first, even if the clock goes back.
"""

from enum import StrEnum

from msgspec import Struct, field

from streams.messages import Cause, JobKind, Priority
from streams.repos.model.hints import HintedPath, HintsPart
from streams.repos.model.hosting import HostingStatus

# From the start of 2026, so that ids are short: a row holds several, and every commit writes it.
_IDS_FROM, _IDS_A_SECOND = 1_767_225_600, 10


class Reason(StrEnum):
    """Why a repo is exported."""

    FIRST = "first"
    HAND = "hand"
    GAP = "gap"  # a commit does not follow the last one
    UNPROVEN = "unproven"  # a signed commit's operations cannot be proven
    SYNC = "sync"
    HEAD = "head"  # a head check found another commit
    FILTER = "filter"  # more of its collections are wanted
    WHERE = "where"  # a new condition must be tried on its records
    RETURN = "return"  # the account is served again
    FAULT = "fault"  # a handler raised
    HINT = "hint"  # hints name more paths than one range holds, or those cannot be read


# As `why` shows them.
EXPORTED_BECAUSE = {
    Reason.FIRST: "its history is wanted",
    Reason.HAND: "it was asked for by hand",
    Reason.GAP: "a commit did not follow the last one",
    Reason.UNPROVEN: "a commit's operations could not be proven",
    Reason.SYNC: "its PDS said that its history had changed",
    Reason.HEAD: "a head check could not vouch for the copy",
    Reason.FILTER: "more of its collections are wanted",
    Reason.WHERE: "a new condition must be tried on its records",
    Reason.RETURN: "the account is served again",
    Reason.FAULT: "a handler failed",
    Reason.HINT: "its live changes could not be read singly",
}


class _Nested(Struct, omit_defaults=True, gc=False):
    """A value inside the row."""


class PendingRequest(_Nested):
    """A request that is called for. With a `target`, reaching that rev makes it needless."""

    since: float
    due: float
    priority: Priority
    target: str = ""
    reason: Reason | None = None
    of_status: bool = False  # no export can stand for this check: some hosts export the inactive

    @property
    def awaited(self) -> bool:
        """Whether it is a writer's read or a check by hand. Other exports by hand come in lists."""
        return self.priority is Priority.HAND and self.reason in (Reason.HINT, None)

    def merged(self, later: "PendingRequest") -> "PendingRequest":
        """One request that stands for both."""
        firm = self if not self.target or later.target else later
        return PendingRequest(
            since=self.since,
            due=min(self.due, later.due),
            priority=min(self.priority, later.priority),
            target=max(self.target, later.target) if firm.target else "",
            reason=firm.reason,
            of_status=self.of_status or later.of_status,
        )


class SentRequest(_Nested):
    id: int
    sent: float
    deadline: float
    priority: Priority

    def extend(self, deadline: float) -> None:
        self.deadline = max(self.deadline, deadline)

    def hurry(self, priority: Priority) -> None:
        self.priority = min(self.priority, priority)


class SentLookup(SentRequest):
    fresh: bool = False
    watch: bool = False


class SentJob(SentRequest):
    kind: JobKind
    host: str
    request: PendingRequest = field(name="need")  # what it answers; put back if it fails
    rev: str = ""  # our rev when it was sent
    aside: bool = False  # its outcome has no bearing on `job_retry`
    to_relay: bool = False
    paths: dict[str, HintedPath] = field(default_factory=dict)  # of a range
    # For an export or a range: the commit whose pages are arriving, and the number of the next.
    commit: str = ""
    page: int = 0

    def expect_page(self, commit: str, number: int) -> None:
        self.commit, self.page = commit, number


class Retry(_Nested):
    """A request that failed. With a `host`, it waits for that host and was not charged."""

    since: float
    at: float
    due: float
    attempts: int
    cause: Cause
    error: str
    host: str = ""
    spent: bool = False
    kind: JobKind | None = None  # of the job
    priority: Priority = Priority.HAND  # that it was asked with

    def concerns(self, kind: JobKind) -> bool:
        return self.kind in (None, kind) or self.cause is Cause.HOST

    def bring_forward(self, due: float) -> None:
        self.due = min(self.due, due)


class RelayCheck(_Nested):
    """A relay is to be asked for the account's status, by a job with an id above `serial`."""

    serial: int
    claim: HostingStatus = HostingStatus.UNKNOWN  # a frame's word, for if the relay cannot be asked


class Burst(_Nested):
    """Requests of one kind that followed each other closely."""

    count: int
    last: float


class RequestsPart(HintsPart):
    refresh: bool = False  # resolve the DID afresh
    check: PendingRequest | None = None  # a head check or, for a candidate, a signal check
    resync: PendingRequest | None = None  # stays until the export is complete
    describe: PendingRequest | None = field(default=None, name="recount")  # for `maybe_empty`
    relay_checks: dict[str, RelayCheck] = field(default_factory=dict)
    live_only: bool = False  # its export keeps failing, so live changes do not wait for it
    serial: int = 0
    lookup: SentLookup | None = None
    job: SentJob | None = None
    lookup_retry: Retry | None = None
    job_retry: Retry | None = None
    bursts: dict[str, Burst] = field(default_factory=dict)
    wake: float | None = None

    @property
    def retry(self) -> Retry | None:
        """The retry that best explains why the repo waits."""
        return self.lookup_retry or self.job_retry

    @property
    def awaited(self) -> bool:
        """Whether somebody waits for one of its requests."""
        if not (self.resync or self.check or self.job):
            return False
        pending = (self.resync, self.check, self.job and self.job.request)
        return any(request.awaited for request in pending if request)

    @property
    def exporting(self) -> bool:
        return self.job is not None and self.job.kind is JobKind.EXPORT

    @property
    def describing(self) -> bool:
        """Its collections are to be asked for, or have been."""
        return bool(self.describe or (self.job and self.job.kind is JobKind.DESCRIBE))

    def next_id(self, now: float) -> int:
        """Ids keep up with the clock. Otherwise a row that a lost tail of the changelog has put
        back would use some again, and take answers to the lost requests for those to its own.
        """
        self.serial = max(self.serial + 1, int((now - _IDS_FROM) * _IDS_A_SECOND))
        return self.serial

    def want_refresh(self) -> None:
        self.refresh = True

    def want_check(self, request: PendingRequest) -> None:
        self.check = self.check.merged(request) if self.check else request

    def want_resync(self, request: PendingRequest) -> None:
        self.resync = self.resync.merged(request) if self.resync else request

    def want_describe(self, request: PendingRequest | None) -> None:
        self.describe = request

    def want_relay_check(self, relay: str, claim: HostingStatus = HostingStatus.UNKNOWN) -> None:
        self.relay_checks[relay] = RelayCheck(self.serial, claim)

    def drop_relay_checks(self, *relays: str) -> None:
        for relay in relays:
            del self.relay_checks[relay]

    def go_live_only(self) -> None:
        self.live_only = True

    def hurry_resync(self) -> None:
        if self.resync:
            self.resync.priority = Priority.HAND

    def let_export_check(self) -> None:
        """This host refuses to export an inactive account, so an export does tell the status."""
        if self.check:
            self.check.of_status = False

    def drop_check(self) -> None:
        self.check = None

    def drop_resync(self) -> None:
        """And the request for its collections, which an export tells too."""
        self.resync = self.describe = None
        self.live_only = False

    def drop_met(self, rev: str) -> bool:
        """Drop the requests that reaching `rev` makes needless. Say whether the resync was one."""
        if self.check and "" < self.check.target <= rev:
            self.check = None
        if self.resync and "" < self.resync.target <= rev:
            self.resync = None
            return True
        return False

    def start_lookup(self, lookup: SentLookup) -> None:
        self.lookup, self.refresh = lookup, False

    def end_lookup(self) -> None:
        self.lookup = None

    def drop_lookups(self) -> None:
        self.refresh, self.lookup, self.lookup_retry = False, None, None

    def start_job(self, job: SentJob) -> None:
        self.job = job
        if job.kind is JobKind.EXPORT:
            job.request.target = ""
            if self.check and not self.check.of_status:
                self.check = None
        elif job.kind is JobKind.RANGE:
            job.paths = self.take_hints()
        elif job.request is self.check:
            self.check = None
        elif job.request is self.describe:
            self.describe = None

    def end_job(self) -> None:
        self.job = None

    def job_answered(self) -> None:
        self.job = self.job_retry = None

    def put_back_check(self, request: PendingRequest) -> None:
        self.check = request.merged(self.check) if self.check else request

    def retry_lookup(self, retry: Retry | None) -> None:
        self.lookup_retry = retry

    def retry_job(self, retry: Retry | None) -> None:
        self.job_retry = retry

    def forget_failures(self) -> None:
        self.lookup_retry = self.job_retry = None

    def note_bursts(self, bursts: dict[str, Burst]) -> None:
        self.bursts = bursts

    def wake_at(self, time: float | None) -> None:
        self.wake = time
