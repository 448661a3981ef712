"""One attempt at a piece of queued work."""

from dataclasses import dataclass

from streams.hosts.model.queue import Work, WorkKind


@dataclass(eq=False, slots=True)
class Attempt:
    partition: int
    host: str
    work: Work
    timeout: float  # in all for a small request; without progress for an export
    started: float
    grant: str = ""  # the fingerprint of the grant that it was sent with
    withdrawn: bool = False

    @property
    def url(self) -> str:
        return self.work.url_at(self.host)

    @property
    def via(self) -> str:
        return self.work.via

    @property
    def export(self) -> bool:
        return self.work.kind is WorkKind.EXPORT
