"""What `identity` answers: a DID's key and PDS, and its handle."""

from streams.atproto.syntax import is_handle
from streams.messages import Cause, Handle, Identity, JobKind, Resolution
from streams.repos.handlers.accounts import confirm_unserved, set_status
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import charge
from streams.repos.lifecycle.tracking import reconsider, set_tracking
from streams.repos.model.repo import HostingStatus
from streams.repos.model.states import Trigger
from streams.repos.sync.events import announce
from streams.repos.sync.live import drain
from streams.runtime.api.config import config_of
from streams.views.repos import State


def on_identity(txn: RepoTxn, answer: Identity) -> None:
    repo = txn.repo
    sent = repo.lookup
    if answer.lookup == 0:
        # News from the handle pass has no place in the order of our own requests: ask again.
        repo.refresh = repo.refresh or repo.tracked
        return
    if sent is None or sent.id != answer.lookup:
        return
    repo.lookup = None
    if answer.resolution is Resolution.FAILED:
        repo.refresh = repo.refresh or sent.fresh
        _on_unresolved(txn, answer.detail)
        return
    repo.lookup_retry, repo.resolved_at = None, txn.step.now
    repo.watched = repo.watched or sent.watch
    if answer.resolution is Resolution.TOMBSTONED:
        _on_tombstone(txn)
        return
    if sent.fresh:
        repo.fresh_lookup_id = sent.id
    _on_document(txn, answer.key, answer.pds)
    if repo.unconfirmed_status and repo.fresh_lookup_id > repo.unconfirmed_serial:
        confirm_unserved(txn, repo.unconfirmed_status)
    elif repo.candidate and repo.signal:
        txn.count_check("matched")
        set_tracking(txn, Trigger.WANTED, f"it has {repo.signal}")
    drain(txn, every=True)


def on_handle(txn: RepoTxn, news: Handle) -> None:
    if not is_handle(news.handle):
        raise ValueError(f"{news.handle[:80]!r} is not a handle")
    if txn.repo.tracked:
        txn.repo.handle = news.handle
        announce(txn.step, txn.repo)


def _on_document(txn: RepoTxn, key: str, pds: str) -> None:
    repo = txn.repo
    moved = repo.tombstoned or repo.host not in ("", pds)
    exporting = repo.job is not None and repo.job.kind is JobKind.EXPORT
    if moved or (exporting and key != repo.key):
        txn.cancel_job("its key or PDS changed")
    if moved or key != repo.key:
        repo.job_retry = None
    repo.key, repo.pds, repo.tombstoned = key, pds, False
    if repo.host_unverified:
        repo.host_unverified = pds != repo.listed_host and pds not in config_of(txn.step).sources
        reconsider(txn)
    if not moved:
        return
    # Whatever the former host said is void.
    if repo.lister == repo.listed_host or repo.rev:
        repo.lister = ""
    if not repo.tracked:
        repo.signal = repo.listed_by_pds = ""
    if repo.state is State.NO_SIGNAL:
        set_tracking(txn, Trigger.CANDIDATE, "it moved to another PDS")
    txn.check()


def _on_tombstone(txn: RepoTxn) -> None:
    repo = txn.repo
    txn.cancel_job("the DID is tombstoned")
    repo.key, repo.tombstoned, repo.check = "", True, None
    repo.checked_at = txn.step.now
    confirm_unserved(txn, HostingStatus.DELETED)


def _on_unresolved(txn: RepoTxn, detail: str) -> None:
    repo = txn.repo
    if not (repo.tracked or repo.candidate):
        repo.refresh = False
        return
    repo.lookup_retry = charge(txn, repo.lookup_retry, Cause.IDENTITY, detail)
    if repo.tracked and repo.unconfirmed_status and not repo.inactive:
        # Hide what its last known PDS does not serve, but erase nothing unconfirmed.
        set_status(
            txn,
            HostingStatus.DEACTIVATED
            if repo.unconfirmed_status is HostingStatus.DELETED
            else repo.unconfirmed_status,
        )
