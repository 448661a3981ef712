"""Applies a verified commit that follows the last one: its events and both indexes."""

from streams.atproto.data.records import record_json
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_COLLECTIONS
from streams.atproto.repo.commits import Change, Proof
from streams.messages import Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.repo import Reason
from streams.repos.sync.events import RecordChange, emit_records
from streams.repos.tables import records
from streams.repos.tables.collections import collections_of, set_collections
from streams.runtime.api.dead_letters import dead_letter


def apply_commit(visit: RepoTxn, proof: Proof, *, inverted: bool) -> None:
    """Emit a commit's wanted changes. Unless it `inverted`, its actions are mere claims."""
    step, repo = visit.step, visit.repo
    wants = visit.scope.filter.wants
    written: set[str] = set()
    deleted: set[str] = set()
    emitted: list[RecordChange] = []
    for change in proof.changes:
        collection = change.path.partition("/")[0]
        (deleted if change.cid is None else written).add(collection)
        if not wants(collection):
            continue
        action = change.action if inverted else _action_by_index(visit, change)
        if action is not None:
            emitted.append((action, change.path, change.cid, _json(visit, change)))
            records.change(step, repo.did, repo.rev, change.path, change.cid)
    emit_records(step, repo, emitted, live=True)
    _update_collections(visit, proof, written, deleted - written)
    if proof.bad_paths:
        detail = f"skipped keys that are not record paths, such as {proof.bad_paths[0]!r}"
        dead_letter(step, repo.did, Fault.BAD_RECORD, detail)


def settle_doubts(visit: RepoTxn, present: list[str]) -> None:
    """Drop the collections that deletes may have emptied, and that the PDS no longer lists."""
    repo = visit.repo
    gone = set(repo.doubts).difference(present)
    set_collections(visit.step, repo, collections_of(visit.step, repo.did) - gone)
    repo.doubts = ()


def _action_by_index(visit: RepoTxn, change: Change) -> str | None:
    indexed = records.find(visit.step, visit.repo.did, change.path)
    if change.cid is None:
        return None if indexed is None else "delete"
    if indexed is None:
        return "create"
    return None if indexed == records.digest(change.cid) else "update"


def _json(visit: RepoTxn, change: Change) -> bytes | None:
    if change.block is None:
        return None
    try:
        return record_json(change.block)
    except Invalid as error:
        dead_letter(visit.step, visit.repo.did, error.fault, f"{change.path}: {error}")
        return None


def _update_collections(visit: RepoTxn, proof: Proof, written: set[str], shrunk: set[str]) -> None:
    repo = visit.repo
    before = collections_of(visit.step, repo.did)
    if written <= before and not shrunk and not repo.doubts:
        return
    names, doubts = before | written, set(repo.doubts) - written
    for collection in shrunk:
        remains = proof.holds(collection)
        doubts.discard(collection)
        if remains is None:
            doubts.add(collection)
            repo.recount = repo.recount or visit.need(Priority.BULK, wait=visit.settings.grace)
        elif not remains:
            names.discard(collection)
    repo.doubts = tuple(sorted(doubts))
    if not doubts:
        repo.recount = None
    if len(names) > MAX_COLLECTIONS:
        visit.resync(Reason.UNPROVEN)  # the export is refused, which shows the repo as failed
    else:
        set_collections(visit.step, repo, names)
