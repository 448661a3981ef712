"""Every metric, in one list. The docs' table and the dashboard are checked against it.

Labels are bounded: never a DID, and a host only if it is a source or among the worst few.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import prometheus_client

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

# Where the running task's metrics go. Roles that share a process have a registry each.
REGISTRY = ContextVar("registry", default=prometheus_client.REGISTRY)


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric's declaration. A process exposes it once it has used it."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    # How the samples of a worker's partitions make one value of a gauge.
    combine: Callable[[Iterable[float]], float] = sum
    _collectors: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def add(self, *labels: str, amount: float = 1) -> None:
        self._child(labels).inc(amount)

    def set(self, value: float, *labels: str) -> None:
        self._child(labels).set(value)

    def observe(self, value: float, *labels: str) -> None:
        self._child(labels).observe(value)

    def total(self, *labels: str) -> float:
        """What this process has counted, over the series whose first labels are `labels`."""
        return float(
            sum(
                sample.value
                for family in self._collector.collect()
                for sample in family.samples
                if sample.name == self.name
                and tuple(sample.labels.values())[: len(labels)] == labels
            )
        )

    def remove(self, *labels: str) -> None:
        """Stop exposing one series of a gauge; one with no labels goes back to zero."""
        if labels:
            self._collector.remove(*labels)
        else:
            self.set(0)

    def _child(self, labels: tuple[str, ...]) -> Any:
        return self._collector.labels(*labels) if labels else self._collector

    @property
    def _collector(self) -> Any:
        if (registry := REGISTRY.get()) not in self._collectors:
            self._collectors[registry] = self._new_collector(registry)
        return self._collectors[registry]

    def _new_collector(self, registry: prometheus_client.CollectorRegistry) -> Any:
        if self.kind == "histogram":
            return prometheus_client.Histogram(
                self.name, self.help, self.labels, buckets=_SECONDS, registry=registry
            )
        make = prometheus_client.Counter if self.kind == "counter" else prometheus_client.Gauge
        return make(self.name, self.help, self.labels, registry=registry)


ALL: list[Metric] = []


def _declare(metric: Metric) -> Metric:
    ALL.append(metric)
    return metric


def _counter(name: str, text: str, *labels: str) -> Metric:
    return _declare(Metric(f"standpipe_{name}_total", "counter", text, labels))


def _gauge(name: str, text: str, *labels: str) -> Metric:
    return _declare(Metric(f"standpipe_{name}", "gauge", text, labels))


def _highest(name: str, text: str, *labels: str) -> Metric:
    return _declare(Metric(f"standpipe_{name}", "gauge", text, labels, max))


def _histogram(name: str, text: str, *labels: str) -> Metric:
    return _declare(Metric(f"standpipe_{name}", "histogram", text, labels))


# Every role

MESSAGES = _counter("messages", "Messages handled, by input topic.", "topic")
STAGE_LAG = _highest("stage_lag_seconds", "Age of the oldest message not yet handled.", "topic")
STAGE_BACKLOG = _gauge("stage_backlog_messages", "Messages not yet handled.", "topic")
CHECKPOINT_TIME = _histogram("checkpoint_seconds", "Time to commit one step.", "role")
CHECKPOINT_FAILURES = _counter(
    "checkpoint_failures", "Times that a Kafka error made a partition start over.", "role"
)
PARTITIONS = _gauge(
    "partitions", "Partitions here that are active, restoring, standby or stopped.", "role", "state"
)
PARTITION_COUNT = _highest("role_partitions", "Partitions that the role has in all.", "role")
RESTORE_REMAINING = _gauge(
    "restore_remaining_records",
    "Changelog records that owned partitions have yet to apply.",
    "role",
)
RESTORED = _counter("restored_records", "Changelog records applied from Kafka.", "role")
TIMER_DELAY = _highest("timer_delay_seconds", "How long the earliest timer is overdue.", "role")
OFFSET_OUT_OF_RANGE = _counter(
    "overtaken", "Times that retention removed unread messages.", "topic"
)
DEAD_LETTERS = _counter("dead_letters", "Inputs refused, by reason.", "role", "reason")
SWEEPS = _counter("sweeps", "Sweeps started because frames may have been missed.", "reason")
QUEUE_DEPTH = _gauge("queue_depth", "Items that wait in a queue.", "queue")
QUEUE_AGE = _highest("queue_oldest_seconds", "How long a queue's oldest item has waited.", "queue")
PAUSED = _highest("paused", "1 while an operator has paused an activity.", "activity")
LOST_WRITES = _counter("lost_writes", "Times that Kafka was found to have lost writes.", "topic")

# firehose

FRAMES = _counter("frames", "Frames received, by source and type.", "source", "type")
SOURCE_CONNECTED = _highest("source_connected", "1 while a source's stream is open.", "source")
SOURCE_LAG = _highest(
    "source_lag_seconds",
    "Age of a source's latest frame when it arrived, plus any time since spent disconnected.",
    "source",
)
SOURCE_WINDOW = _highest(
    "source_replay_window_seconds",
    "Time left until a source can no longer replay from our cursor.",
    "source",
)
DISCONNECTS = _counter("disconnects", "Streams that ended or did not open.", "source", "reason")
FRAMES_DROPPED = _counter("frames_dropped", "Unwanted frames kept out of Kafka.", "source")

# hosts

REQUESTS = _counter("requests", "Requests to relays and PDSes.", "method", "outcome")
IN_FLIGHT = _gauge("requests_in_flight", "Requests to relays and PDSes now under way.")
LISTED = _counter("listed", "Entries of listings: active, inactive, excluded or bad.", "outcome")
PASSES = _counter("listing_passes", "Listing passes completed.", "method")
LISTINGS = _gauge("listings", "Listings by state, with the reason for any pause.", "state")
JOBS = _counter("jobs", "Jobs finished, by kind and outcome.", "kind", "outcome")
BANS = _counter("bans", "Bans of hosts, by cause.", "cause")
RATE_LIMITS = _counter("rate_limits", "Pauses that a host asked for.", "role")
REFUSALS = _counter("refusals", "Refusals for want of permission.", "resource")
TROUBLED_HOSTS = _gauge("troubled_hosts", "Hosts that are banned, paused or refusing.", "state")
HOST_BACKLOG = _gauge("host_backlog_jobs", "Jobs that wait, for the hosts with the most.", "host")
SPOOL_BYTES = _gauge("spool_bytes", "Bytes of exports on disk that await verifying.")
EXPORTS_PAUSED = _highest("exports_paused", "1 while exports wait, by reason.", "reason")
EXPORT_BYTES = _counter("export_bytes", "Bytes of exports downloaded.")
RANGE_BYTES = _counter("range_bytes", "Bytes downloaded by getRecord and getBlocks.")
BACKFILLS = _counter("backfills", "Repos read whole, by export or by ranges.", "method")

# identity

LOOKUPS = _counter("lookups", "DID look-ups, by method and outcome.", "method", "outcome")
HANDLE_CHECKS = _counter("handle_checks", "Handles resolved, failed or skipped.", "outcome")
DIRECTORY_BLOCKED = _highest("directory_blocked", "1 while the PLC directory is banned or paused.")
PLC_OPERATIONS = _counter("plc_operations", "Operations taken from the PLC directory's export.")

# repos

REPOS = _gauge("repos", "Repos by state.", "state")
RECORDS = _gauge("records", "Records that `events` folds to.")
HELD = _gauge("held_frames", "Frames held until their repo can take them.")
EVENTS = _counter("events", "Events written: live, backfill, identity or synced.", "kind")
OUTCOMES = _counter("frame_outcomes", "What became of each frame.", "type", "outcome")
DISCOVERIES = _counter("discoveries", "What became of each discovered DID.", "outcome")
SIGNAL_CHECKS = _counter("signal_checks", "Signal checks: matched or no-signal.", "outcome")
HEAD_CHECKS = _counter("head_checks", "Head checks: same, differs or inactive.", "outcome")
RESYNCS = _counter("resyncs", "Exports called for, by reason.", "reason")
RETRIES = _counter("retries", "Requests set aside for another attempt, by cause.", "cause")
GIVEN_UP = _counter("repos_failed", "Times that a repo's attempts ran out.")
WHERE = _counter("where_records", "Records judged by --where: true, false or failed.", "outcome")
HINTS = _counter("hints", "What became of each hint.", "outcome")

# database

DATABASE_EVENTS = _counter("database_events", "Events written to the database.")
DATABASE_INVALID = _counter("database_invalid_records", "Records written that a lexicon rejects.")
DATABASE_UP = _gauge("database_up", "1 while this worker can write to the database.")

# gateway

PROBLEMS = _gauge("problems", "Conditions that keep wanted records from a consumer.", "kind")
GROUP_LAG = _gauge("group_lag_events", "About how many events a group has yet to read.", "group")
GROUP_HORIZON = _gauge(
    "group_tombstone_life_used", "A group's lag in time, as a share of tombstones' life.", "group"
)
DATABASE_LAG = _highest("database_lag_seconds", "For how long the database has been behind.")
DELIVERED = _counter("delivered", "Events sent to consumers.", "channel")
REDELIVERED = _counter("redelivered", "Events sent again for want of an ack.", "channel")
UNACKED = _gauge("unacked_events", "Events in the delivery window that await an ack.")
UNACKED_AGE = _highest("unacked_oldest_seconds", "How long the oldest sent event has had no ack.")
DELIVERY_BACKLOG = _gauge("delivery_backlog_events", "About how many events await delivery.")
SOCKETS = _gauge("channel_sockets", "Consumers connected to `/channel`.")
SUBSCRIBERS = _gauge("subscribe_clients", "Clients connected to `/subscribe`.")
SUBSCRIBE_EVENTS = _counter("subscribe_events", "Events sent to clients of `/subscribe`.")
SUBSCRIBERS_CLOSED = _counter("subscribe_closed", "Sockets that `/subscribe` closed.", "reason")
WEBHOOK_FAILURES = _counter("webhook_failures", "Webhook requests that were not answered 2xx.")
