"""One attempt at a piece of queued work: one request, or a few in a row of a read by ranges."""

from dataclasses import dataclass, field

from streams.hosts.model.methods import Way, inactive_status
from streams.hosts.model.queue import Work
from streams.hosts.model.range_read import RangeRead
from streams.net import throttle
from streams.net.outcomes import Failure, Outcome, Reply, Trouble


@dataclass(eq=False, slots=True)
class Attempt:
    partition: int
    host: str
    work: Work
    way: Way | None  # a page or a probe has none
    method: str  # the short name of what is asked: a metric label
    url: str
    timeout: float  # in all for a small request; without progress for an export
    started: float
    read: RangeRead | None = None
    earlier: list[tuple[str, int]] = field(default_factory=list)  # requests: method and status
    grant: str = ""  # the fingerprint of the grant that it was sent with
    withdrawn: bool = False

    @property
    def via(self) -> str:
        return self.work.via

    @property
    def export(self) -> bool:
        return self.way is Way.EXPORT

    def excuses(self, reply: Reply) -> bool:
        """Whether a refusal may only mean that the host lacks the method.

        A PDS hands what it does not know to its proxy, which wants a login. A job's second such
        answer is a refusal.
        """
        first = self.way is not None and not (self.work.excused or self.grant or self.via)
        return first and (reply.status, reply.error) == (401, "AuthMissing")

    def is_for_read(self, outcome: Outcome) -> bool:
        """Whether an outcome is a read's to judge, rather than news of the host or the account."""
        if throttle.host_fault(outcome) or inactive_status(outcome):
            return False
        if isinstance(outcome, Failure):
            return outcome.kind not in (Trouble.PROXY, Trouble.PRIVATE)
        refused = outcome.refused and not self.excuses(outcome)
        return not (refused or outcome.redirect or outcome.status == 429)
