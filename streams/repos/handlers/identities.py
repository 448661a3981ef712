"""What `identity` answers: a DID's key and PDS, and its handle."""

from streams.atproto.syntax import is_handle
from streams.messages import Cause, Handle, Identity, JobKind, Resolution
from streams.repos.handlers.accounts import confirm_unserved, set_status
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import charge
from streams.repos.lifecycle.tracking import reconsider, set_standing
from streams.repos.model.repo import HostingStatus
from streams.repos.model.states import Event
from streams.repos.sync.events import announce
from streams.repos.sync.live import drain
from streams.runtime.api.config import config_of
from streams.views.repos import State


def on_identity(visit: RepoTxn, answer: Identity) -> None:
    repo = visit.repo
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
        _on_unresolved(visit, answer.detail)
        return
    repo.lookup_retry, repo.resolved_at = None, visit.step.now
    repo.watched = repo.watched or sent.watch
    if answer.resolution is Resolution.TOMBSTONED:
        _on_tombstone(visit)
        return
    if sent.fresh:
        repo.refreshed = sent.id
    _on_document(visit, answer.key, answer.pds)
    if repo.claim and repo.refreshed > repo.claimed:
        confirm_unserved(visit, repo.claim)
    elif repo.candidate and repo.signal:
        visit.count_check("matched")
        set_standing(visit, Event.WANTED, f"it has {repo.signal}")
    drain(visit, every=True)


def on_handle(visit: RepoTxn, news: Handle) -> None:
    if not is_handle(news.handle):
        raise ValueError(f"{news.handle[:80]!r} is not a handle")
    if visit.repo.tracked:
        visit.repo.handle = news.handle
        announce(visit.step, visit.repo)


def _on_document(visit: RepoTxn, key: str, pds: str) -> None:
    repo = visit.repo
    moved = repo.tombstoned or repo.host not in ("", pds)
    exporting = repo.job is not None and repo.job.kind is JobKind.EXPORT
    if moved or (exporting and key != repo.key):
        visit.cancel_job("its key or PDS changed")
    if moved or key != repo.key:
        repo.job_retry = None
    repo.key, repo.pds, repo.tombstoned = key, pds, False
    if repo.hearsay:
        repo.hearsay = pds != repo.hint and pds not in config_of(visit.step).sources
        reconsider(visit)
    if not moved:
        return
    # Whatever the former host said is void.
    if repo.lister == repo.hint or repo.rev:
        repo.lister = ""
    if not repo.tracked:
        repo.signal = repo.listed_by_pds = ""
    if repo.state is State.NO_SIGNAL:
        set_standing(visit, Event.CANDIDATE, "it moved to another PDS")
    visit.check()


def _on_tombstone(visit: RepoTxn) -> None:
    repo = visit.repo
    visit.cancel_job("the DID is tombstoned")
    repo.key, repo.tombstoned, repo.check = "", True, None
    repo.checked_at = visit.step.now
    confirm_unserved(visit, HostingStatus.DELETED)


def _on_unresolved(visit: RepoTxn, detail: str) -> None:
    repo = visit.repo
    if not (repo.tracked or repo.candidate):
        repo.refresh = False
        return
    repo.lookup_retry = charge(visit, repo.lookup_retry, Cause.IDENTITY, detail)
    if repo.tracked and repo.claim and not repo.inactive:
        # Hide what its last known PDS does not serve, but erase nothing unconfirmed.
        set_status(
            visit, HostingStatus.DEACTIVATED if repo.claim is HostingStatus.DELETED else repo.claim
        )
