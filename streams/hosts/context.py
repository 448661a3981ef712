"""What handlers need besides the table: the settings, and a way to tell the scheduler of news."""

from dataclasses import dataclass, field
from typing import Protocol

from streams.runtime.api.step import Step
from streams.settings import Settings

# How many jobs or refusals one step of longer work takes.
BATCH = 500
_MAX_AWAITED = 1000


class SchedulerListener(Protocol):
    def touch(self, partition: int, host: str, *, withdrawn: bool) -> None:
        """A host's rows changed. With `withdrawn`, work that is under way may be gone."""

    def reconfigure(self, partition: int) -> None:
        """The partition has a new configuration."""

    def has_fetched(self, host: str, subject: str) -> bool:
        """Whether an export is wholly downloaded, and so needs its host no more."""


class AwaitedJobs:
    """The latest jobs that a writer waits for. They are not stored: to forget one only slows it."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}  # by DID, oldest first

    def add(self, did: str, job_id: int) -> None:
        self._ids.pop(did, None)
        self._ids[did] = job_id
        if len(self._ids) > _MAX_AWAITED:
            del self._ids[next(iter(self._ids))]

    def has(self, did: str, job_id: int) -> bool:
        return self._ids.get(did) == job_id


@dataclass(frozen=True)
class HostsContext:
    settings: Settings
    listener: SchedulerListener
    awaited: AwaitedJobs = field(default_factory=AwaitedJobs)

    def touch(self, step: Step, host: str, *, withdrawn: bool = False) -> None:
        step.after_commit(lambda: self.listener.touch(step.partition, host, withdrawn=withdrawn))
