"""Emits how a stretch of an export differs from the same stretch of the record index."""

from typing import cast

from streams.messages import Priority
from streams.pages import Page
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.requests import Reason
from streams.repos.sync.changes import change_at
from streams.repos.sync.events import RecordChange, emit_history, emit_read
from streams.repos.sync.history import key_time
from streams.repos.tables import records
from streams.repos.tables.conditions import meets

Row = tuple[str, bytes, bytes | None]  # a path, its CID, and its JSON if it can be read


def emit_differences(
    txn: RepoTxn, page: Page, window: records.Window, awaited: set[str]
) -> records.Entries:
    """Return what the index is to hold in the window, where all of the page's records lie.

    `awaited` are the paths of live changes that the export overtakes, which are not history.
    """
    step, repo, old = txn.step, txn.repo, window.entries
    # A row of format 1 does not say that its first export is still to come.
    until = repo.history_until or ("" if repo.export_id else records.END)
    if not (old or awaited) and _is_all_history(txn, page, until):
        emit_history(step, repo, page.paths, page.cids, cast("list[bytes]", page.records))
        repo.owe_synced()
        return records.entries_of(page.paths, page.cids)
    rows = list(zip(page.paths, page.cids, page.records, strict=True))
    gone, dropped = _deletes(txn, page.after, window, rows, awaited), list[RecordChange]()
    if txn.scope.where:
        rows = _meeting(txn, rows, old, gone, dropped)
    skips, valueless = repo.skips_history, set(repo.valueless)
    new: records.Entries = {}
    history: list[RecordChange] = []
    found: list[RecordChange] = []
    for path, cid, record in rows:
        digest = records.digest(cid)
        if path in old:
            if old[path] != digest or (path in valueless and record is not None):
                found.append(("update", path, cid, record, None))
        elif not until or path in awaited or (path[-13:] > until and key_time(path, step.now)):
            found.append(("create", path, cid, record, None))
        elif not skips:
            history.append(("create", path, cid, record, None))
        elif key_time(path, step.now):
            continue
        else:  # its key tells no time, so the gap may have hidden it
            found.append(("create", path, cid, record, None))
        new[path] = digest
    live = _is_waited_for(txn)
    emit_read(step, repo, gone, live=live, repair=not live)
    emit_read(step, repo, dropped + history, live=False)
    emit_read(step, repo, found, live=live, repair=not live)
    if gone or dropped or history or found:
        repo.owe_synced()
    return new


def _is_all_history(txn: RepoTxn, page: Page, until: str) -> bool:
    """Whether records that the index lacks need no look one by one, as in most first syncs."""
    if not (until and page.paths) or txn.scope.where or txn.repo.skips_history:
        return False
    later = [path for path in page.paths if path[-13:] > until]
    return all(page.records) and not any(key_time(path, txn.step.now) for path in later)


def _is_waited_for(txn: RepoTxn) -> bool:
    """A read for a writer who waits repairs nothing: it overtakes the hints of live changes."""
    job = txn.repo.job
    cause = job and (job.request.reason, job.request.priority)
    return txn.by_hints and cause == (Reason.HINT, Priority.HAND)


def _deletes(
    txn: RepoTxn, after: str, window: records.Window, rows: list[Row], awaited: set[str]
) -> list[RecordChange]:
    old, skips = window.entries, txn.repo.skips_history
    present = {row[0] for row in rows} if old or skips else set()
    if not skips:
        return [("delete", path, None, None, None) for path in old if path not in present]
    wants = txn.scope.filter.wants
    named = {p for p in awaited if after < p <= window.upto and wants(p.partition("/")[0])}
    paths = sorted((old.keys() | named) - present)
    changes = [each for p in paths if (each := change_at(txn, p, None, None, old.get(p)))]
    txn.repo.count_records(sum(each[1] not in old for each in changes))  # these never counted
    return changes


def _meeting(
    txn: RepoTxn,
    rows: list[Row],
    old: records.Entries,
    edited_out: list[RecordChange],
    dropped: list[RecordChange],
) -> list[Row]:
    """The rows that meet their conditions. Any other that is indexed gets a delete."""
    repo, conditions_on, kept = txn.repo, txn.scope.filter.conditions_on, []
    for row in rows:
        path, cid, record = row
        conditions = conditions_on(path.partition("/")[0])
        if not conditions or meets(txn.step, conditions, repo.did, path, record):
            kept.append(row)
        elif path in old:
            deletes = dropped if old[path] == records.digest(cid) else edited_out
            deletes.append(("delete", path, None, None, None))
            if repo.skips_history and key_time(path, txn.step.now) <= repo.history_until:
                repo.note_absent(path)
    return kept
