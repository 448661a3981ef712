"""Hints, and the ranges that are read for them.

A hint only says where to look. The paths of a repo's hints gather while a range is being read, and
whatever the PDS then proves to differ from the record index is a live change. The copy is then no
longer known to be that of any commit, so the sweep reads it again, which finds any lost hint.
"""

from enum import StrEnum

from streams import metrics
from streams.atproto.limits import MAX_COLLECTIONS
from streams.atproto.syntax import is_far_future, is_path, is_tid, tid_seconds
from streams.messages import MAX_HINT_PATHS, Cause, Hint, JobFailed, JobKind, Page, Priority, decode
from streams.repos.handlers.takedowns import ask_relays
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.floods import forget_requests, note_request
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.requests import tell_awaited
from streams.repos.lifecycle.retries import MAX_ERROR, sign_of_life
from streams.repos.lifecycle.tracking import introduce, set_tracking
from streams.repos.model.hints import HintedPath
from streams.repos.model.position import KEY_LEAD, is_time, tid_at
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.requests import Reason, SentJob
from streams.repos.model.states import Trigger
from streams.repos.sync.changes import change_at, index_changes
from streams.repos.sync.events import RecordChange, emit_read
from streams.repos.tables import records
from streams.repos.tables.collections import collections_of, set_collections
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.step import Incoming, Step
from streams.scope import Scope
from streams.settings import Settings
from streams.views.repos import State

# Seconds before each further read of a path, if the PDS fails or has not reached the hint's rev.
READ_DELAYS = (0.25, 1, 4, 16)


class HintOutcome(StrEnum):
    # As it arrives
    UNTRACKED = "untracked"
    UNWANTED = "unwanted"
    DUPLICATE = "duplicate"
    CANDIDATE = "candidate"
    LOOKUP = "lookup"
    HEAD_CHECK = "head-check"
    RANGE = "range"
    OVERFLOW = "overflow"
    WAIT = "wait"
    # For each path, once it has been read
    PROVEN = "proven"
    UNPROVEN = "unproven"  # the PDS never reached its rev


def on_hint(settings: Settings, step: Step, message: Incoming) -> None:
    hint = decode(message.value, Hint)
    if message.key != hint.did.encode() or not step.owns("frames", hint.did):
        raise BadMessage(f"the hint about {hint.did} is not keyed and placed by its DID")
    repo = REPOS.get(step, hint.did)
    if not (repo and (repo.tracked or repo.on_trial)) and not _may_promote(
        config_of(step).scope, hint, repo
    ):
        step.count(metrics.HINTS, HintOutcome.UNTRACKED)
        return
    step.urgent = True
    with unit_of_work.edit_repo(step, settings, hint.did, repo) as txn:
        step.count(metrics.HINTS, _route(txn, hint))


def _may_promote(scope: Scope, hint: Hint, repo: Repo | None) -> bool:
    if hint.did in scope.excludes or (repo is not None and repo.removed):
        return False
    return scope.everyone or _writes_signal(scope, hint)


def _writes_signal(scope: Scope, hint: Hint) -> bool:
    collections = (path.partition("/")[0] for path in hint.paths)
    return hint.kind == "commit" and not hint.deleted and bool(scope.signal_in(collections))


def _route(txn: RepoTxn, hint: Hint) -> HintOutcome:
    repo = txn.repo
    if repo.host_unverified or not repo.tracked:
        introduce(txn, None)
    if repo.on_trial and repo.hints and hint.kind == "commit":
        return _note_paths(txn, hint)
    if not repo.tracked:
        if not (
            repo.state in (State.DISCOVERED, State.NO_SIGNAL) and _writes_signal(txn.scope, hint)
        ):
            return HintOutcome.UNTRACKED
        set_tracking(txn, Trigger.CANDIDATE, "a hint tells of a write to a signal collection")
        txn.check()
        sign_of_life(txn)
        _note_paths(txn, hint)  # they make its requests urgent, and its export may be a stale one
        return HintOutcome.CANDIDATE
    sign_of_life(txn, news=hint.kind != "commit")
    if hint.kind in ("identity", "account"):
        repo.hear_of_account()
    if hint.kind == "wait":
        return _on_wait(txn, hint.rev)
    if hint.kind == "identity":
        repo.want_refresh()
        return HintOutcome.LOOKUP
    if hint.kind == "account":
        txn.check_status()
        ask_relays(txn)
        if repo.announced:
            repo.want_refresh()  # its handle does not resolve while it is away
        return HintOutcome.HEAD_CHECK
    if hint.kind == "sync" or repo.inactive or not hint.paths:
        txn.check()
        return HintOutcome.HEAD_CHECK
    if is_tid(hint.rev) and hint.rev <= repo.max_rev and not repo.moved:
        return HintOutcome.DUPLICATE
    return _note_paths(txn, hint)


def _on_wait(txn: RepoTxn, rev: str) -> HintOutcome:
    """A writer waits for `rev`. Only a commit, or a read of all that is wanted, can show it."""
    repo = txn.repo
    if repo.unchained and is_tid(rev) and is_time(rev):  # that write is not history
        repo.lack_history(tid_at(tid_seconds(rev) - KEY_LEAD))
    in_sync = repo.has_copy and not repo.resync
    if repo.inactive:
        txn.check(Priority.HAND)
    elif in_sync and rev <= repo.rev:
        return HintOutcome.DUPLICATE
    elif in_sync and not txn.by_hints:
        txn.check(Priority.HAND, target=rev)  # unless its frame comes within the grace period
    else:
        txn.resync(Reason.HINT, priority=Priority.HAND)
    if repo.job:
        tell_awaited(txn, repo.job)  # which is the read, or comes before it
    return HintOutcome.WAIT


def _note_paths(txn: RepoTxn, hint: Hint) -> HintOutcome:
    now = txn.step.now
    rev = hint.rev if is_tid(hint.rev) and not is_far_future(hint.rev, now) else ""
    paths = {path: HintedPath(rev) for path in hint.paths if is_path(path) and _wanted(txn, path)}
    if not paths:
        return HintOutcome.UNWANTED
    txn.repo.add_hints(paths, now=now, due=now)
    txn.repo.date_history_by_hints()
    return HintOutcome.OVERFLOW if _overflows(txn) else HintOutcome.RANGE


def _overflows(txn: RepoTxn) -> bool:
    """Paths that one job cannot hold give way to a read of all that is wanted."""
    repo = txn.repo
    if len(repo.hints.keys() | (repo.job.paths if repo.job else {})) <= MAX_HINT_PATHS:
        return False
    repo.take_hints()
    if repo.tracked:
        txn.resync(Reason.HINT)
    return True


def _wanted(txn: RepoTxn, path: str) -> bool:
    return txn.scope.filter.wants(path.partition("/")[0])


def drop_met_hints(txn: RepoTxn, rev: str) -> None:
    """All that is wanted has been read at `rev`."""
    repo, now = txn.repo, txn.step.now
    later = {p: h for p, h in repo.take_hints().items() if repo.moved or not "" < h.rev <= rev}
    repo.add_hints(later, now=now, due=now)
    repo.read_range_at("")


def on_range_page(txn: RepoTxn, page: Page, job: SentJob) -> None:
    repo = txn.repo
    txn.step.urgent = True
    if page.number == 0:
        job.expect_page(page.commit, 0)
    if (page.commit, page.number) != (job.commit, job.page):
        return  # a page was lost, so the job's deadline will start it again
    job.expect_page(page.commit, page.number + 1)
    newest = max(repo.rev, repo.range_rev)
    repo.read_range_at(max(newest, page.rev))
    if (page.rev >= newest and _merge(txn, page, job)) or page.rev > newest:
        forget_requests(txn, JobKind.RANGE)
    elif page.number == 0:
        _note_fruitless(txn, job)
    if not page.final:
        return
    repo.end_job()
    if page.damage:
        repo.note_damage(page.damage[:MAX_ERROR], txn.step.now)
    if page.rev < newest:
        # A replica that lags, a restored backup or a new PDS: only a whole read may go back.
        if repo.moved or _read_again(txn, job.paths):
            txn.resync(Reason.HINT)
        return
    behind = {path: hinted for path, hinted in job.paths.items() if hinted.rev > page.rev}
    txn.step.count(metrics.HINTS, HintOutcome.PROVEN, amount=len(job.paths) - len(behind))
    spent = _read_again(txn, behind)
    txn.step.count(metrics.HINTS, HintOutcome.UNPROVEN, amount=spent)
    if spent:
        repo.want_refresh()  # it may have moved, from a host that still serves its old copy


def on_range_failed(txn: RepoTxn, failure: JobFailed, job: SentJob) -> None:
    """Read the paths again or, failing that, the whole repo, whose failures are shown."""
    repo = txn.repo
    txn.step.count(metrics.RETRIES, failure.cause)
    repo.end_job()
    _note_fruitless(txn, job)
    if failure.cause is Cause.SIGNATURE:
        repo.want_refresh()
    lasting = failure.unserved or failure.disowned or failure.cause in (Cause.HOST, Cause.REFUSED)
    if lasting or _read_again(txn, job.paths):
        txn.resync(Reason.HINT)


def _note_fruitless(txn: RepoTxn, job: SentJob) -> None:
    if any(not hinted.reads for hinted in job.paths.values()):
        note_request(txn, JobKind.RANGE)


def _read_again(txn: RepoTxn, paths: dict[str, HintedPath]) -> int:
    """Put paths back for a later read, and return how many have had their last."""
    now, spent = txn.step.now, 0
    for path, (rev, reads) in paths.items():
        if reads < len(READ_DELAYS):
            again = {path: HintedPath(rev, reads + 1)}
            txn.repo.add_hints(again, now=now, due=now + READ_DELAYS[reads])
        else:
            spent += 1
    return spent


def _merge(txn: RepoTxn, page: Page, job: SentJob) -> bool:
    """Emit how the page's share of the job's paths differs from the index, if it does."""
    step, repo = txn.step, txn.repo
    found = dict(zip(page.paths, zip(page.cids, page.records, strict=True), strict=True))
    changes: list[RecordChange] = []
    for path in sorted(job.paths):
        if page.after < path <= (page.upto or records.END) and _wanted(txn, path):
            cid, record = found.get(path, (None, None))
            indexed = records.find(step, repo.did, path)
            if indexed is None and cid is None and job.paths[path].rev > page.rev:
                continue  # its PDS has yet to show it
            same = cid and indexed == records.digest(cid)
            if not same and (change := change_at(txn, path, cid, record, indexed)):
                changes.append(change)
    if changes:
        index_changes(txn, changes, page.rev)
        repo.await_chain(first=False)
        repo.reach(page.rev, page.commit, "")
        emit_read(step, repo, changes, live=True)
    if changes or txn.scope.where:
        _update_collections(txn, changes, page.paths)
    return bool(changes)


def _update_collections(txn: RepoTxn, changes: list[RecordChange], present: list[str]) -> None:
    step, repo = txn.step, txn.repo
    written = {path.partition("/")[0] for path in present}
    deleted = {path.partition("/")[0] for _, path, _, _, _ in changes} - written
    # The index tells only of a collection that it holds whole. A sweep settles the others.
    whole = {n for n in deleted if not (repo.skips_history or txn.scope.filter.conditions_on(n))}
    emptied = {name for name in whole if not records.holds(step, repo.did, name)}
    names = (collections_of(step, repo.did) | written) - emptied
    repo.note_maybe_empty(set(repo.maybe_empty) - written)
    if len(names) <= MAX_COLLECTIONS:
        set_collections(step, repo, names)
