"""Makes the record index agree with what `events` holds, so that a resync mends the topic."""

from streams.atproto.data.cid import cid_bytes
from streams.atproto.errors import Invalid
from streams.atproto.syntax import is_path
from streams.messages import Correct, Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.position import Purge
from streams.repos.model.requests import Reason
from streams.repos.sync.events import announce
from streams.repos.tables import records
from streams.runtime.api.dead_letters import BadMessage


def on_correct(txn: RepoTxn, order: Correct) -> None:
    step, repo = txn.step, txn.repo
    added = 0
    for path, text in order.records.items():
        if not is_path(path):
            raise BadMessage(f"{path[:80]!r} is not a record's path")
        try:
            cid = None if text is None else cid_bytes(text)
        except Invalid as error:
            raise BadMessage(str(error)) from None
        added += (cid is not None) - (records.find(step, repo.did, path) is not None)
        records.change(step, repo.did, repo.rev, path, cid)
    repo.forget_failures()
    if order.announced is not None:
        correct_account(txn, order.announced)
    refetch(txn, added, Reason.HAND)
    if repo.inactive:
        txn.check(Priority.HAND)


def correct_account(txn: RepoTxn, announced: str) -> None:
    """The topic's last identity event says `announced`. Either side may be the stale one."""
    repo = txn.repo
    if announced == repo.announced:
        return
    repo.note_announced(announced)
    announce(txn.step, repo)
    if repo.tracked:
        repo.want_refresh()
        txn.check()


def refetch(txn: RepoTxn, added: int, reason: Reason) -> None:
    """The record index has been corrected, and has `added` more records: mend the topic from it.

    A repo that is not fetched, being inactive or untracked, only loses what it should not have.
    """
    repo = txn.repo
    was_purged = not repo.tracked and bool(repo.export_id) and not repo.records
    txn.cancel_job("the topic differs from the record index")
    repo.count_records(added)
    repo.invalidate_copy()
    if was_purged or repo.status is HostingStatus.DELETED:
        repo.start_purge(Purge.ALL)
    elif repo.purging or (repo.tracked and repo.inactive):
        repo.start_purge(Purge.UNWANTED)
    if repo.tracked:
        txn.resync(reason)
