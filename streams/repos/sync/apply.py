"""Applies a verified commit that follows the last one: its events and both indexes."""

from streams.atproto.data.records import record_json
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import CommitFrame
from streams.atproto.limits import MAX_COLLECTIONS, MAX_COMMIT_RECORDS_BYTES
from streams.atproto.repo.commits import Change, Proof
from streams.messages import Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.requests import Reason
from streams.repos.sync.changes import change_at, index_changes
from streams.repos.sync.events import RecordChange, emit_records
from streams.repos.tables import records
from streams.repos.tables.collections import collections_of, set_collections
from streams.runtime.api.dead_letters import dead_letter


def wanted_changes(txn: RepoTxn, proof: Proof, frame: CommitFrame) -> list[RecordChange]:
    """The events of a commit. Unless it proves the old values, the record index tells them.

    Raises `Invalid` if they are too large for one step: many paths can share one block, and its
    JSON can be six times its size.
    """
    wanted = txn.scope.filter
    inverted = proof.inverted and not txn.repo.incomplete
    previous = {op.path: op.prev for op in reversed(frame.ops)} if inverted else {}
    changes: list[RecordChange] = []
    room = MAX_COMMIT_RECORDS_BYTES
    for change in proof.changes:
        path = change.path
        if not wanted.wants(collection := path.partition("/")[0]):
            continue
        record = _json(txn, change)
        room -= len(record or b"")
        if room < 0:
            limit = f"{MAX_COMMIT_RECORDS_BYTES:,} bytes of records as JSON"
            raise Invalid(Fault.TOO_LARGE, f"The frame has more than {limit}.")
        if inverted and not wanted.conditions_on(collection):
            changes.append((change.action, path, change.cid, record, previous[path]))
            continue
        is_new = inverted and change.action == "create"
        indexed = None if is_new else records.find(txn.step, txn.repo.did, path)
        if found := change_at(txn, path, change.cid, record, indexed):
            changes.append((*found[:4], None if found[0] == "create" else previous.get(path)))
    return changes


def apply_commit(txn: RepoTxn, proof: Proof, changes: list[RecordChange], seen: float) -> None:
    """Emit a commit's wanted changes, and bring both indexes up to it."""
    step, repo = txn.step, txn.repo
    index_changes(txn, changes, repo.rev)
    emit_records(step, repo, changes, live=True, seen=seen)
    _update_collections(txn, proof)
    if proof.bad_paths:
        detail = f"skipped keys that are not record paths, such as {proof.bad_paths[0]!r}"
        dead_letter(step, repo.did, Fault.BAD_RECORD, detail)


def adopt_described(txn: RepoTxn, present: list[str]) -> None:
    """Drop the doubted collections that the PDS does not list, and add those that ranges missed."""
    repo = txn.repo
    names = collections_of(txn.step, repo.did) - set(repo.maybe_empty).difference(present)
    set_collections(txn.step, repo, names.union(present) if repo.partial else names)
    repo.note_maybe_empty(())


def _json(txn: RepoTxn, change: Change) -> bytes | None:
    if change.block is None:
        return None
    try:
        return record_json(change.block)
    except Invalid as error:
        dead_letter(txn.step, txn.repo.did, error.fault, f"{change.path}: {error}")
        return None


def _update_collections(txn: RepoTxn, proof: Proof) -> None:
    repo = txn.repo
    written: set[str] = set()
    deleted: set[str] = set()
    for change in proof.changes:
        (deleted if change.cid is None else written).add(change.path.partition("/")[0])
    before = collections_of(txn.step, repo.did)
    # An answer that is on its way may name a collection that this commit has emptied.
    racing = repo.partial and repo.describing
    shrunk = deleted - written if racing else (deleted - written) & before
    if written <= before and not shrunk and not repo.maybe_empty:
        return
    names, maybe_empty = before | written, set(repo.maybe_empty) - written - shrunk
    for collection in shrunk:
        remains = proof.holds(collection)
        if remains is None and repo.no_backfill:
            if not repo.history_until:
                maybe_empty.add(collection)  # which is asked about if backfill is turned on
        elif remains is None or (racing and not remains):
            maybe_empty.add(collection)
            repo.want_describe(repo.describe or txn.request(Priority.BULK, wait=txn.settings.grace))
        elif remains:
            names.add(collection)
        else:
            names.discard(collection)
    repo.note_maybe_empty(maybe_empty)
    if not (maybe_empty or racing):
        repo.want_describe(None)
    if len(names) > MAX_COLLECTIONS:
        txn.resync(Reason.UNPROVEN)  # the export is refused, which shows the repo as failed
    else:
        set_collections(txn.step, repo, names)
