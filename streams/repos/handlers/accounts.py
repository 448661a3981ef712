"""Hosting status: what `#account` frames say, and what the PDS answers to a head check.

A frame is unsigned and may come late or twice, so it changes the status only if it is newer than
what we know, and the PDS is always asked as well. The PDS's "not served here" counts only once a
fresh look-up shows that it is still the DID's PDS. Only that, or a tombstone, erases anything.
"""

from streams import metrics
from streams.atproto.frames import AccountFrame, frame_seconds
from streams.atproto.limits import MAX_FUTURE_SECONDS
from streams.messages import Head, JobKind, Priority
from streams.repos.handlers import takedowns
from streams.repos.handlers.takedowns import TAKEN_DOWN
from streams.repos.lifecycle.floods import note_request
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import set_tracking
from streams.repos.model.hosting import HostingStatus, Takedown
from streams.repos.model.position import Purge, is_time
from streams.repos.model.requests import Reason, SentJob
from streams.repos.model.states import Trigger
from streams.repos.sync.events import announce
from streams.repos.sync.live import drain
from streams.repos.tables import buffer
from streams.repos.tables.collections import set_collections


def on_account(txn: RepoTxn, frame: AccountFrame, pds: str | None, source: str) -> None:
    repo, step = txn.repo, txn.step
    sign_of_life(txn, news=True)
    if pds is not None and pds != repo.pds:
        if repo.pds:
            repo.want_refresh()  # if it has moved there, that PDS is asked
        step.count(metrics.OUTCOMES, "account", "foreign")
        return
    status = HostingStatus.ACTIVE if frame.active else HostingStatus.inactive(frame.status)
    at = frame_seconds(frame.time) or 0
    fresh = repo.status_at < at < step.now + MAX_FUTURE_SECONDS
    repo.described(0)  # its repo may have been replaced by an older one
    if status is HostingStatus.DELETED and pds is None and not fresh:
        takedowns.ask_relays(txn, source)
    elif status is HostingStatus.DELETED or fresh:
        repo.said_deleted(step.now if status is HostingStatus.DELETED else 0)
    if frame.active and repo.announced:
        repo.want_refresh()  # its handle may have been checked while it was away
    if pds is None:
        takedowns.note_frame(txn, source, status, at, fresh=fresh)
    ignored = pds is None and status in TAKEN_DOWN and txn.settings.ignore_relay_takedowns
    # Without backfill a frame is believed, unless it would erase, or may be a former host's.
    believed = txn.by_chain_alone and status is not HostingStatus.DELETED and not repo.moved
    if believed and not fresh and status is repo.status:
        step.count(metrics.OUTCOMES, "account", "duplicate")
        return
    if repo.status is HostingStatus.DELETED or ignored or not fresh:
        (txn.check if frame.active else txn.check_status)()
        step.count(metrics.OUTCOMES, "account", "head-check")
        return
    repo.status_known_at(at)
    set_status(txn, HostingStatus.DEACTIVATED if status is HostingStatus.DELETED else status)
    # A short absence, such as a migration's, is over before anyone need ask.
    at_once = status in (HostingStatus.ACTIVE, HostingStatus.DELETED)
    if not believed or repo.awaits_confirmation or repo.job:
        txn.check(wait=0 if at_once else txn.settings.grace)
    step.count(metrics.OUTCOMES, "account", "applied")
    if frame.active:
        drain(txn)


def on_head(txn: RepoTxn, head: Head) -> None:
    repo = txn.repo
    served = head.status == HostingStatus.ACTIVE
    job = txn.answered_job(head.job, JobKind.HEAD) if served else txn.answered_job(head.job)
    if job is None:
        return
    if job.to_relay:
        on_relay_answer(txn, job, head)
    elif not served:
        on_unserved(txn, job, HostingStatus.inactive(head.status))
    else:
        repo.end_job()
        confirm_served(txn, job)
        if not (job.aside and repo.resync):
            repo.retry_job(None)
            _compare(txn, head, job)
        if repo.withheld:
            buffer.release_all(txn.step, repo)  # a head check follows the takedown's end
        drain(txn)


def on_unserved(txn: RepoTxn, job: SentJob, status: HostingStatus) -> None:
    """The host that was asked does not serve the account, which may have moved."""
    repo = txn.repo
    repo.retry_job(None)
    txn.count_check("inactive")
    outdated = repo.check is not None  # there has been news since the job was sent
    txn.requeue_job(f"its PDS says that it is {status}")
    if outdated:
        if job.kind is JobKind.EXPORT:
            repo.let_export_check()
        elif job.kind is JobKind.RANGE:
            note_request(txn, job.kind)  # it is read again at once, though the check may wait
    else:
        repo.drop_check()
        repo.checked(job.sent)
        if status is HostingStatus.DEACTIVATED and repo.said_deleted_at:
            status = HostingStatus.DELETED  # some hosts have one word for both
        repo.await_confirmation(status, repo.serial)
        repo.want_refresh()


def on_relay_answer(txn: RepoTxn, job: SentJob, head: Head | None) -> None:
    """What a relay says of an account, or None if it cannot be asked."""
    repo, relay = txn.repo, job.host
    repo.end_job()
    asked = repo.relay_checks.get(relay)
    if asked is None or asked.serial >= job.id:
        return  # there has been news since the job was sent
    repo.drop_relay_checks(relay)
    status = asked.claim if head is None else HostingStatus.inactive(head.status)
    if status in TAKEN_DOWN and takedowns.has_say(txn, relay):
        if relay not in repo.takedowns:
            repo.take_down(relay, Takedown(status, job.sent))
        if not repo.inactive:
            set_status(txn, HostingStatus.ACTIVE)
    elif head is not None and relay in repo.takedowns:
        repo.lift_takedown(relay)
        if repo.withheld:
            set_status(txn, HostingStatus.ACTIVE)
            txn.check()  # the relay dropped its commits meanwhile
    if head is None:
        return
    if status is not HostingStatus.DELETED:
        repo.said_deleted(0)
    elif head.rev and not repo.said_deleted_at:  # with no rev, it has never heard of the account
        repo.said_deleted(txn.step.now)
        sign_of_life(txn, news=True)
        txn.check_status()


def confirm_served(txn: RepoTxn, job: SentJob) -> None:
    """The PDS has answered a job as it does for an active account."""
    repo = txn.repo
    repo.checked(job.sent)
    repo.status_known_at(job.sent)
    if job.sent >= repo.said_deleted_at and repo.check is None:
        repo.said_deleted(0)
    takedowns.review(txn)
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
    if status is HostingStatus.DEACTIVATED and repo.records and not repo.inactive:
        takedowns.ask_relays(txn)  # no frame told of this, and it may be a deletion
    set_status(txn, status)
    buffer.release_all(txn.step, repo)  # a head check finds what they held if the account returns


def set_status(txn: RepoTxn, status: HostingStatus) -> None:
    """Announce a tracked account's status, and stop or resume work on it."""
    repo = txn.repo
    status = repo.under_takedowns(status)
    if status is repo.status:
        announce(txn.step, repo)  # without backfill, an account is taken to be active unannounced
        return
    repo.note_change()
    if status is HostingStatus.ACTIVE and repo.inactive:
        repo.want_refresh()  # some hosts resolve no handle of an inactive account
    if status is not HostingStatus.ACTIVE:
        txn.cancel_job(f"the account is {status}")
        if repo.resync or repo.maybe_empty or repo.describe:
            repo.invalidate_copy()  # so it is fetched when the account returns
        repo.drop_resync()
        repo.note_maybe_empty(())
        repo.take_hints()
        txn.move(Trigger.UNSERVED, f"the account is {status}")
    repo.adopt_status(status)
    announce(txn.step, repo)
    if status is HostingStatus.DELETED:
        repo.drop_relay_checks(*repo.relay_checks)
        forget_content(txn)
    elif status is HostingStatus.ACTIVE and not (repo.has_copy or repo.resync):
        txn.cancel_job("the account is served again")
        txn.resync(Reason.RETURN)


def forget_content(txn: RepoTxn) -> None:
    """Delete all of a repo's records from `events` and from the indexes."""
    txn.repo.invalidate_copy()
    txn.repo.note_damage("", txn.step.now)
    set_collections(txn.step, txn.repo, set())
    txn.repo.start_purge(Purge.ALL)


def _compare(txn: RepoTxn, head: Head, job: SentJob) -> None:
    repo = txn.repo
    passed_through = job.rev != repo.rev and job.rev <= head.rev <= repo.rev
    old = head.rev <= repo.history_until if is_time(head.rev) else txn.by_chain_alone
    unwritten = repo.unchained and old
    if unwritten or (repo.has_copy and (head.commit == repo.commit or passed_through)):
        txn.count_check("same")
        return
    txn.count_check("differs")
    # A newer head may only be ahead of its frames. Any other is a restored backup.
    target = head.rev if head.rev > repo.max_rev else ""
    # Hints do not tell of unwanted commits, so a head that has moved is no sign of trouble.
    priority = max(job.request.priority, Priority.REPAIR) if txn.by_hints else None
    txn.resync(Reason.HEAD, target=target, priority=priority)
