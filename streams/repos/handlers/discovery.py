"""The `discovered` and `signals` topics: which listed repos are new, changed or wanted."""

from streams import metrics
from streams.atproto.syntax import is_did, tid_seconds
from streams.messages import CountPending, Described, Discovered, JobKind, PendingCount, Priority
from streams.repos.lifecycle import sweeps, unit_of_work
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import introduce, set_tracking
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.states import Trigger
from streams.repos.sync.apply import adopt_described
from streams.repos.tables import indexes
from streams.repos.tables.collections import set_collections
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Incoming, Step
from streams.scope import Mode
from streams.settings import Settings
from streams.views.repos import State


def on_bare_did(settings: Settings, step: Step, message: Incoming) -> None:
    """Take a DID that some Kafka client wrote as text, under any key, to any partition."""
    did = message.value.decode("utf-8-sig", errors="replace").strip().strip('"')
    if is_did(did):
        on_discovered(settings, step, Discovered(did=did))
    else:
        detail = f"{did[:80]!r} is not a DID, such as did:plc:abc123"
        dead_letter(step, did[:80], "bad-message", detail, message)


def on_discovered(settings: Settings, step: Step, entry: Discovered) -> None:
    if not step.owns("discovered", entry.did):
        step.send("discovered", entry.did, entry.encode())
        return
    scope = config_of(step).scope
    repo = REPOS.get(step, entry.did)
    pinned = scope.mode is Mode.MANUAL and not entry.lister
    if entry.did in scope.excludes or (repo is not None and repo.removed):
        step.count(metrics.DISCOVERIES, "excluded")
        return
    leftover = entry.lister and config_of(step).no_backfill  # of a crawl that has been stopped
    if leftover or (
        repo is None and not pinned and (not entry.active or scope.mode is Mode.MANUAL)
    ):
        step.count(metrics.DISCOVERIES, "ignored")
        return
    step.count(metrics.DISCOVERIES, "new" if repo is None else "known")
    if repo and _says_nothing(RepoTxn(step, settings, repo, new=False), entry):
        return
    with unit_of_work.edit_repo(step, settings, entry.did, repo) as txn:
        if pinned:
            txn.repo.pin()
        if entry.active:
            introduce(txn, entry.lister if entry.from_pds else None)
        if not entry.from_pds or entry.lister == txn.repo.host:
            _on_listed(txn, entry)


def _says_nothing(txn: RepoTxn, entry: Discovered) -> bool:
    """A directory names the same repos at every pass, which must not cost a write for each."""
    repo = txn.repo
    if not entry.lister or _is_complete(txn, entry) or repo.host_unverified:
        return False
    if repo.scope_version != txn.scope.version:
        return False
    return repo.tracked or repo.candidate or (repo.state is State.NO_SIGNAL and not _is_due(txn))


def _is_complete(txn: RepoTxn, entry: Discovered) -> bool:
    """`listReposByCollection` gives no rev, and says nothing of repos that it leaves out."""
    if sweeps.by_directory(config_of(txn.step)):
        return False
    return entry.from_pds or bool(entry.rev)


def _is_due(txn: RepoTxn) -> bool:
    """Whether a repo that a directory names, but that had no signal, is to be checked again."""
    intervals = sweeps.intervals_between_checks(txn) - 0.5
    return txn.step.now > txn.repo.checked_at + intervals * txn.settings.sweep_interval


def count_pending(step: Step, question: CountPending) -> None:
    pending = indexes.PENDING.get(step, question.host)
    answer = PendingCount(
        host=question.host, id=question.id, partition=step.partition, pending=pending
    )
    step.send("jobs", question.host, answer.encode())


def on_described(txn: RepoTxn, answer: Described) -> None:
    repo = txn.repo
    job = txn.answered_job(answer.job, JobKind.DESCRIBE)
    if job is None:
        return
    repo.job_answered()
    if repo.tracked:
        if not repo.describe:  # or there are later deletes, and another answer is to come
            adopt_described(txn, answer.collections)
        return
    repo.adopt_status(HostingStatus.UNKNOWN)
    repo.match_signal(txn.scope.signal_in(answer.collections))
    repo.checked(job.sent)
    if repo.signal:
        set_collections(txn.step, repo, set(answer.collections))
        repo.described(job.sent)
    if repo.signal and repo.key:
        txn.count_check("matched")
        set_tracking(txn, Trigger.WANTED, f"it has {repo.signal}")
    elif repo.signal:
        repo.drop_check()  # it is tracked once its document confirms the host that answered
    elif repo.check is None:
        txn.count_check("no-signal")
        set_tracking(txn, Trigger.NO_SIGNAL, "it has no signal collection")


def _on_listed(txn: RepoTxn, entry: Discovered) -> None:
    """Act on an entry from a relay or from the repo's own PDS."""
    repo = txn.repo
    complete = _is_complete(txn, entry)
    if entry.lister and (complete or txn.new) and (entry.from_pds or not repo.lister):
        repo.covered_by(entry.lister)
    if repo.tracked and complete:
        if indexes.group_of(repo) == entry.lister == txn.before.keys.group:
            indexes.note_listed(txn.step, repo, entry.at)
        _compare(txn, entry)
    elif entry.active and (repo.candidate or repo.state is State.NO_SIGNAL):
        _recheck(txn, entry)


def _recheck(txn: RepoTxn, entry: Discovered) -> None:
    """Check for a signal again only if the repo has changed since the last check."""
    repo = txn.repo
    changed = repo.note_listed_rev(entry.rev, from_pds=entry.from_pds)
    named_again = entry.lister != "" and not _is_complete(txn, entry)
    if repo.state is State.NO_SIGNAL and named_again:
        if _is_due(txn):
            repo.count_quiet_check()
            set_tracking(txn, Trigger.CANDIDATE, "a directory still names it")
    elif repo.state is State.NO_SIGNAL and (changed or repo.inactive):
        set_tracking(txn, Trigger.CANDIDATE, "it has changed since its last check")
    elif changed and not repo.signal:
        txn.check(Priority.BULK)
        sign_of_life(txn)


def _compare(txn: RepoTxn, entry: Discovered) -> None:
    """Call for a head check if a listing disagrees with our copy, once frames have had time."""
    repo = txn.repo
    if repo.resync and (repo.job is None or entry.at <= repo.job.sent):
        if repo.note_listed_rev(entry.rev, from_pds=entry.from_pds):
            sign_of_life(txn)
        return  # the export to come is later than this listing
    ahead = entry.active and not repo.inactive and entry.rev > repo.max_rev
    trusted = entry.from_pds or repo.lister != repo.pds
    if trusted and entry.active == repo.inactive:
        txn.check(Priority.BULK, wait=txn.settings.grace)
    elif _has_news(txn, entry, differs=ahead or (trusted and _differs(repo, entry, txn.step.now))):
        txn.check(Priority.BULK, target=entry.rev if ahead else "", wait=txn.settings.grace)
    elif entry.active and sweeps.long_unchecked(txn):
        txn.check(Priority.BULK)
    else:
        return
    sign_of_life(txn)


def _has_news(txn: RepoTxn, entry: Discovered, *, differs: bool) -> bool:
    """Some hosts list a head that no commit has, so the same entry is checked only once."""
    if not differs or (txn.by_hints and not sweeps.has_rested(txn)):
        return False
    news = txn.repo.check_listing(f"{entry.rev[:13]} {entry.head[-16:]}")
    if news and txn.by_hints:
        txn.repo.count_quiet_check()
    return news


def _differs(repo: Repo, entry: Discovered, now: float) -> bool:
    if not entry.active or not entry.rev or not repo.has_copy or entry.head == repo.commit:
        return False
    if entry.rev == repo.rev:
        return entry.from_pds and entry.head != ""
    return not entry.at < tid_seconds(repo.rev) <= now  # unless our commit came after the page
