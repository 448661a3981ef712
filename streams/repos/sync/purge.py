"""Deletes a repo's records from `events`, a window at a time, so that other repos go on."""

from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.position import Purge
from streams.repos.sync.events import emit_records
from streams.repos.tables import records


def purge_some(txn: RepoTxn) -> None:
    step, repo = txn.step, txn.repo
    window = records.read(step, repo.did, repo.purged_to, records.END)
    kept = {}
    if repo.purging is Purge.UNWANTED:
        wants = txn.scope.filter.wants
        kept = {path: d for path, d in window.entries.items() if wants(path.partition("/")[0])}
    gone = sorted(window.entries.keys() - kept.keys())
    emit_records(step, repo, [("delete", path, None, None, None) for path in gone], live=False)
    records.replace(step, window, kept)
    repo.purged(window.upto, done=window.upto == records.END)
