"""Decides whether a repo is tracked, and brings its row in line when the scope changes."""

from streams.messages import Forget, JobKind, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model import states
from streams.repos.model.repo import Erase, HostingStatus, Reason
from streams.repos.model.states import TRACKED, Event
from streams.repos.tables import buffer
from streams.repos.tables.collections import collections_of
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step
from streams.scope import Mode, Scope
from streams.views.repos import State


class PastScope(Row):
    scope: Scope


_PAST_SCOPES = Rows("scope", PastScope)


def remember_scope(step: Step, scope: Scope) -> None:
    """Keep a scope for the rows that will carry its version. They have no use for its excludes."""
    past = PastScope(scope=scope.model_copy(update={"excludes": frozenset()}))
    _PAST_SCOPES.put(step, str(scope.version), past)


def reconcile(visit: RepoTxn) -> None:
    """Apply the changes between the scope that a row was saved under and the present one."""
    repo, scope = visit.repo, visit.scope
    past = _PAST_SCOPES.get(visit.step, str(repo.scope))
    old = past.scope if past else Scope()
    repo.scope = scope.version
    was_tracked = repo.tracked
    if (old.mode, old.signals) != (scope.mode, scope.signals):
        repo.listed_by_pds = repo.listed_by_relay = ""
        if repo.candidate or repo.state is State.NO_SIGNAL:
            set_standing(visit, Event.DROPPED, "the signals changed")
    reconsider(visit)
    if was_tracked and repo.tracked and old.filter != scope.filter:
        _refilter(visit, old)


def introduce(visit: RepoTxn, pds: str | None) -> None:
    """Take note that a source named the repo. A PDS is believed only if the DID names it too."""
    repo = visit.repo
    if pds is None or pds == repo.pds:
        repo.hearsay = False
    elif not repo.host:
        repo.hint, repo.hearsay = pds, visit.new
    elif pds != repo.host:
        repo.refresh = True  # it may have moved there
    if not repo.tracked:
        reconsider(visit)


def reconsider(visit: RepoTxn) -> None:
    """Give a repo the standing that the scope calls for."""
    verdict = _verdict(visit)
    if verdict is not None:
        set_standing(visit, *verdict)


def _verdict(visit: RepoTxn) -> tuple[Event, str] | None:
    repo, scope = visit.repo, visit.scope
    if repo.did in scope.excludes:
        return Event.EXCLUDED, "excluded"
    if repo.by_hand:
        return Event.WANTED, "added by hand"
    if repo.kept_out:
        return Event.DROPPED, "removed by hand"
    if scope.mode is Mode.MANUAL:
        return Event.DROPPED, "not added by hand"
    if repo.hearsay and repo.pds:
        return Event.DROPPED, "named only by a PDS that is not its own"
    if scope.everyone:
        return Event.WANTED, "every repo is wanted"
    if repo.tracked:
        known = sorted(collections_of(visit.step, repo.did))
        repo.signal = scope.signal_in([repo.signal, *known])
        if repo.signal:
            return None
        if repo.root and not repo.resync:
            return Event.NO_SIGNAL, "it has no signal collection"
    if repo.state is State.NO_SIGNAL:
        return None
    return Event.CANDIDATE, "it may have a signal collection"


def set_standing(visit: RepoTxn, event: Event, why: str) -> None:
    """Make a repo tracked, a candidate or neither, dropping the work of its former standing."""
    repo = visit.repo
    state = states.after(repo.state, event)
    if state is repo.state:
        return
    visit.cancel_job(why)
    visit.move(event, why)
    repo.check = repo.resync = repo.recount = repo.job_retry = None
    repo.claim = HostingStatus.UNKNOWN
    if state in TRACKED:
        _start_tracking(visit)
        return
    # The record index stays, so tracking the repo again emits only the difference.
    repo.root, repo.signal, repo.doubts = "", "", ()
    buffer.release_all(visit.step, repo)
    if repo.watched or (repo.lookup and repo.lookup.watch):
        repo.watched, repo.lookup = False, None
        visit.step.send("lookups", repo.did, Forget(did=repo.did).encode())
    if state is State.DISCOVERED:
        repo.tombstoned = False
        visit.check(Priority.BULK)
    else:
        repo.refresh, repo.lookup, repo.lookup_retry = False, None, None


def _start_tracking(visit: RepoTxn) -> None:
    repo = visit.repo
    repo.status, repo.tombstoned = HostingStatus.UNKNOWN, False
    if repo.announced:
        repo.refresh = True  # its `#identity` frames were ignored while it was not tracked
    visit.resync(Reason.FIRST, priority=Priority.HAND if repo.by_hand else Priority.BULK)


def _refilter(visit: RepoTxn, old: Scope) -> None:
    repo = visit.repo
    if repo.job and repo.job.kind is JobKind.EXPORT:
        visit.cancel_job("the filter changed")
    names = collections_of(visit.step, repo.did)
    before = set(filter(old.filter.wants, names))
    now = set(filter(visit.scope.filter.wants, names))
    # After an interrupted export, the index may hold collections that are not yet listed.
    if before - now or not repo.root:
        visit.erase(Erase.UNWANTED)
    if now - before:
        visit.resync(Reason.FILTER)
