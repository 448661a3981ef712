"""Decides whether a repo is tracked, and brings its row in line when the scope changes."""

from streams.messages import Forget, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.sweeps import by_directory
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.position import Purge
from streams.repos.model.requests import Reason
from streams.repos.model.states import Trigger
from streams.repos.tables import buffer, records
from streams.repos.tables.collections import collections_of
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step
from streams.scope import Mode, Scope, matches
from streams.views.repos import State


class PastScope(Row):
    scope: Scope


_PAST_SCOPES = Rows("scope", PastScope)


def remember_scope(step: Step, scope: Scope) -> None:
    """Keep a scope for the rows that will carry its version. They have no use for its excludes."""
    past = PastScope(scope=scope.model_copy(update={"excludes": frozenset()}))
    _PAST_SCOPES.put(step, str(scope.version), past)


def reconcile(txn: RepoTxn) -> None:
    """Apply the changes between the scope that a row was saved under and the present one."""
    repo, scope = txn.repo, txn.scope
    past = _PAST_SCOPES.get(txn.step, str(repo.scope_version))
    old = past.scope if past else Scope()
    repo.adopt_scope(scope.version)
    was_tracked = repo.tracked
    if (old.mode, old.signals) != (scope.mode, scope.signals):
        repo.forget_listed_revs()
        if repo.candidate or repo.state is State.NO_SIGNAL:
            set_tracking(txn, Trigger.DROPPED, "the signals changed")
    reconsider(txn)
    if was_tracked and repo.tracked and old.filter != scope.filter:
        _refilter(txn, old)


def introduce(txn: RepoTxn, pds: str | None) -> None:
    """Take note that a source named the repo. A PDS is believed only if the DID names it too."""
    repo = txn.repo
    if pds is None or pds == repo.pds:
        repo.verify_host()
    elif not repo.host:
        repo.named_by(pds, unverified=txn.new)
    elif pds != repo.host:
        repo.want_refresh()  # it may have moved there
    if not repo.tracked:
        reconsider(txn)


def reconsider(txn: RepoTxn) -> None:
    """Give a repo the state that the scope calls for."""
    verdict = _verdict(txn)
    if verdict is not None:
        set_tracking(txn, *verdict)


def _verdict(txn: RepoTxn) -> tuple[Trigger, str] | None:
    repo, scope = txn.repo, txn.scope
    if repo.did in scope.excludes:
        return Trigger.EXCLUDED, "excluded"
    if repo.pinned:
        return Trigger.WANTED, "added by hand"
    if repo.removed:
        return Trigger.DROPPED, "removed by hand"
    if scope.mode is Mode.MANUAL:
        return Trigger.DROPPED, "not added by hand"
    if repo.foreign:
        return Trigger.DROPPED, "named only by a PDS that is not its own"
    if scope.everyone:
        return Trigger.WANTED, "every repo is wanted"
    if repo.tracked:
        known = sorted(collections_of(txn.step, repo.did))
        repo.match_signal(scope.signal_in([repo.signal, *known]))
        if repo.signal:
            return None
        if repo.has_copy and not repo.resync and _knows_collections(txn):
            return Trigger.NO_SIGNAL, "it has no signal collection"
    if repo.state is State.NO_SIGNAL:
        return None
    return Trigger.CANDIDATE, "it may have a signal collection"


def set_tracking(txn: RepoTxn, trigger: Trigger, why: str) -> None:
    """Make a repo tracked, a candidate or neither, dropping the work of its former state."""
    repo = txn.repo
    if repo.after(trigger) is repo.state:
        return
    txn.cancel_job(why)
    txn.move(trigger, why)
    repo.drop_check()
    repo.drop_resync()
    repo.retry_job(None)
    repo.drop_unconfirmed_status()
    if repo.tracked:
        _start_tracking(txn)
        return
    # The record index stays, so tracking the repo again emits only the difference.
    repo.invalidate_copy()
    repo.await_chain(first=False)
    repo.match_signal("")
    repo.note_maybe_empty(())
    repo.described(0)
    repo.take_hints()
    repo.drop_relay_checks(*repo.relay_checks)
    buffer.release_all(txn.step, repo)
    if repo.watched or (repo.lookup and repo.lookup.watch):
        repo.unwatch()
        repo.end_lookup()
        txn.step.send("lookups", repo.did, Forget(did=repo.did).encode())
    if repo.candidate:
        repo.forget_tombstone()
        if not repo.no_backfill:
            txn.check(Priority.BULK)
    else:
        repo.drop_lookups()


def _start_tracking(txn: RepoTxn) -> None:
    repo = txn.repo
    repo.adopt_status(HostingStatus.UNKNOWN)
    repo.forget_tombstone()
    repo.note_change()
    if by_directory(config_of(txn.step)):
        repo.covered_by("")  # a directory says nothing of a repo's head
    if repo.announced:
        repo.want_refresh()  # its `#identity` frames were ignored while it was not tracked
    txn.resync(Reason.FIRST, priority=Priority.HAND if repo.pinned else Priority.BULK)


def _refilter(txn: RepoTxn, old: Scope) -> None:
    repo = txn.repo
    if repo.exporting:
        txn.cancel_job("the filter changed")
    names = collections_of(txn.step, repo.did)
    before = set(filter(old.filter.wants, names))
    now = set(filter(txn.scope.filter.wants, names))
    # After an interrupted export, the index may hold collections that are not yet listed.
    if before - now or not repo.has_copy:
        repo.start_purge(Purge.UNWANTED)
    new = txn.scope.filter
    lifted = [each.pattern for each in new.narrowed_by(old.filter)]
    may_have_more = (lifted or new.dropped_by(old.filter)) and not _knows_collections(txn)
    if now - before or may_have_more or any(matches(lifted, name) for name in now):
        txn.resync(Reason.FILTER)
    # The index holds no values, so a new condition can only be tried on a fresh read.
    added = (each.pattern for each in old.filter.narrowed_by(new))
    if any(records.holds(txn.step, repo.did, pattern) for pattern in added):
        txn.resync(Reason.WHERE)


def _knows_collections(txn: RepoTxn) -> bool:
    """Whether signed commits vouch for all that the collection index says of the repo."""
    repo = txn.repo
    return not (repo.partial or repo.incomplete or repo.skips_history or txn.by_hints)
