"""Merges an export's pages into the record index, and emits the difference.

Page 0 clears the stored root and only the last page sets it, so an interrupted backfill starts
over cleanly, and the index equals what was emitted at every checkpoint. A page whose range holds
more old records than one step can delete is parked, with any that follow it.
"""

from bisect import bisect_right

from streams.atproto.syntax import is_far_future
from streams.messages import Page
from streams.repos.handlers.accounts import confirm_served
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.repo import SentJob
from streams.repos.model.states import Trigger
from streams.repos.sync.events import RecordChange, emit_records, emit_synced
from streams.repos.sync.live import drain
from streams.repos.tables import records
from streams.repos.tables.collections import set_collections
from streams.runtime.api.rows import SEP, Keyspace

_PARKED = Keyspace("parked")


def on_page(txn: RepoTxn, page: Page) -> None:
    repo = txn.repo
    if repo.job is None or repo.job.id != page.job:
        return
    if repo.parked or not _merge(txn, page):
        txn.step.put(_PARKED.key(f"{repo.did}{SEP}{repo.next_id():012d}"), page.encode())
        repo.parked += 1


def merge_parked(txn: RepoTxn) -> None:
    """Go on with the first parked page."""
    step, repo = txn.step, txn.repo
    name, value = next(_PARKED.items(step, repo.did + SEP))
    page = Page.decode(value)
    if _merge(txn, page):
        _PARKED.delete(step, name)
        repo.parked -= 1
    else:
        step.put(_PARKED.key(name), page.encode())


def _merge(txn: RepoTxn, page: Page) -> bool:
    """Return True when the page is dealt with; otherwise it has been cut down to what remains."""
    step, repo = txn.step, txn.repo
    job = repo.job
    if job is None or job.id != page.job:
        return True
    if page.number == 0:
        job.commit, job.page = page.commit, 0
        repo.rev, repo.commit, repo.root = page.rev, "", ""
        confirm_served(txn, job)
    if (page.commit, page.number) != (job.commit, job.page):
        return True  # a page was lost, so the job's deadline will start it again
    job.deadline = max(job.deadline, step.now + txn.settings.request_deadline / 2)
    while not _merge_window(txn, page):
        if step.full:
            return False
    job.page += 1
    if page.upto is None:
        _complete(txn, page, job)
    return True


def _merge_window(txn: RepoTxn, page: Page) -> bool:
    """Merge the start of a page's range and cut it off the page. Return True if that was all."""
    step, repo = txn.step, txn.repo
    end = page.upto or records.END
    window = records.read(step, repo.did, page.after, end)
    count = bisect_right(page.paths, window.upto)
    paths = page.paths[:count]
    old = window.entries
    new = dict(zip(paths, map(records.digest, page.cids), strict=False))
    changes: list[RecordChange] = [("delete", path, None, None) for path in old if path not in new]
    changes += [
        ("update" if path in old else "create", path, cid, record)
        for path, cid, record in zip(paths, page.cids, page.records, strict=False)
        if old.get(path) != new[path]
    ]
    emit_records(step, repo, changes, live=False)
    records.replace(step, window, new)
    page.after = window.upto
    del page.paths[:count], page.cids[:count], page.records[:count]
    return window.upto == end


def _complete(txn: RepoTxn, page: Page, job: SentJob) -> None:
    step, repo = txn.step, txn.repo
    repo.job = repo.job_retry = repo.resync = repo.describe = None
    repo.export_id, repo.maybe_empty = job.id, ()
    repo.listed_by_pds = repo.listed_by_relay = ""
    # An export wins at any rev, but one from the future must not mask honest commits.
    if not is_far_future(page.rev, step.now):
        repo.max_rev = max(repo.max_rev, page.rev)
    txn.reach(page.rev, page.commit, page.root)
    txn.move(Trigger.SYNCED, "its export was merged")
    set_collections(step, repo, set(page.collections))
    emit_synced(step, repo)
    drain(txn)
