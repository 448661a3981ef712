"""Work that touches many repos: what each kind of scan reads, and what it does."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple

from streams.messages import Follow, FollowsSent, JobKind, Priority, Sweep
from streams.repos.handlers.takedowns import ask_relays, has_say
from streams.repos.lifecycle import follows, unit_of_work
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.sweeps import MAX_GONE_INTERVALS
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.requests import Reason
from streams.repos.tables import arrivals, indexes, troubles
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.rows import SEP, Keyspace, unstamp
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.scope import Config
from streams.settings import Settings

log = logging.getLogger(__name__)

# A repo whose listing has not named it for this many sweep intervals is checked by itself.
STALE_INTERVALS = 24
SCAN = Timer("walk")  # as stored
_SCANS = Scans("walk", SCAN)
# Kinds that a worker of format 1 does not know are kept where it does not look.
_LATER_SCANS = Scans("scan", SCAN)
_FOLLOWS = "follows"


class ScanKind(StrEnum):
    RESCOPE = "rescope"  # the scope changed
    UNLIST = "unlist"  # a source was removed, so its listings vouch for nothing
    RESYNC = "resync"  # of every repo, or those of the host
    SWEEP = "sweep"  # head checks for the repos that no listing covers
    STALE = "stale"  # and for those whose listing has long been silent
    MISSED = "missed"  # and for those that the host's last pass left out
    HOST_BACK = "host-back"
    SWEEP_ALL = "sweep-all"  # head checks whatever the listings say
    CHAINS = "chains"  # and without backfill, only where a chain has begun
    PLAN = "plan"  # a place in the sweep interval for each unlisted repo that lacks one
    # A worker of format 1 does not keep the index of troubles, so it is mended from both sides.
    TROUBLED = "troubled"
    RETRIED = "retried"


_LATER_KINDS = (
    ScanKind.SWEEP_ALL,
    ScanKind.CHAINS,
    ScanKind.PLAN,
    ScanKind.TROUBLED,
    ScanKind.RETRIED,
)


class _ScanPlan(NamedTuple):
    """Which rows a scan reads (each name ends in a DID), and what it does with their repos."""

    rows: Keyspace
    under: str
    act: Callable[[RepoTxn], object]
    picks_row: Callable[[bytes], bool] = lambda _value: True
    picks_repo: Callable[[Repo], bool] = lambda _repo: True


def start_scan(step: Step, kind: ScanKind, host: str = "", *, at: float | None = None) -> None:
    _scans_of(kind).start(step, kind + SEP + host, step.now if at is None else at)


def start_sweep(step: Step, sweep: Sweep) -> None:
    config, kind = config_of(step), ScanKind.SWEEP
    if config.no_backfill and not config.jetstreams and sweep.reason == "new-source":
        kind = ScanKind.CHAINS  # as at the first start, when nothing can have been missed
    elif config.no_backfill or config.jetstreams:
        kind = ScanKind.SWEEP_ALL  # listings lead to no checks, or only now and then
    start_scan(step, kind, at=sweep.at)


def start_upkeep(step: Step) -> None:
    """Give rows what a worker of format 1, or one with other settings, has left them without."""
    arrivals.resume(step)
    if not config_of(step).no_backfill:  # under which few repos have a sweep to plan
        start_scan(step, ScanKind.PLAN)
    for kind in (ScanKind.TROUBLED, ScanKind.RETRIED):
        start_scan(step, kind)


def restart_follows(step: Step, config: Config) -> None:
    """Name all tracked repos to `firehose` from the first, or stop naming them."""
    _LATER_SCANS.delete(step, _FOLLOWS)
    if config.follows_by_did:
        _LATER_SCANS.start(step, _FOLLOWS, config.version)  # `at` holds the version


def _scans_of(kind: str) -> Scans:
    return _LATER_SCANS if kind in (_FOLLOWS, *_LATER_KINDS) else _SCANS


def on_scan(settings: Settings, step: Step, name: str) -> None:
    if name == arrivals.NAME:
        for did in arrivals.end_due(step):
            with _skipped_if_failing(step, did):
                unit_of_work.end_arrival(step, did)
        return
    kind, _, host = name.partition(SEP)
    cursor = _scans_of(kind).get(step, name)
    if cursor is None:
        return
    if kind == _FOLLOWS:
        _name_followed(step, int(cursor.at))
        return
    plan = _plan(settings, step, ScanKind(kind), host, cursor.at)
    for row, value in _scans_of(kind).next_slice(step, name, plan.rows, plan.under):
        if plan.picks_row(value):
            _scan_one(settings, step, plan, row.rpartition(SEP)[2])


def _name_followed(step: Step, version: int) -> None:
    rows = _LATER_SCANS.next_slice(step, _FOLLOWS, indexes.LISTS, "tracked" + SEP)
    if dids := [row.rpartition(SEP)[2] for row, _ in rows]:
        step.broadcast(follows.TOPIC, Follow(dids=dids).encode())
    if _LATER_SCANS.get(step, _FOLLOWS) is None:
        sent = FollowsSent(partition=step.partition, version=version)
        step.broadcast(follows.TOPIC, sent.encode())


def _scan_one(settings: Settings, step: Step, plan: _ScanPlan, did: str) -> None:
    with _skipped_if_failing(step, did):
        repo = REPOS.get(step, did)
        if repo is not None and plan.picks_repo(repo):
            with unit_of_work.edit_repo(step, settings, did, repo) as txn:
                plan.act(txn)


@contextmanager
def _skipped_if_failing(step: Step, did: str) -> Iterator[None]:
    savepoint = step.savepoint()
    try:
        yield
    except Exception as error:  # one bad row must not stop the scan
        log.exception("Skipping %s in a scan over the repos", did)
        step.rollback(savepoint)
        dead_letter(step, did, "handler-error", repr(error))


def _plan(settings: Settings, step: Step, kind: ScanKind, host: str, at: float) -> _ScanPlan:
    def listed_before(time: float) -> Callable[[bytes], bool]:
        return lambda value: unstamp(value[1:].decode()) < time - 0.001

    def unchecked(repo: Repo) -> bool:
        # The return of a deleted account is left to its listing, or its own slow sweep.
        gone = repo.status is HostingStatus.DELETED and not repo.pinned
        job = repo.job
        asked = job.sent if job and not job.aside and job.kind is not JobKind.DESCRIBE else 0
        return not gone and max(repo.checked_at, asked) <= at

    def unplanned(repo: Repo) -> bool:
        longest = MAX_GONE_INTERVALS if repo.quiet_checks else 1
        return not 0 < repo.sweep_at <= at + longest * settings.sweep_interval

    def misfiled(repo: Repo) -> bool:
        return troubles.filed_as(step, repo.did) != troubles.trouble_of(repo)

    def missed(txn: RepoTxn) -> None:
        _check_unlisted(txn)
        if has_say(txn, host) and not txn.repo.inactive:
            ask_relays(txn, host)  # it does not list an account that it has taken down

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
        ScanKind.SWEEP_ALL: _ScanPlan(indexes.LISTS, tracked, _check, picks_repo=unchecked),
        ScanKind.CHAINS: _ScanPlan(
            indexes.LISTS, tracked, _check, picks_repo=lambda r: unchecked(r) and not r.unchained
        ),
        ScanKind.PLAN: _ScanPlan(
            indexes.LAST_LISTED, indexes.UNLISTED + SEP, lambda _txn: None, picks_repo=unplanned
        ),
        ScanKind.TROUBLED: _ScanPlan(troubles.BY_REPO, "", _file, picks_repo=misfiled),
        ScanKind.RETRIED: _ScanPlan(indexes.LISTS, "retry" + SEP, _file, picks_repo=misfiled),
        ScanKind.STALE: _ScanPlan(
            indexes.LAST_LISTED, "http", _check_unlisted, listed_before(stale)
        ),
        ScanKind.MISSED: _ScanPlan(indexes.LAST_LISTED, host + SEP, missed, listed_before(at)),
        ScanKind.HOST_BACK: _ScanPlan(indexes.LISTS, f"waiting{SEP}{host}{SEP}", _end_wait),
    }[kind]


def _cannot_wait(repo: Repo) -> bool:
    """Loading a repo applies the new scope. The rest meet it when a listing names them again."""
    return repo.tracked or repo.candidate or bool(repo.announced or repo.records) or not repo.lister


def _unlist(txn: RepoTxn) -> None:
    txn.repo.covered_by("")
    if not all(has_say(txn, relay) for relay in txn.repo.takedowns):
        txn.check()


def _file(txn: RepoTxn) -> None:
    troubles.file(txn.step, txn.repo)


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
