"""Makes the record index agree with what `events` holds, so that a resync mends the topic."""

from streams.atproto.data.cid import cid_bytes
from streams.atproto.errors import Invalid
from streams.atproto.syntax import is_path
from streams.messages import Correct
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.requests import Reason
from streams.repos.tables import records
from streams.runtime.api.dead_letters import BadMessage


def on_correct(txn: RepoTxn, order: Correct) -> None:
    step, repo = txn.step, txn.repo
    txn.cancel_job("the topic differs from the record index")
    for path, text in order.records.items():
        if not is_path(path):
            raise BadMessage(f"{path[:80]!r} is not a record's path")
        try:
            cid = None if text is None else cid_bytes(text)
        except Invalid as error:
            raise BadMessage(str(error)) from None
        repo.count_records((cid is not None) - (records.find(step, repo.did, path) is not None))
        records.change(step, repo.did, repo.rev, path, cid)
    repo.invalidate_copy()
    if repo.tracked:
        txn.resync(Reason.HAND)
