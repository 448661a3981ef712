"""One handler's work on one repo, and the requests that it can call for."""

from msgspec.structs import replace

from streams import metrics
from streams.messages import Cancel, JobKind, Priority
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.position import Drain, tid_at
from streams.repos.model.repo import Repo
from streams.repos.model.requests import EXPORTED_BECAUSE, PendingRequest, Reason, SentJob
from streams.repos.model.states import Trigger
from streams.repos.tables import indexes
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.step import Step
from streams.settings import Settings
from streams.views.repos import State

_PRIORITIES = {
    Reason.HAND: Priority.HAND,
    Reason.FILTER: Priority.BULK,
    Reason.WHERE: Priority.BULK,
}
_FOR_HISTORY = (Reason.FIRST, Reason.FILTER)


class RepoTxn:
    """A repo's row, loaded for changing. `unit_of_work` makes one and saves it afterwards."""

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

    @property
    def by_hints(self) -> bool:
        """Whether the live source is a Jetstream, so that no chain of commits is seen."""
        return bool(config_of(self.step).jetstreams)

    def move(self, trigger: Trigger, why: str) -> None:
        if self.repo.move(trigger):
            self.why = why

    def request(
        self, priority: Priority, *, target: str = "", wait: float = 0, reason: Reason | None = None
    ) -> PendingRequest:
        """A request that arises now. With a `target`, frames get the grace period to meet it."""
        now = self.step.now
        due = now + (self.settings.grace if target else wait)
        return PendingRequest(since=now, due=due, priority=priority, target=target, reason=reason)

    def check(
        self, priority: Priority = Priority.REPAIR, *, target: str = "", wait: float = 0
    ) -> None:
        """Ask the PDS: for a tracked repo's status and head, or a candidate's collections."""
        repo = self.repo
        repo.drop_unconfirmed_status()  # what the PDS said before is in doubt again
        if repo.tombstoned:
            repo.want_refresh()
        elif repo.tracked or repo.candidate:
            repo.want_check(self.request(priority, target=target, wait=wait))

    def check_status(self, *, wait: float = 0) -> None:
        """A head check that is made even if an export comes first."""
        self.check(wait=wait)
        if self.repo.check:
            self.repo.want_check(replace(self.repo.check, of_status=True))

    def resync(self, reason: Reason, *, target: str = "", priority: Priority | None = None) -> None:
        """Mark a repo desynchronized and queue its export, unless commits reach `target`."""
        repo = self.repo
        if priority is None:
            priority = _PRIORITIES.get(reason, Priority.REPAIR)
        if repo.no_backfill and self._goes_without(reason):
            return
        if reason in _FOR_HISTORY:
            repo.lack_history(tid_at(self.step.now))
        repo.await_chain(first=False)
        if repo.inactive:
            repo.invalidate_copy()  # so it is fetched when the account returns
        elif repo.state is State.SYNCING:
            self.check(priority)  # the export under way may be too old to show it
        else:
            repo.want_resync(self.request(priority, target=target, reason=reason))
            self.move(Trigger.BROKE, EXPORTED_BECAUSE[reason])

    def _goes_without(self, reason: Reason) -> bool:
        """Without backfill, do what stands in for an export, and say whether that is enough."""
        repo = self.repo
        if reason is Reason.FILTER:
            if repo.has_copy and not repo.resync:
                repo.end_history(repo.rev, self.step.now)
            repo.lack_history(tid_at(self.step.now))
            return True
        if reason is Reason.FIRST and not repo.records:  # or those may be stale, and are repaired
            repo.end_history(tid_at(self.step.now), self.step.now)
            repo.await_chain(first=True)
            repo.date_history_by_hints()
            self.move(Trigger.FOLLOWED, "it is followed from now on")
            if repo.announced or repo.heard_of:
                self.check_status()  # news of the account has been passed over
            else:
                repo.adopt_status(repo.under_takedowns(HostingStatus.ACTIVE))
            return True
        return repo.unchained and reason is Reason.RETURN

    @property
    def by_chain_alone(self) -> bool:
        """Whether the repo's PDS is to be left alone while its commits follow each other."""
        return self.repo.no_backfill and not self.by_hints

    def go_live_only(self) -> None:
        """History cannot be had for the present, so deliver what is signed and proven."""
        repo = self.repo
        repo.go_live_only()
        repo.invalidate_copy()
        if repo.held:
            repo.drain_later(repo.draining or Drain.READY)
        if repo.status is HostingStatus.UNKNOWN:
            self.check_status()

    def reach(self, rev: str, commit: str, root: str) -> None:
        """Record that the copy is now that of this commit."""
        self.repo.reach(rev, commit, root)
        if self.repo.drop_met(rev):
            self.move(Trigger.MENDED, "late commits closed the gap")

    def answered_job(self, job_id: int, *kinds: JobKind) -> SentJob | None:
        """The job that is out, if an answer is to it. Some answers fit only some `kinds` of job."""
        job = self.repo.job
        if job is None or job.id != job_id:
            return None
        if kinds and job.kind not in kinds:
            raise BadMessage(f"job {job_id} is of the kind {job.kind}, and this answers {kinds[0]}")
        return job

    def cancel_job(self, why: str) -> None:
        """Withdraw the job that is out, if any. What called for it still stands."""
        job = self.repo.job
        if job is not None:
            order = Cancel(host=job.host, did=self.repo.did, kind=job.kind, id=job.id)
            self.step.send("jobs", job.host, order.encode())
            self.requeue_job(why)

    def requeue_job(self, why: str) -> None:
        """The job that was out is over without an answer: its request is pending again."""
        repo = self.repo
        job = repo.job
        if job is None:
            return
        repo.end_job()
        if job.kind is JobKind.EXPORT:
            self.move(
                Trigger.POSTPONED if job.request.reason is Reason.FIRST else Trigger.BROKE, why
            )
            if repo.live_only and repo.held:
                repo.drain_later(repo.draining or Drain.READY)
        elif job.kind is JobKind.RANGE:
            repo.add_hints(job.paths, now=job.request.since, due=self.step.now)
        elif job.kind is JobKind.DESCRIBE and repo.tracked:
            repo.want_describe(job.request)
        elif not job.to_relay:
            repo.put_back_check(job.request)

    def count_check(self, outcome: str) -> None:
        metric = metrics.HEAD_CHECKS if self.repo.tracked else metrics.SIGNAL_CHECKS
        self.step.count(metric, outcome)
