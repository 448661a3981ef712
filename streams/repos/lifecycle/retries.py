"""When a repo's failed request is tried again, and when the repo counts as `failed`."""

import zlib

from msgspec.structs import replace

from streams import metrics
from streams.messages import Cause, JobFailed, JobKind, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.requests import asked_priority
from streams.repos.model.requests import Retry, SentJob
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step

MAX_ERROR = 300
MAX_WAIT = 365 * 86400  # for a host, so that any time fits a timer


class _Return(Row):
    at: float


_RETURNS = Rows("host-back", _Return)


def note_host_back(step: Step, host: str) -> None:
    """The news may overtake the failures of jobs that were sent before it, so it is kept."""
    _RETURNS.put(step, host, _Return(at=step.now))


def retry_later(txn: RepoTxn, failure: JobFailed, job: SentJob) -> None:
    """Set a failed job aside. Attempts are counted for one kind of job at a time."""
    repo, step = txn.repo, txn.step
    last = repo.job_retry if repo.job_retry and repo.job_retry.concerns(job.kind) else None
    no_history = failure.unserved and job.kind is JobKind.EXPORT
    if failure.cause in (Cause.HOST, Cause.REFUSED):
        retry = _wait_for_host(txn, last, failure, job)
    else:
        retry = charge(txn, last, failure.cause, failure.detail, hopeless=no_history)
    repo.retry_job(replace(retry, kind=job.kind, priority=asked_priority(repo)))
    txn.requeue_job(retry.error)
    if no_history:
        txn.go_live_only()
    # The account may have moved. A crawl of a dead host does not ask that of every DID each time.
    old = repo.pds != "" and step.now - repo.resolved_at > txn.settings.identity_ttl
    if failure.cause is Cause.SIGNATURE or repo.rev or repo.pinned or repo.held or old:
        repo.want_refresh()


def charge(
    txn: RepoTxn, last: Retry | None, cause: Cause, detail: str, *, hopeless: bool = False
) -> Retry:
    """Count a failed attempt against the repo, and set the time of the next."""
    settings, step = txn.settings, txn.step
    attempts = max((last.attempts if last else 0) + 1, settings.retry_attempts if hopeless else 0)
    spent = attempts >= settings.retry_attempts
    delay = settings.failed_retry_delay if spent else _first_delay(txn, cause) * 2 ** (attempts - 1)
    step.count(metrics.RETRIES, cause)
    if attempts == settings.retry_attempts:
        step.count(metrics.GIVEN_UP)
        txn.why = detail[:MAX_ERROR]
    return Retry(
        since=last.since if last else step.now,
        at=step.now,
        due=step.now + delay * (1 + _jitter(txn)),
        attempts=attempts,
        cause=cause,
        error=detail[:MAX_ERROR],
        spent=spent,
    )


def sign_of_life(txn: RepoTxn, *, news: bool = False) -> None:
    """Bring forward the next attempt at a failed repo; with `news` of the account, at any repo.

    The gap after the last attempt still doubles, so a busy repo that always fails costs little.
    """
    settings = txn.settings
    for retry in (txn.repo.lookup_retry, txn.repo.job_retry):
        if retry and not retry.host and (retry.spent or news):
            beyond = min(max(retry.attempts - settings.retry_attempts, 0), 40)
            gap = min(settings.retry_urgent_delay * 2**beyond, settings.flood_max_delay)
            retry.bring_forward(retry.at + gap)


def _wait_for_host(txn: RepoTxn, last: Retry | None, failure: JobFailed, job: SentJob) -> Retry:
    now = txn.step.now
    back = _RETURNS.get(txn.step, job.host)
    retry_at = now if back and back.at > job.sent else min(failure.retry_at, now + MAX_WAIT)
    txn.step.count(metrics.RETRIES, failure.cause)
    return Retry(
        since=last.since if last else now,
        at=now,
        due=max(retry_at, now + txn.settings.grace),
        attempts=last.attempts if last else 0,
        cause=failure.cause,
        error=failure.detail[:MAX_ERROR],
        host=job.host,
        spent=last is not None and last.spent,
    )


def _first_delay(txn: RepoTxn, cause: Cause) -> float:
    settings = txn.settings
    repair = txn.repo.rev != "" and cause is Cause.IDENTITY
    if cause is Cause.CUT or repair or asked_priority(txn.repo) is not Priority.BULK:
        return settings.retry_urgent_delay
    return {
        Cause.IDENTITY: settings.retry_identity_delay,
        Cause.UNREADABLE: settings.retry_unreadable_delay,
        Cause.BAD_JSON: settings.retry_json_delay,
    }.get(cause, settings.retry_other_delay)


def _jitter(txn: RepoTxn) -> float:
    """Spreads repos that failed together. It is a hash, so that handlers stay repeatable."""
    low, high = txn.settings.retry_min_jitter, txn.settings.retry_max_jitter
    share = zlib.crc32(f"{txn.repo.did} {txn.repo.serial}".encode()) / 2**32
    return low + (high - low) * share
