"""The `retries` topic: jobs that got no usable answer."""

from msgspec.structs import replace

from streams.messages import JobFailed, JobKind
from streams.repos.handlers.accounts import on_relay_answer, on_unserved
from streams.repos.handlers.hints import on_range_failed
from streams.repos.handlers.takedowns import ask_relays
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import retry_later
from streams.repos.model.hosting import HostingStatus


def on_job_failed(txn: RepoTxn, failure: JobFailed) -> None:
    repo = txn.repo
    job = txn.answered_job(failure.job)
    if job is None:
        return
    if job.to_relay:
        on_relay_answer(txn, job, None)
        return
    if failure.disowned and _is_gone(txn):
        on_unserved(txn, job, HostingStatus.DELETED)
        return
    if failure.disowned and repo.tracked:
        ask_relays(txn)  # the frame that told of its deletion may have been lost
    if job.kind is JobKind.RANGE:
        on_range_failed(txn, failure, job)
    elif job.aside:
        repo.end_job()  # this head check is made again when the export is
        due = repo.job_retry.due if repo.job_retry else txn.step.now
        repo.put_back_check(replace(job.request, due=max(due, txn.step.now + txn.settings.grace)))
    else:
        retry_later(txn, failure, job)


def _is_gone(txn: RepoTxn) -> bool:
    """Some hosts answer for a deleted account as for a broken one, so erasing takes a witness."""
    repo = txn.repo
    if not repo.tracked:
        return repo.job_retry is not None  # it has nothing to erase, and is checked again later
    return repo.status is HostingStatus.DELETED or repo.said_deleted_at != 0
