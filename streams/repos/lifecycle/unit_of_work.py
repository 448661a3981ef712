"""The frame around every handler: load a repo, bring it up to date, change it, save it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.requests import advance
from streams.repos.lifecycle.tracking import reconcile
from streams.repos.model.repo import REPOS, Repo
from streams.repos.tables import indexes
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

# Each repo has one timer, set for the earliest of its deadlines, retries and unfinished work.
WAKE = Timer("wake")


@contextmanager
def visiting(step: Step, settings: Settings, did: str, repo: Repo | None) -> Iterator[RepoTxn]:
    """Work on a repo whose row has been read, or on a new one. Afterwards its needs go out."""
    visit = begin(step, settings, did, repo)
    yield visit
    finish(visit)


def begin(step: Step, settings: Settings, did: str, repo: Repo | None) -> RepoTxn:
    visit = RepoTxn(step, settings, repo or Repo(did=did), new=repo is None)
    if repo is None:
        visit.repo.scope = visit.scope.version
    elif repo.scope != visit.scope.version:
        reconcile(visit)
    return visit


def finish(visit: RepoTxn, *, not_before: float = 0) -> None:
    repo, step = visit.repo, visit.step
    wake = advance(visit)
    if wake is not None:
        wake = max(wake, not_before)
    if wake != repo.wake:
        repo.wake = wake
        if wake is None:
            WAKE.clear(step, repo.did)
        else:
            WAKE.set(step, repo.did, wake)
    indexes.save(step, repo, visit.before, visit.why or "a request succeeded")


def if_known(step: Step, settings: Settings, did: str, act: Callable[[RepoTxn], object]) -> None:
    """Visit a repo if it has a row."""
    repo = REPOS.get(step, did)
    if repo is not None:
        with visiting(step, settings, did, repo) as visit:
            act(visit)
