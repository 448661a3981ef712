"""Hosting status: what `#account` frames say, and what the PDS answers to a head check.

A frame is unsigned and may come late or twice, so it changes the status only if it is newer than
what we know, and the PDS is always asked as well. The PDS's "not served here" counts only once a
fresh look-up shows that it is still the DID's PDS. Only that, or a tombstone, erases anything.
"""

from streams import metrics
from streams.atproto.frames import AccountFrame, frame_seconds
from streams.atproto.limits import MAX_FUTURE_SECONDS
from streams.messages import Head, JobKind
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import set_tracking
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.position import Purge
from streams.repos.model.requests import Reason, SentJob
from streams.repos.model.states import Trigger
from streams.repos.sync.events import announce
from streams.repos.sync.live import drain
from streams.repos.tables import buffer
from streams.repos.tables.collections import set_collections


def on_account(txn: RepoTxn, frame: AccountFrame, pds: str | None) -> None:
    repo, step = txn.repo, txn.step
    sign_of_life(txn, news=True)
    if pds is not None and pds != repo.pds:
        if repo.pds:
            repo.want_refresh()  # if it has moved there, that PDS is asked
        step.count(metrics.OUTCOMES, "account", "foreign")
        return
    status = HostingStatus.ACTIVE if frame.active else HostingStatus.inactive(frame.status)
    at = frame_seconds(frame.time) or 0
    if (
        repo.status is HostingStatus.DELETED
        or not repo.status_at < at < step.now + MAX_FUTURE_SECONDS
    ):
        txn.check()
        step.count(metrics.OUTCOMES, "account", "head-check")
        return
    repo.status_known_at(at)
    set_status(txn, HostingStatus.DEACTIVATED if status is HostingStatus.DELETED else status)
    # A short absence, such as a migration's, is over before anyone need ask.
    txn.check(
        wait=0 if status in (HostingStatus.ACTIVE, HostingStatus.DELETED) else txn.settings.grace
    )
    step.count(metrics.OUTCOMES, "account", "applied")
    if frame.active:
        drain(txn)


def on_head(txn: RepoTxn, head: Head) -> None:
    repo = txn.repo
    served = head.status == HostingStatus.ACTIVE
    job = txn.answered_job(head.job, JobKind.HEAD if served else None)
    if job is None:
        return
    repo.retry_job(None)
    if served:
        repo.end_job()
        confirm_served(txn, job)
        _compare(txn, head, job)
        drain(txn)
        return
    txn.count_check("inactive")
    outdated = repo.check is not None  # there has been news since the job was sent
    txn.requeue_job(f"its PDS says that it is {HostingStatus.inactive(head.status)}")
    if not outdated:
        repo.drop_check()
        repo.checked(job.sent)
        repo.await_confirmation(HostingStatus.inactive(head.status), repo.serial)
        repo.want_refresh()


def confirm_served(txn: RepoTxn, job: SentJob) -> None:
    """The PDS has answered a job as it does for an active account."""
    repo = txn.repo
    repo.checked(job.sent)
    repo.status_known_at(job.sent)
    set_status(txn, HostingStatus.ACTIVE)


def confirm_unserved(txn: RepoTxn, status: HostingStatus) -> None:
    """The DID's own PDS, or its tombstone, says that the account is not served."""
    repo = txn.repo
    if not repo.tracked:
        repo.adopt_status(status)
        if repo.candidate:
            txn.count_check("no-signal")
            set_tracking(txn, Trigger.NO_SIGNAL, f"the account is {status}")
        return
    repo.drop_unconfirmed_status()
    repo.status_known_at(repo.checked_at)
    set_status(txn, status)
    buffer.release_all(txn.step, repo)  # a head check finds what they held if the account returns


def set_status(txn: RepoTxn, status: HostingStatus) -> None:
    """Announce a tracked account's status, and stop or resume work on it."""
    repo = txn.repo
    if status is repo.status:
        return
    if status is not HostingStatus.ACTIVE:
        txn.cancel_job(f"the account is {status}")
        if repo.resync or repo.maybe_empty:
            repo.invalidate_copy()  # so it is fetched when the account returns
        repo.drop_resync()
        repo.note_maybe_empty(())
        txn.move(Trigger.UNSERVED, f"the account is {status}")
    repo.adopt_status(status)
    announce(txn.step, repo)
    if status is HostingStatus.DELETED:
        forget_content(txn)
    elif status is HostingStatus.ACTIVE and not (repo.has_copy or repo.resync):
        txn.cancel_job("the account is served again")
        txn.resync(Reason.RETURN)


def forget_content(txn: RepoTxn) -> None:
    """Delete all of a repo's records from `events` and from the indexes."""
    txn.repo.invalidate_copy()
    set_collections(txn.step, txn.repo, set())
    txn.repo.start_purge(Purge.ALL)


def _compare(txn: RepoTxn, head: Head, job: SentJob) -> None:
    repo = txn.repo
    passed_through = job.rev != repo.rev and job.rev <= head.rev <= repo.rev
    if repo.has_copy and (head.commit == repo.commit or passed_through):
        txn.count_check("same")
        return
    txn.count_check("differs")
    # A newer head may only be ahead of its frames. Any other is a restored backup.
    txn.resync(Reason.HEAD, target=head.rev if head.rev > repo.max_rev else "")
