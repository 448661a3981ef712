"""Merges an export's pages into the record index, and emits the difference.

Page 0 clears the stored root and only the last page sets it, so an interrupted backfill starts
over cleanly, and the index equals what was emitted at every checkpoint. A page whose range holds
more old records than one step can delete is parked, with any that follow it.
"""

import string
from operator import lt

from streams.atproto.data.cid import CBOR_PREFIX, CID_BYTES, RAW_PREFIX
from streams.atproto.limits import MAX_COLLECTIONS, MAX_KEY_BYTES
from streams.atproto.syntax import is_far_future, is_nsid, is_tid, tid_seconds
from streams.messages import MAX_NAME, JobKind, Page, Priority
from streams.repos.handlers.accounts import confirm_served
from streams.repos.handlers.hints import drop_met_hints, on_range_page
from streams.repos.lifecycle.floods import forget_requests
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import MAX_ERROR
from streams.repos.model.position import is_time
from streams.repos.model.requests import Reason, SentJob
from streams.repos.model.states import Trigger
from streams.repos.sync.events import emit_synced
from streams.repos.sync.history import awaited_paths
from streams.repos.sync.live import drain
from streams.repos.sync.merge import emit_differences
from streams.repos.tables import records
from streams.repos.tables.collections import collections_of, set_collections
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.rows import SEP, Keyspace

_PARKED = Keyspace("parked")
_PATH_CHARACTERS = f"{string.ascii_letters}{string.digits}._:~/-".encode()


def read_page(value: bytes) -> Page:
    """Decode a page. `hosts` verified its records: this refuses what would damage the indexes."""
    try:
        page = Page.decode(value)
    except ValueError as error:
        raise BadMessage(f"this is not a page: {error}") from None
    paths, end = page.paths, page.upto or records.END
    keys = [page.after, *paths, page.upto or ""]
    sound = (
        is_tid(page.rev)
        and max(len(page.commit), len(page.root)) <= MAX_NAME
        and len(paths) == len(page.cids) == len(page.records)
        and not "".join(keys).encode().translate(None, _PATH_CHARACTERS)
        and max(map(len, keys)) <= MAX_KEY_BYTES
        and all(map(lt, keys, paths))
        and keys[-2] <= end
        and _are_cids(page.cids)
        and len(page.collections) <= MAX_COLLECTIONS
        and all(map(is_nsid, page.collections))
    )
    if not sound:
        raise BadMessage("the page's rev, paths, CIDs or collections are malformed or out of order")
    return page


def _are_cids(cids: list[bytes]) -> bool:
    """Each is of a DAG-CBOR or a raw block. The two prefixes differ in one byte only."""
    joined = b"".join(cids)
    return set(map(len, cids)) <= {CID_BYTES} and not any(
        joined[at::CID_BYTES].strip(bytes(either))
        for at, either in enumerate(zip(CBOR_PREFIX, RAW_PREFIX, strict=True))
    )


def on_page(txn: RepoTxn, page: Page) -> None:
    repo = txn.repo
    job = txn.answered_job(page.job, JobKind.EXPORT, JobKind.RANGE)
    if job is None:
        return
    if job.kind is JobKind.RANGE:
        on_range_page(txn, page, job)
    elif repo.parked or not _merge(txn, page):
        name = f"{repo.did}{SEP}{repo.next_id(txn.step.now):012d}"
        txn.step.put(_PARKED.key(name), page.encode())
        repo.count_parked(1)


def merge_parked(txn: RepoTxn) -> None:
    """Go on with the first parked page."""
    step, repo = txn.step, txn.repo
    name, value = next(_PARKED.items(step, repo.did + SEP))
    page = Page.decode(value)
    if _merge(txn, page):
        _PARKED.delete(step, name)
        repo.count_parked(-1)
    else:
        step.put(_PARKED.key(name), page.encode())


def _merge(txn: RepoTxn, page: Page) -> bool:
    """Return True when the page is dealt with; otherwise it has been cut down to what remains."""
    step, repo = txn.step, txn.repo
    job = txn.answered_job(page.job)
    if job is None:
        return True
    if page.number == 0:
        job.expect_page(page.commit, 0)
        repo.reach(page.rev, "", "")
        confirm_served(txn, job)
        if repo.inactive:
            return True  # a relay has taken it down
    if (page.commit, page.number) != (job.commit, job.page):
        return True  # a page was lost, so the job's deadline will start it again
    job.extend(step.now + txn.settings.request_deadline / 2)
    awaited = awaited_paths(step, repo, page.rev) if repo.history_until else set()
    while not _merge_window(txn, page, awaited):
        if step.full:
            return False
    job.expect_page(page.commit, page.number + 1)
    if page.final:
        _complete(txn, page, job)
    return True


def _merge_window(txn: RepoTxn, page: Page, awaited: set[str]) -> bool:
    """Merge the start of a page's range and cut it off the page. Return True if that was all."""
    step, repo = txn.step, txn.repo
    end = page.upto or records.END
    window = records.read(step, repo.did, page.after, end)
    records.replace(step, window, emit_differences(txn, page.cut(window.upto), window, awaited))
    return window.upto == end


def _complete(txn: RepoTxn, page: Page, job: SentJob) -> None:
    step, repo = txn.step, txn.repo
    changed, described_at = repo.synced_owed, repo.described_at
    repo.job_answered()
    repo.drop_resync()
    repo.exported(job.id, partial=page.partial or page.damage != "")
    repo.note_damage(page.damage[:MAX_ERROR], step.now)
    repo.forget_listed_revs()
    if not repo.no_backfill:
        repo.history_read()
    _adopt_rev(txn, page.rev, job)
    drop_met_hints(txn, page.rev)
    txn.reach(page.rev, page.commit, page.root)
    txn.move(Trigger.SYNCED, "its export was merged")
    _adopt_collections(txn, page, described_at)
    if not repo.skips_history and (changed or page.rev < job.rev or not _is_routine(txn, job)):
        emit_synced(step, repo)
    if changed and job.request.reason is Reason.HINT:
        forget_requests(txn, JobKind.EXPORT)
    drain(txn)


def _adopt_rev(txn: RepoTxn, rev: str, job: SentJob) -> None:
    """An export wins at any rev, but which commits count as duplicates from here on?

    After a backup is restored, those that it undid still do. At a new PDS they do not, and nor
    at one that is seen to make commits below them.
    """
    repo = txn.repo
    if rev < repo.max_rev and (repo.moved or "" < job.rev < rev):
        repo.restart_revs(rev)
    elif not is_far_future(rev, txn.step.now):  # which must not mask honest commits
        repo.raise_max_rev(rev)


def _adopt_collections(txn: RepoTxn, page: Page, described_at: float) -> None:
    """Ranges tell only of wanted collections: for the rest, the PDS is asked if it has not been."""
    step, repo = txn.step, txn.repo
    names = set(page.collections)
    if repo.partial:
        unread = {
            name
            for name in collections_of(step, repo.did) - names
            if page.damage or not txn.scope.filter.wants(name)
        }
        names |= unread
        if not (is_time(page.rev) and tid_seconds(page.rev) < described_at):
            repo.note_maybe_empty(unread)
            repo.want_describe(txn.request(Priority.BULK))
    set_collections(step, repo, names)


def _is_routine(txn: RepoTxn, job: SentJob) -> bool:
    """Whether the repo was read only to be sure, with nothing known to be wrong."""
    request = job.request
    if request.reason not in (Reason.HEAD, Reason.HINT) or request.priority is Priority.HAND:
        return False
    return txn.by_hints or request.priority is Priority.BULK
