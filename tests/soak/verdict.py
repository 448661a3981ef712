"""Watches `events` with an independent client, and says whether the promises were kept."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from streams.simulator.fold import Fold
from tests.support.kafka import TIMEOUT, TopicReader, admin, read_topic

# Long enough for the witness to see every event before the cleaner does.
EVENTS_COMPACTION = {"min.compaction.lag.ms": 45_000, "max.compaction.lag.ms": 50_000}
_NO_COMPACTION = dict.fromkeys(EVENTS_COMPACTION, 86_400_000)

_WATCHED = ("events", "repos-state-changelog")
AT_REST = ("active", "no-signal", "excluded", "untracked")
_WAITING = ("standpipe_queue_depth", "standpipe_held_frames", "standpipe_stage_backlog_messages")
_SHOWN = 20


class Witness:
    """Reads events as they are written, since compaction soon hides any that came twice."""

    def __init__(self, app, databases=None):
        self.counts = Counter()
        self._app = app
        self._databases = databases
        self._network = app.simulator.network
        self._fold = Fold()
        self._folded = 0
        self._lock = threading.Lock()  # for the fold
        self._reading = threading.RLock()
        self._seen_earlier = {name: [] for name in _WATCHED}  # by readers that have been replaced
        self._open_readers()

    def _open_readers(self):
        app, quick = self._app, {"reconnect.backoff.max.ms": 500, "log_level": 0}
        self._readers = {
            name: TopicReader(app.broker, app.topic(name), **quick) for name in _WATCHED
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for reader in self._readers.values():
            reader.close()

    def follow(self):
        with self._reading:
            records = self._readers["events"].read()
            with self._lock:
                for record in records[self._folded :]:
                    self._fold.add(record.key, record.value)
                self._folded = len(records)
            self._readers["repos-state-changelog"].read()

    @contextmanager
    def outage(self, lost_since=None):
        """While the broker is away, however long, do not read, and keep unread events whole.

        With `lost_since`, Kafka may lose what was written after that time.
        """
        with self._reading:
            self._configure_events(_NO_COMPACTION)
            yield
            if lost_since:
                self._start_over(lost_since)
            self.follow()
            self._configure_events(EVENTS_COMPACTION)

    def _start_over(self, lost_since):
        """Read from offset 0. Until the loss is mended, a change may come twice."""
        for name, reader in self._readers.items():
            kept = (each for each in reader.records if each.timestamp / 1000 < lost_since - 5)
            self._seen_earlier[name] += kept
            reader.close()
        self._open_readers()
        fold = Fold(strict=False)
        fold.violations = self._fold.violations
        with self._lock:
            fold.violations += self._fold.differences(self._network, dids=())
            self._fold, self._folded = fold, 0

    def expect_each_once(self):
        """Say that any loss has been mended."""
        self._fold.strict = True

    def _configure_events(self, config):
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        topic = ConfigResource("topic", self._app.topic("events"), incremental_configs=entries)
        client = admin(self._app.broker)
        client.incremental_alter_configs([topic])[topic].result(TIMEOUT)

    def damning(self):
        """What no later event can put right: one that came twice, out of order or unverified."""
        with self._lock:
            untrue = self._fold.differences(self._network, dids=())
            return some("Twice or out of order", self._fold.violations) + some("Untrue", untrue)

    def differences(self, dids, collections, *, handles=True):
        with self._lock:
            return self._fold.differences(self._network, dids, collections, handles=handles)

    def judge(self, settle_scope, patience):
        """Wait for all to be right at one moment. Returns a line for each thing that is not."""
        deadline = time.monotonic() + patience

        def decided():
            self.follow()
            self._unsettled = self._objections(settle_scope())
            return not self._unsettled or self.damning() or time.monotonic() > deadline

        self._app.wait_for(lambda: decided() or time.sleep(1), 2 * patience, "a verdict")
        letters = self._app.dead_letters()
        self.counts.update(f"dead letters: {letter['reason']}" for letter in letters)
        self.counts["result: events"] = self._fold.events
        self.counts["result: accounts"] = len(self._network.dids)
        self.counts["result: records"] = sum(map(len, self._fold.records.values()))
        bugs = [
            f"{letter['role']}, {letter['subject']}: {letter['detail']}"
            for letter in letters
            if letter["reason"] in ("handler-error", "bad-message", "unknown-timer")
        ]
        return self.damning() + self._unsettled + some("A handler failed", bugs)

    def _objections(self, wanted):
        if wanted is None:
            return ["The gateway takes no change of scope"]
        found = some("Differs", self.differences(*wanted)) + some("Left waiting", self._waiting())
        return found or self._compacted_objections(wanted) or self.database_objections()

    def database_objections(self):
        with self._lock:
            return self._databases.objections(self._fold) if self._databases else []

    def _waiting(self):
        try:
            health = self._app.http.get("/health")
            samples = self._app.metrics()
        except httpx.TransportError as error:
            return [f"a process does not answer: {error!r}"]
        return ([] if health.is_success else [health.text]) + [
            f"{sample.value:g} in {sample.name} {sample.labels}"
            for sample in samples
            if sample.value and _is_waiting(sample)
        ]

    def _compacted_objections(self, wanted):
        """A new consumer, which reads only what compaction has left, must end right too."""
        found, fold = [], Fold(strict=False)
        for name, reader in self._readers.items():
            records = [*self._seen_earlier[name], *reader.records]
            seen = {(record.partition, record.offset) for record in records}
            left = read_topic(self._app.broker, reader.topic)
            gone = seen - {(record.partition, record.offset) for record in left}
            self.counts[f"result: records compacted out of {name}"] = len(gone)
            if not gone:
                found.append(f"Not compacted: {name}")
            for record in left if name == "events" else ():
                fold.add(record.key, record.value)
        differences = fold.differences(self._network, *wanted)
        return found + some("Differs after compaction", differences)


def _is_waiting(sample):
    if sample.name == "standpipe_repos":
        return sample.labels["state"] not in AT_REST
    return sample.name in _WAITING


def some(kind, lines):
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return [f"{kind}: {line}" for line in [*lines[:_SHOWN], *more]]
