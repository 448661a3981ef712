"""The frame around every handler: load a repo, bring it up to date, change it, save it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streams.repos.lifecycle import backfills
from streams.repos.lifecycle.follows import tell_firehose
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.requests import advance
from streams.repos.lifecycle.sweeps import sweep
from streams.repos.lifecycle.tracking import reconcile
from streams.repos.model.repo import REPOS, Repo
from streams.repos.tables import arrivals, indexes
from streams.runtime.api.config import config_of
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

# Each repo has one timer, set for the earliest of its deadlines, retries and unfinished work.
WAKE = Timer("wake")


@contextmanager
def edit_repo(step: Step, settings: Settings, did: str, repo: Repo | None) -> Iterator[RepoTxn]:
    """Work on a repo whose row has been read, or on a new one. Afterwards its requests go out."""
    txn = begin(step, settings, did, repo)
    yield txn
    finish(txn)


def begin(step: Step, settings: Settings, did: str, repo: Repo | None) -> RepoTxn:
    txn = RepoTxn(step, settings, repo or Repo(did=did), new=repo is None)
    off = config_of(step).no_backfill
    if repo is None:
        txn.repo.adopt_scope(txn.scope.version)
        txn.repo.go_without_backfill(off=off)
        return txn
    step.urgent |= repo.awaited
    if off and not repo.no_backfill:
        backfills.turn_off(txn)
    if repo.scope_version != txn.scope.version:
        reconcile(txn)
    if repo.no_backfill and not off:
        backfills.turn_on(txn)
    return txn


def finish(txn: RepoTxn, *, not_before: float = 0) -> None:
    repo, step = txn.repo, txn.step
    if repo.on_trial:
        backfills.drop_idle_candidate(txn)
    if repo.tracked != (txn.before.keys.group != ""):
        tell_firehose(txn)
    if repo.hints:
        step.urgent = True
    next_sweep = sweep(txn)
    wake = advance(txn)
    if next_sweep is not None:
        wake = min(next_sweep, wake or next_sweep)
    if wake is not None:
        wake = max(wake, not_before)
    arriving = indexes.is_arriving(step, repo, txn.before)
    if wake != repo.wake:
        repo.wake_at(wake)
        if wake is None or (arriving and wake > step.now + arrivals.LIFE):
            WAKE.clear(step, repo.did)
        else:
            WAKE.set(step, repo.did, wake)
    indexes.save(step, repo, txn.before, txn.why or "a request succeeded", arriving=arriving)


def end_arrival(step: Step, did: str) -> None:
    """Give a repo the timer and the place in a list for which its batch of arrivals stood in."""
    if repo := REPOS.get(step, did):
        indexes.add_to_its_list(step, repo)
        if repo.wake is not None and WAKE.due(step, did) is None:
            WAKE.set(step, did, repo.wake)


def edit_if_known(
    step: Step, settings: Settings, did: str, act: Callable[[RepoTxn], object]
) -> None:
    """Edit a repo if it has a row."""
    repo = REPOS.get(step, did)
    if repo is not None:
        txn = begin(step, settings, did, repo)
        act(txn)
        finish(txn)
