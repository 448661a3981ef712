"""Sends a repo's pending requests to `identity` and `hosts`: one of each at a time.

A request that is not answered by its deadline is sent again under the same id.
"""

from streams import metrics
from streams.messages import Cause, Hurry, Job, JobKind, Lookup, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.repo import Repo
from streams.repos.model.requests import (
    Burst,
    PendingRequest,
    Reason,
    SentJob,
    SentLookup,
    SentRequest,
)
from streams.repos.model.states import Trigger

# A repo gets this many requests of one kind at once. After that the gaps between them double,
# from the grace period, until it has been quiet for a while.
FREE_REQUESTS = 3
QUIET_GRACES = 20
LOOKUP = "lookup"


def advance(txn: RepoTxn) -> float | None:
    """Send what is due, and return when there is next something to do."""
    repo = txn.repo
    times = [time for time in (_look_up(txn), _ask_host(txn)) if time is not None]
    if repo.has_backlog:
        times.append(txn.step.now)
    if repo.bursts:
        repo.note_bursts({kind: b for kind, b in repo.bursts.items() if not _quiet(txn, kind, b)})
    return min(times, default=None)


def wants_lookup(repo: Repo) -> bool:
    if repo.refresh:
        return True
    if repo.tracked:
        return not (repo.tombstoned or (repo.key and repo.watched))
    # A signal check at the PDS that listed the DID needs no look-up.
    return (
        repo.candidate and not repo.key and bool(repo.held or repo.signal or not repo.listed_host)
    )


def next_job(repo: Repo) -> tuple[JobKind, PendingRequest] | None:
    if repo.resync:
        return JobKind.EXPORT, repo.resync  # which tells all that a check would
    if repo.check:
        return JobKind.HEAD if repo.tracked else JobKind.DESCRIBE, repo.check
    if repo.describe:
        return JobKind.DESCRIBE, repo.describe
    return None


def asked_priority(repo: Repo) -> Priority:
    """The most urgent reason that the repo has for a request."""
    pending = (repo.resync, repo.check, repo.job and repo.job.request)
    return min((request.priority for request in pending if request), default=Priority.BULK)


def _priority(repo: Repo) -> Priority:
    """Held frames make bulk work urgent, since live changes wait on it."""
    return min(asked_priority(repo), Priority.REPAIR if repo.held else Priority.BULK)


def _look_up(txn: RepoTxn) -> float | None:
    repo, now = txn.repo, txn.step.now
    if sent := repo.lookup:
        if now >= sent.deadline or _priority(repo) < sent.priority:
            _send_lookup(txn, sent)
        return sent.deadline
    if not wants_lookup(repo):
        repo.retry_lookup(None)
        return None
    retry = repo.lookup_retry
    ready = retry.due if retry else _flood_ends(txn, LOOKUP)
    if now < ready:
        return ready
    if repo.refresh and not retry:
        _note_request(txn, LOOKUP)
    sent = SentLookup(
        id=repo.next_id(),
        sent=now,
        deadline=now,
        priority=Priority.REPAIR if repo.refresh and repo.tracked else Priority.BULK,
        fresh=repo.refresh or retry is not None,
        watch=repo.tracked,
    )
    repo.start_lookup(sent)
    _send_lookup(txn, sent)
    return sent.deadline


def _send_lookup(txn: RepoTxn, sent: SentLookup) -> None:
    repo = txn.repo
    _renew(txn, sent)
    lookup = Lookup(
        did=repo.did, id=sent.id, fresh=sent.fresh, watch=sent.watch, priority=sent.priority
    )
    txn.step.send("lookups", repo.did, lookup.encode())


def _ask_host(txn: RepoTxn) -> float | None:
    repo, step = txn.repo, txn.step
    if job := repo.job:
        if step.now >= job.deadline:
            _send_job(txn, job)
        elif (priority := _priority(repo)) < job.priority:
            job.hurry(priority)
            hurry = Hurry(host=job.host, did=repo.did, kind=job.kind, id=job.id, priority=priority)
            step.send("jobs", job.host, hurry.encode())
        return job.deadline
    wanted = next_job(repo)
    if wanted is None:
        repo.retry_job(None)
        return None
    kind, request = wanted
    if _blocked(repo, kind):
        return None
    ready = _ready(txn, kind, request)
    return ready if step.now < ready else _start_job(txn, kind, request).deadline


def _blocked(repo: Repo, kind: JobKind) -> bool:
    """Whether a job must wait for a look-up, a drain or a purge, each of which wakes the repo."""
    if not (repo.key if repo.tracked else repo.host) or repo.awaits_confirmation or repo.draining:
        return True
    if kind is not JobKind.EXPORT:
        return False
    key_in_doubt = repo.job_retry is not None and repo.job_retry.cause is Cause.SIGNATURE
    return repo.purging is not None or (key_in_doubt and (repo.refresh or repo.lookup is not None))


def _ready(txn: RepoTxn, kind: JobKind, request: PendingRequest) -> float:
    """The earliest time for a job."""
    step, retry = txn.step, txn.repo.job_retry
    if request.target and step.watermarks.get("frames", step.now) < request.since:
        return max(request.due, step.now + txn.settings.grace)  # the backlog may still mend it
    if retry:
        return max(request.due, retry.due)
    return (
        request.due
        if request.priority is Priority.HAND
        else max(request.due, _flood_ends(txn, kind))
    )


def _start_job(txn: RepoTxn, kind: JobKind, request: PendingRequest) -> SentJob:
    repo, now = txn.repo, txn.step.now
    if not repo.job_retry and request.priority is Priority.REPAIR:
        _note_request(txn, kind)
    job = SentJob(
        id=repo.next_id(),
        sent=now,
        deadline=now,
        priority=_priority(repo),
        kind=kind,
        host=repo.host,
        request=request,
        rev=repo.rev,
    )
    repo.start_job(job)
    if kind is JobKind.EXPORT:
        reason = request.reason or Reason.FIRST
        txn.move(Trigger.EXPORT_ASKED, reason)
        txn.step.count(metrics.RESYNCS, reason)
    _send_job(txn, job)
    return job


def _send_job(txn: RepoTxn, sent: SentJob) -> None:
    repo = txn.repo
    _renew(txn, sent)
    job = Job(host=sent.host, did=repo.did, kind=sent.kind, id=sent.id, priority=sent.priority)
    if sent.kind is JobKind.EXPORT:
        job = job.model_copy(update={"key": repo.key, "filter": txn.scope.filter})
    txn.step.send("jobs", sent.host, job.encode())


def _renew(txn: RepoTxn, sent: SentRequest) -> None:
    """Set the next deadline. Waits double, as a long queue is likelier than a lost message."""
    now = txn.step.now
    sent.extend(now + max(txn.settings.request_deadline, now - sent.sent))
    sent.hurry(_priority(txn.repo))


def _gap(txn: RepoTxn, kind: str, burst: Burst) -> float:
    if burst.count < FREE_REQUESTS:
        return 0
    settings = txn.settings
    # Only exports are dear. A long wait for anything else would let forged frames delay real ones.
    longest = settings.flood_max_delay if kind == JobKind.EXPORT else settings.grace * QUIET_GRACES
    return float(min(settings.grace * 2 ** min(burst.count - FREE_REQUESTS, 40), longest))


def _quiet(txn: RepoTxn, kind: str, burst: Burst) -> bool:
    rest = txn.settings.grace * QUIET_GRACES + 2 * _gap(txn, kind, burst)
    return txn.step.now > burst.last + rest


def _flood_ends(txn: RepoTxn, kind: str) -> float:
    burst = txn.repo.bursts.get(kind)
    return 0 if burst is None else burst.last + _gap(txn, kind, burst)


def _note_request(txn: RepoTxn, kind: str) -> None:
    burst = txn.repo.bursts.get(kind)
    count = 0 if burst is None or _quiet(txn, kind, burst) else burst.count
    txn.repo.note_bursts(txn.repo.bursts | {kind: Burst(count=count + 1, last=txn.step.now)})
