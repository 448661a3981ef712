"""Sends a repo's pending requests to `identity` and `hosts`: one of each at a time.

A request that is not answered by its deadline is sent again under the same id.
"""

from collections.abc import Iterator
from typing import NamedTuple

from streams import metrics
from streams.messages import Cause, Hurry, Job, JobKind, Lookup, Priority
from streams.repos.lifecycle.floods import flood_ends, forget_quiet_bursts, note_request
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.repo import Repo
from streams.repos.model.requests import (
    EXPORTED_BECAUSE,
    PendingRequest,
    Reason,
    Retry,
    SentJob,
    SentLookup,
    SentRequest,
)
from streams.repos.model.states import Trigger
from streams.scope import Filter

LOOKUP = "lookup"
MAX_HOLD = 30  # seconds for which live changes wait on an export that has failed
_HISTORY = (Reason.FIRST, Reason.FILTER, Reason.RETURN)
_NO_FILTER = Filter()


class WantedJob(NamedTuple):
    kind: JobKind
    request: PendingRequest
    aside: bool = False  # it does not wait for another job's retry
    relay: str = ""

    @property
    def burst(self) -> str:
        return "relay" if self.relay else self.kind


def advance(txn: RepoTxn) -> float | None:
    """Send what is due, and return when there is next something to do."""
    repo = txn.repo
    due = (_stop_holding(txn) if repo.job_retry else None, _look_up(txn), _ask_host(txn))
    times = [time for time in due if time is not None]
    if repo.has_backlog:
        times.append(txn.step.now)
    if repo.bursts:
        forget_quiet_bursts(txn)
    return min(times, default=None)


def wants_handle(repo: Repo) -> bool:
    """A PDS often answers for its handles, so without backfill one is checked only on news."""
    return repo.tracked and (not repo.no_backfill or repo.heard_of or repo.announced != "")


def wants_lookup(repo: Repo) -> bool:
    if repo.refresh:
        return True
    if repo.tracked:
        return not (repo.tombstoned or (repo.key and (repo.watched or not wants_handle(repo))))
    # A signal check at the PDS that listed the DID needs no look-up.
    return (
        repo.candidate and not repo.key and bool(repo.held or repo.signal or not repo.listed_host)
    )


def next_job(repo: Repo) -> WantedJob | None:
    """The job that `job_retry` is kept for."""
    if repo.resync:
        return WantedJob(JobKind.EXPORT, repo.resync)  # which tells what a check would
    if repo.check:
        return WantedJob(JobKind.HEAD if repo.tracked else JobKind.DESCRIBE, repo.check)
    if repo.describe:
        return WantedJob(JobKind.DESCRIBE, repo.describe)
    return None


def wanted_jobs(repo: Repo) -> Iterator[WantedJob]:
    """All that are called for. The first that is ready is sent."""
    if main := next_job(repo):
        yield main
    check = repo.check
    if check and repo.resync and repo.job_retry and (check.of_status or repo.live_only):
        yield WantedJob(JobKind.HEAD, check, aside=True)
    for relay in () if repo.tombstoned else repo.relay_checks:
        request = PendingRequest(since=0, due=0, priority=Priority.REPAIR)
        yield WantedJob(JobKind.HEAD, request, aside=True, relay=relay)
    if repo.hints and repo.tracked:
        request = PendingRequest(repo.hints_since, repo.hints_due, Priority.REPAIR)
        yield WantedJob(JobKind.RANGE, request, aside=True)


def asked_priority(repo: Repo) -> Priority:
    """The most urgent reason that the repo has for a request."""
    pending = (repo.resync, repo.check, repo.job and repo.job.request)
    return min((request.priority for request in pending if request), default=Priority.BULK)


def _priority(repo: Repo) -> Priority:
    """Held frames and hints make bulk work urgent, since live changes wait on it."""
    return min(asked_priority(repo), Priority.REPAIR if repo.held or repo.hints else Priority.BULK)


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
    ready = retry.due if retry else flood_ends(txn, LOOKUP)
    if now < ready:
        return ready
    if repo.refresh and not retry:
        note_request(txn, LOOKUP)
    sent = SentLookup(
        id=repo.next_id(txn.step.now),
        sent=now,
        deadline=now,
        priority=Priority.REPAIR if repo.refresh and repo.tracked else Priority.BULK,
        fresh=repo.refresh or retry is not None,
        watch=wants_handle(repo),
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
            _hurry(txn, job, priority)
        return job.deadline
    if next_job(repo) is None:
        repo.retry_job(None)
    times = []
    for wanted in wanted_jobs(repo):
        if not _blocked(repo, wanted.kind):
            times.append(_ready(txn, wanted))
            if step.now >= times[-1]:
                return _start_job(txn, wanted).deadline
    return min(times, default=None)


def _hurry(txn: RepoTxn, job: SentJob, priority: Priority) -> None:
    job.hurry(priority)
    hurry = Hurry(host=job.host, did=txn.repo.did, kind=job.kind, id=job.id, priority=priority)
    txn.step.send("jobs", job.host, hurry.encode())


def tell_awaited(txn: RepoTxn, job: SentJob) -> None:
    """Tell `hosts` that somebody waits for a job, by hurrying it once it has the top priority."""
    if job.priority is not Priority.HAND:
        _hurry(txn, job, Priority.HAND)
    _hurry(txn, job, Priority.HAND)


def _stop_holding(txn: RepoTxn) -> float | None:
    """Let live changes pass an export that has failed, once they have waited long enough."""
    repo, retry = txn.repo, txn.repo.job_retry
    waiting = [since for since in (repo.held_since, repo.hints_since) if since]
    if not (waiting and retry and retry.kind is JobKind.EXPORT and repo.awaits_export):
        return None
    if repo.live_only or repo.exporting:
        return None
    if txn.step.now < (due := min(waiting) + MAX_HOLD):
        return due
    txn.go_live_only()
    return None


def _blocked(repo: Repo, kind: JobKind) -> bool:
    """Whether a job must wait for a look-up, a drain or a purge, each of which wakes the repo."""
    if not (repo.key if repo.tracked else repo.host) or repo.awaits_confirmation or repo.draining:
        return True
    if kind is JobKind.RANGE:
        before_history = repo.resync is not None and repo.resync.reason in _HISTORY
        return repo.purging is not None or (before_history and not repo.live_only)
    if kind is not JobKind.EXPORT:
        return False
    key_in_doubt = repo.job_retry is not None and repo.job_retry.cause is Cause.SIGNATURE
    return repo.purging is not None or (key_in_doubt and (repo.refresh or repo.lookup is not None))


def _ready(txn: RepoTxn, wanted: WantedJob) -> float:
    """The earliest time for a job."""
    step, request, grace = txn.step, wanted.request, txn.settings.grace
    if request.target and step.watermarks.get("frames", step.now) < request.since:
        return max(request.due, step.now + grace)  # the backlog may still mend it
    due = request.due
    if request.reason is Reason.FIRST and txn.repo.unfollowed:
        due = max(due, request.since + grace)
    if retry := _retry_of(txn.repo, wanted):
        if request.priority < retry.priority and not retry.host:
            return max(due, min(retry.due, retry.at + txn.settings.retry_urgent_delay))
        return max(due, retry.due)
    return due if request.priority is Priority.HAND else max(due, flood_ends(txn, wanted.burst))


def _retry_of(repo: Repo, wanted: WantedJob) -> Retry | None:
    retry = repo.job_retry
    return retry if retry and not wanted.aside and retry.concerns(wanted.kind) else None


def _start_job(txn: RepoTxn, wanted: WantedJob) -> SentJob:
    repo, now = txn.repo, txn.step.now
    kind, request = wanted.kind, wanted.request
    repair = request.priority is Priority.REPAIR and kind is not JobKind.RANGE
    if repair and not _retry_of(repo, wanted):
        note_request(txn, wanted.burst)
    job = SentJob(
        id=repo.next_id(txn.step.now),
        sent=now,
        deadline=now,
        priority=_priority(repo),
        kind=kind,
        host=wanted.relay or repo.host,
        request=request,
        rev=repo.rev,
        aside=wanted.aside,
        to_relay=wanted.relay != "",
    )
    repo.start_job(job)
    if kind is JobKind.EXPORT:
        reason = request.reason or Reason.FIRST
        txn.move(Trigger.EXPORT_ASKED, EXPORTED_BECAUSE[reason])
        txn.step.count(metrics.RESYNCS, reason)
    _send_job(txn, job)
    return job


def _send_job(txn: RepoTxn, sent: SentJob) -> None:
    repo = txn.repo
    _renew(txn, sent)
    job = Job(
        host=sent.host,
        did=repo.did,
        kind=sent.kind,
        id=sent.id,
        priority=sent.priority,
        key="" if sent.to_relay else repo.key,
        filter=txn.scope.filter if sent.kind is JobKind.EXPORT else _NO_FILTER,
        paths=sorted(sent.paths),
        status_only=sent.to_relay,
    )
    txn.step.send("jobs", sent.host, job.encode())
    if repo.awaited:
        tell_awaited(txn, sent)


def _renew(txn: RepoTxn, sent: SentRequest) -> None:
    """Set the next deadline. Waits double, as a long queue is likelier than a lost message."""
    now = txn.step.now
    sent.extend(now + max(txn.settings.request_deadline, now - sent.sent))
    sent.hurry(_priority(txn.repo))
