"""One handler's work on one repo, and the needs that it can record."""

from streams import metrics
from streams.messages import Cancel, JobKind, Priority
from streams.repos.model import states
from streams.repos.model.repo import HostingStatus, PendingRequest, Purge, Reason, Repo
from streams.repos.model.states import Trigger
from streams.repos.tables import indexes
from streams.runtime.api.config import config_of
from streams.runtime.api.step import Step
from streams.settings import Settings
from streams.views.repos import State

_PRIORITIES = {Reason.HAND: Priority.HAND, Reason.FILTER: Priority.BULK}


class RepoTxn:
    """A repo's row, loaded for changing. `unit_of_work.edit_repo` makes one and saves it afterwards."""

    __slots__ = ("before", "repo", "scope", "settings", "step", "why")

    def __init__(self, step: Step, settings: Settings, repo: Repo, *, new: bool) -> None:
        self.step = step
        self.settings = settings
        self.scope = config_of(step).scope
        self.repo = repo
        self.before = indexes.IndexEntry() if new else indexes.entry_of(repo)
        self.why = ""

    @property
    def new(self) -> bool:
        return self.before.keys.state is None

    def move(self, trigger: Trigger, why: str) -> None:
        state = states.after(self.repo.state, trigger)
        if state is not self.repo.state:
            self.repo.state, self.why = state, why

    def request(self, priority: Priority, *, target: str = "", wait: float = 0) -> PendingRequest:
        """A need that arises now. With a `target`, frames get the grace period to meet it."""
        now = self.step.now
        due = now + (self.settings.grace if target else wait)
        return PendingRequest(since=now, due=due, priority=priority, target=target)

    def check(
        self, priority: Priority = Priority.REPAIR, *, target: str = "", wait: float = 0
    ) -> None:
        """Ask the PDS: for a tracked repo's status and head, or a candidate's collections."""
        repo = self.repo
        repo.unconfirmed_status = (
            HostingStatus.UNKNOWN
        )  # what the PDS said before is in doubt again
        if repo.tombstoned:
            repo.refresh = True
        elif repo.tracked or repo.candidate:
            request = self.request(priority, target=target, wait=wait)
            repo.check = repo.check.merged(request) if repo.check else request

    def resync(self, reason: Reason, *, target: str = "", priority: Priority | None = None) -> None:
        """Mark a repo desynchronized and queue its export, unless commits reach `target`."""
        repo = self.repo
        if priority is None:
            priority = _PRIORITIES.get(reason, Priority.REPAIR)
        if repo.inactive:
            repo.root = ""  # so it is fetched when the account returns
        elif repo.state is State.SYNCING:
            self.check(priority)  # the export under way may be too old to show it
        else:
            request = self.request(priority, target=target)
            request.reason = reason
            repo.resync = repo.resync.merged(request) if repo.resync else request
            self.move(Trigger.BROKE, reason)

    def reach(self, rev: str, commit: str, root: str) -> None:
        """Record that the copy is now that of this commit."""
        repo = self.repo
        repo.rev, repo.commit, repo.root = rev, commit, root
        if repo.check and "" < repo.check.target <= rev:
            repo.check = None
        if repo.resync and "" < repo.resync.target <= rev:
            repo.resync = None
            self.move(Trigger.MENDED, "late commits closed the gap")

    def purge(self, what: Purge) -> None:
        """Start deleting records from `events`, from the first path on."""
        repo = self.repo
        if repo.records:
            repo.purging = Purge.ALL if Purge.ALL in (what, repo.purging) else what
            repo.purged_to = ""

    def cancel_job(self, why: str) -> None:
        """Withdraw the job that is out, if any. What called for it still stands."""
        job = self.repo.job
        if job is not None:
            order = Cancel(host=job.host, did=self.repo.did, kind=job.kind, id=job.id)
            self.step.send("jobs", job.host, order.encode())
            self.requeue_job(why)

    def requeue_job(self, why: str) -> None:
        """The job that was out is over without an answer: put back the need that it stood for."""
        repo = self.repo
        job, repo.job = repo.job, None
        if job is None:
            return
        if job.kind is JobKind.EXPORT:
            self.move(
                Trigger.POSTPONED if job.request.reason is Reason.FIRST else Trigger.BROKE, why
            )
        elif job.kind is JobKind.DESCRIBE and repo.tracked:
            repo.describe = job.request
        else:
            repo.check = job.request.merged(repo.check) if repo.check else job.request

    def count_check(self, outcome: str) -> None:
        metric = metrics.HEAD_CHECKS if self.repo.tracked else metrics.SIGNAL_CHECKS
        self.step.count(metric, outcome)
