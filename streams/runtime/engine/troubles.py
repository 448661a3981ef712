"""What is wrong with one partition, since when, and what an operator can do about it."""

import logging
import time
from collections.abc import Iterator

from streams.runtime.engine.tables.store import Store
from streams.runtime.kafka.topics import holds_state
from streams.settings import Settings
from streams.views.problems import Problem

log = logging.getLogger(__name__)

# Seconds for which an owned partition may do no work, as in any takeover, before that is a problem.
STALLED_AFTER = 20
# Seconds for which a loss is shown, which the sweep takes to turn into work that waits.
LOSS_SHOWN = 30


def topic_missing(settings: Settings, topic: str, since: float) -> Problem:
    command = "rebuild" if holds_state(topic) else "apply"
    return Problem(
        kind="topic-missing",
        subject=topic,
        since=since,
        message=f"Topic {settings.topic_prefix}{topic} has been deleted, or lacks partitions.",
        remedy=f"Run `standpipe topics {command}`.",
    )


class Troubles:
    def __init__(self, name: str, settings: Settings) -> None:
        self.stopped: Problem | None = None
        self.mending: Problem | None = None
        self._name = name
        self._prefix = settings.topic_prefix
        self._table: Problem | None = None
        self._losses: dict[str, Problem] = {}
        self._worked_at = time.time()

    def problems(self, now: float) -> Iterator[Problem]:
        causes = [each for each in (self.stopped, self.mending, self._table) if each]
        yield from causes
        yield from (each for each in self._losses.values() if now - each.since < LOSS_SHOWN)
        if not causes and now - self._worked_at > STALLED_AFTER:
            yield Problem(
                kind="partition-stalled",
                subject=self._name,
                since=self._worked_at,
                message=f"{self._name} does no work: its table is being restored, or Kafka does "
                "not take its reads or writes.",
                remedy="A restore ends by itself. Otherwise check the broker and the worker's log.",
            )

    def note_progress(self, now: float) -> None:
        self._worked_at = now

    def table_failed(self, store: Store, now: float) -> None:
        if store.damaged:
            kind, what = "table-damaged", f"The table of {self._name} is damaged"
            remedy = "It is being restored from Kafka. If this happens again, replace the disk."
        elif store.disk_full:
            kind, what = "disk-full", f"The disk is full, so {self._name} has stopped"
            remedy = f"Free some space for {store.path}. It then goes on, with nothing lost."
        else:
            kind, what = "partition-stopped", f"{self._name} cannot use its table"
            remedy = f"Put that right for {store.path}. It then goes on, with nothing lost."
        if self._table is None or self._table.kind != kind:
            message = f"{what} ({store.fault})."
            self._table = Problem(
                kind=kind, subject=self._name, since=now, message=message, remedy=remedy
            )
            log.warning("%s %s", message, remedy)

    def table_restored(self) -> None:
        if self._table:
            log.info("The table of %s is in order again", self._name)
            self._table = None

    def writes_lost(self, topic: str, now: float) -> None:
        problem = self._losses[topic] = Problem(
            kind="lost-writes",
            subject=topic,
            since=now,
            message=f"Kafka has lost writes to {self._prefix}{topic} that it had acknowledged.",
            remedy="The repos are being checked, and what is missing is fetched again. To prevent "
            "it, replicate the topics or have the broker sync its writes.",
        )
        log.warning("%s: %s %s", self._name, problem.message, problem.remedy)

    def comparing(self, topic: str, since: float) -> None:
        if self.stopped and self.stopped.kind == "topic-missing":
            self.stopped = None
        self.mending = Problem(
            kind="lost-writes",
            subject=topic,
            since=since,
            message=f"Kafka has lost writes, so {self._prefix}{topic} is being compared with the "
            f"record index. Changes for {self._name} wait meanwhile.",
            remedy="None is needed: the repos that differ are then fetched again.",
        )

    def too_many_errors(self, error: Exception) -> Problem:
        return self._stop(
            f"{error}. Its input is kept in Kafka.",
            "Restart the worker with a release that does not have this fault.",
        )

    def unreadable(self, topic: str) -> Problem:
        return self._stop(
            f"Kafka has lost writes, and this login may not read {self._prefix}{topic} to mend it.",
            "Grant what `standpipe topics acls` lists.",
        )

    def topic_emptied(self, topic: str) -> Problem:
        return Problem(
            kind="topic-missing",
            subject=topic,
            since=time.time(),
            message=f"Topic {self._prefix}{topic} is empty although records were written to it: "
            "it has been deleted and made anew.",
            remedy="Run `standpipe topics rebuild`, which fetches every repo again.",
        )

    def _stop(self, why: str, remedy: str) -> Problem:
        return Problem(
            kind="partition-stopped",
            subject=self._name,
            since=time.time(),
            message=f"{self._name} has stopped: {why}",
            remedy=remedy,
        )
