"""What `identity` answers: a DID's key and PDS, and its handle."""

from streams.atproto.errors import Invalid
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_handle
from streams.messages import Cause, Handle, Identity, JobKind, Resolution
from streams.repos.handlers.accounts import confirm_unserved, set_status
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import charge
from streams.repos.lifecycle.tracking import reconsider, set_tracking
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.position import Drain
from streams.repos.model.states import Trigger
from streams.repos.sync.events import announce
from streams.repos.sync.live import drain
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import BadMessage
from streams.views.repos import State


def on_identity(txn: RepoTxn, answer: Identity) -> None:
    repo = txn.repo
    sent = repo.lookup
    if answer.lookup == 0:
        # News from the handle pass has no place in the order of our own requests: ask again.
        if repo.tracked:
            repo.want_refresh()
        return
    if sent is None or sent.id != answer.lookup:
        return
    repo.end_lookup()
    if answer.resolution is Resolution.FAILED:
        if sent.fresh:
            repo.want_refresh()
        _on_unresolved(txn, answer.detail)
        return
    repo.retry_lookup(None)
    repo.resolved(txn.step.now, watched=sent.watch)
    if answer.resolution is Resolution.TOMBSTONED:
        _on_tombstone(txn)
        return
    _on_document(txn, answer.key, answer.pds, sent.id if sent.fresh else 0)
    if repo.confirmed:
        confirm_unserved(txn, repo.unconfirmed_status)
    elif repo.candidate and repo.signal:
        txn.count_check("matched")
        set_tracking(txn, Trigger.WANTED, f"it has {repo.signal}")
    drain(txn, Drain.ALL)


def on_handle(txn: RepoTxn, news: Handle) -> None:
    if not is_handle(news.handle):
        raise BadMessage(f"{news.handle[:80]!r} is not a handle")
    if txn.repo.tracked:
        txn.repo.adopt_handle(news.handle)
        announce(txn.step, txn.repo)


def _on_document(txn: RepoTxn, key: str, pds: str, fresh_lookup_id: int) -> None:
    repo = txn.repo
    try:
        public_key(key)
    except Invalid as error:
        raise BadMessage(str(error)) from None
    moved = repo.tombstoned or repo.host not in ("", pds)
    reading = repo.job is not None and repo.job.kind in (JobKind.EXPORT, JobKind.RANGE)
    if moved or (reading and key != repo.key):
        txn.cancel_job("its key or PDS changed")
    if moved or key != repo.key:
        repo.retry_job(None)
    if repo.pds not in ("", pds):
        repo.begin_tenure()
    repo.adopt_document(key, pds, fresh_lookup_id)
    if repo.host_unverified:
        if pds == repo.listed_host or pds in config_of(txn.step).sources:
            repo.verify_host()
        reconsider(txn)
    if not moved:
        return
    # Whatever the former host said is void.
    repo.said_deleted(0)
    repo.described(0)
    if repo.lister == repo.listed_host or repo.rev:
        repo.covered_by("")
    if not repo.tracked:
        repo.match_signal("")
        repo.note_listed_rev("", from_pds=True)
    if repo.state is State.NO_SIGNAL:
        set_tracking(txn, Trigger.CANDIDATE, "it moved to another PDS")
    if repo.inactive or not txn.by_chain_alone:
        txn.check()


def _on_tombstone(txn: RepoTxn) -> None:
    repo = txn.repo
    txn.cancel_job("the DID is tombstoned")
    repo.tombstone()
    repo.drop_check()
    repo.checked(txn.step.now)
    confirm_unserved(txn, HostingStatus.DELETED)


def _on_unresolved(txn: RepoTxn, detail: str) -> None:
    repo = txn.repo
    if not (repo.tracked or repo.candidate):
        repo.drop_lookups()
        return
    repo.retry_lookup(charge(txn, repo.lookup_retry, Cause.IDENTITY, detail))
    if repo.candidate and repo.failed and txn.by_hints and not (repo.lister or repo.host):
        set_tracking(txn, Trigger.DROPPED, "only a hint named it, and its DID does not resolve")
    if repo.tracked and repo.awaits_confirmation and not repo.inactive:
        # Hide what its last known PDS does not serve, but erase nothing unconfirmed.
        set_status(
            txn,
            HostingStatus.DEACTIVATED
            if repo.unconfirmed_status is HostingStatus.DELETED
            else repo.unconfirmed_status,
        )
