"""What becomes of a repo when backfill is turned off, by `--backfill none`, or on again."""

from streams.messages import Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.tracking import reconsider, set_tracking
from streams.repos.model.position import Drain
from streams.repos.model.requests import Reason
from streams.repos.model.states import Trigger


def turn_off(txn: RepoTxn) -> None:
    """An export that has already brought records goes on as a repair, and leaves out the rest."""
    repo, why = txn.repo, "backfill was turned off"
    repo.go_without_backfill(off=True)
    if repo.candidate and not repo.hints:
        txn.cancel_job(why)
        repo.drop_check()
    elif repo.resync and repo.resync.reason is Reason.FIRST and not (repo.records or repo.rev):
        txn.cancel_job(why)
        repo.drop_resync()
        repo.retry_job(None)
        txn.resync(Reason.FIRST)
        if repo.held:
            repo.drain_later(repo.draining or Drain.READY)


def turn_on(txn: RepoTxn) -> None:
    repo = txn.repo
    repo.go_without_backfill(off=False)
    if repo.candidate:
        txn.check(Priority.BULK)
    elif not repo.tracked:
        reconsider(txn)
    elif repo.history_until:
        if repo.exporting:
            txn.cancel_job("backfill was turned on")  # its pages so far were merged without it
        txn.resync(Reason.FIRST, priority=Priority.HAND if repo.pinned else Priority.BULK)
    elif repo.maybe_empty:
        repo.want_describe(txn.request(Priority.BULK))


def drop_idle_candidate(txn: RepoTxn) -> None:
    """Without backfill nobody is asked for a signal, so only a write can show one."""
    repo = txn.repo
    if not (repo.held or repo.check or repo.job or repo.signal):
        set_tracking(txn, Trigger.DROPPED, "it has not been seen to write to a signal collection")
