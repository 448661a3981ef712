"""Turns what a repo is proven to hold at a path into the event that consumers need, if any."""

from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.sync.events import RecordChange
from streams.repos.sync.history import key_time
from streams.repos.tables import records
from streams.repos.tables.conditions import meets


def change_at(
    txn: RepoTxn, path: str, cid: bytes | None, record: bytes | None, indexed: bytes | None
) -> RecordChange | None:
    """The event for a wanted path that is said to have changed, given its digest in the index."""
    repo = txn.repo
    conditions = txn.scope.filter.conditions_on(path.partition("/")[0])
    if cid and (not conditions or meets(txn.step, conditions, repo.did, path, record)):
        if indexed == records.digest(cid):
            return None
        return "update" if indexed else "create", path, cid, record, None
    unseen = False
    # A record that was written since we began would be in the index if it had ever matched.
    if repo.skips_history and not (conditions and is_recent(txn, path)):
        unseen = cid is None and path not in repo.absent
        repo.note_absent(path)
    return ("delete", path, None, None, None) if indexed or unseen else None


def is_recent(txn: RepoTxn, path: str) -> bool:
    """Whether a record's key shows that it is no part of the history that the copy lacks."""
    return key_time(path, txn.step.now) > txn.repo.history_until


def index_changes(txn: RepoTxn, changes: list[RecordChange], rev: str) -> None:
    """Put changes into the record index, before they are emitted."""
    step, repo = txn.step, txn.repo
    for action, path, cid, _, _ in changes:
        unseen = (
            action != "create" and repo.skips_history and not records.find(step, repo.did, path)
        )
        if unseen:
            repo.count_records(1)  # emitting it counts as if the topic had held it
        if cid or not unseen:
            records.change(step, repo.did, rev, path, cid)
