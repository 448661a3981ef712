"""Work that touches many repos: what each kind of scan reads, and what it does."""

import logging
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from streams.messages import Priority
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.requests import Reason
from streams.repos.tables import indexes
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.rows import SEP, Keyspace, unstamp
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

log = logging.getLogger(__name__)

# A repo whose listing has not named it for this many sweep intervals is checked by itself.
STALE_INTERVALS = 24
SCAN = Timer("walk")  # as stored
_SCANS = Scans("walk", SCAN)


class ScanKind(StrEnum):
    RESCOPE = "rescope"  # the scope changed
    UNLIST = "unlist"  # a source was removed, so its listings vouch for nothing
    RESYNC = "resync"  # of every repo, or those of the host
    SWEEP = "sweep"  # head checks for the repos that no listing covers
    STALE = "stale"  # and for those whose listing has long been silent
    MISSED = "missed"  # and for those that the host's last pass left out
    HOST_BACK = "host-back"


class _ScanPlan(NamedTuple):
    """Which rows a scan reads (each name ends in a DID), and what it does with their repos."""

    rows: Keyspace
    under: str
    act: Callable[[RepoTxn], object]
    picks_row: Callable[[bytes], bool] = lambda _value: True
    picks_repo: Callable[[Repo], bool] = lambda _repo: True


def start_scan(step: Step, kind: ScanKind, host: str = "", *, at: float | None = None) -> None:
    _SCANS.start(step, kind + SEP + host, step.now if at is None else at)


def on_scan(settings: Settings, step: Step, name: str) -> None:
    cursor = _SCANS.get(step, name)
    if cursor is None:
        return
    kind, _, host = name.partition(SEP)
    plan = _plan(settings, ScanKind(kind), host, cursor.at)
    for row, value in _SCANS.next_slice(step, name, plan.rows, plan.under):
        if plan.picks_row(value):
            _scan_one(settings, step, plan, row.rpartition(SEP)[2])


def _scan_one(settings: Settings, step: Step, plan: _ScanPlan, did: str) -> None:
    savepoint = step.savepoint()
    try:
        repo = REPOS.get(step, did)
        if repo is not None and plan.picks_repo(repo):
            with unit_of_work.edit_repo(step, settings, did, repo) as txn:
                plan.act(txn)
    except Exception as error:  # one bad row must not stop the scan
        log.exception("Skipping %s in a scan over the repos", did)
        step.rollback(savepoint)
        dead_letter(step, did, "handler-error", repr(error))


def _plan(settings: Settings, kind: ScanKind, host: str, at: float) -> _ScanPlan:
    def listed_before(time: float) -> Callable[[bytes], bool]:
        return lambda value: unstamp(value[1:].decode()) < time - 0.001

    def unchecked(repo: Repo) -> bool:
        # A listing shows the return of a deleted account.
        gone = repo.status is HostingStatus.DELETED and not repo.pinned
        return not gone and max(repo.checked_at, repo.job.sent if repo.job else 0) <= at

    tracked = "tracked" + SEP
    stale = at - STALE_INTERVALS * settings.sweep_interval
    return {
        ScanKind.RESCOPE: _ScanPlan(REPOS, "", lambda _txn: None, picks_repo=_cannot_wait),
        ScanKind.UNLIST: _ScanPlan(indexes.LISTS, tracked, _unlist),
        ScanKind.RESYNC: _ScanPlan(
            indexes.LISTS, tracked, _resync, picks_repo=lambda r: host in ("", r.pds)
        ),
        ScanKind.SWEEP: _ScanPlan(
            indexes.LAST_LISTED, indexes.UNLISTED + SEP, _check, picks_repo=unchecked
        ),
        ScanKind.STALE: _ScanPlan(
            indexes.LAST_LISTED, "http", _check_unlisted, listed_before(stale)
        ),
        ScanKind.MISSED: _ScanPlan(
            indexes.LAST_LISTED, host + SEP, _check_unlisted, listed_before(at)
        ),
        ScanKind.HOST_BACK: _ScanPlan(indexes.LISTS, f"waiting{SEP}{host}{SEP}", _end_wait),
    }[kind]


def _cannot_wait(repo: Repo) -> bool:
    """Loading a repo applies the new scope. The rest meet it when a listing names them again."""
    return repo.tracked or repo.candidate or bool(repo.announced or repo.records) or not repo.lister


def _unlist(txn: RepoTxn) -> None:
    txn.repo.covered_by("")


def _check(txn: RepoTxn) -> None:
    txn.check(Priority.BULK)


def _check_unlisted(txn: RepoTxn) -> None:
    _unlist(txn)
    if txn.repo.status is not HostingStatus.DELETED:
        _check(txn)


def _resync(txn: RepoTxn) -> None:
    if txn.repo.tracked:
        txn.repo.forget_failures()
        txn.resync(Reason.HAND, priority=Priority.BULK)


def _end_wait(txn: RepoTxn) -> None:
    if retry := txn.repo.job_retry:
        retry.bring_forward(txn.step.now)
