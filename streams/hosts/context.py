"""What handlers need besides the table: the settings, and a way to tell the scheduler of news."""

from dataclasses import dataclass
from typing import Protocol

from streams.runtime.api.step import Step
from streams.settings import Settings

# How many jobs or refusals one step of longer work takes.
BATCH = 500


class SchedulerListener(Protocol):
    def touch(self, partition: int, host: str, *, withdrawn: bool) -> None:
        """A host's rows changed. With `withdrawn`, work that is under way may be gone."""

    def reconfigure(self, partition: int) -> None:
        """The partition has a new configuration."""

    def has_fetched(self, host: str, subject: str) -> bool:
        """Whether an export is wholly downloaded, and so needs its host no more."""


@dataclass(frozen=True)
class HostsContext:
    settings: Settings
    listener: SchedulerListener

    def touch(self, step: Step, host: str, *, withdrawn: bool = False) -> None:
        step.after_commit(lambda: self.listener.touch(step.partition, host, withdrawn=withdrawn))
