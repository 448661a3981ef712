"""A stopped deployment in Kafka, read without a write and without joining a group."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from streams.consumer import transfer
from streams.consumer.offsets import CommittedOffset
from streams.move.errors import MoveFailed, MoveRefused
from streams.move.image import OWN_GROUPS, DeploymentManifest, GroupPlace, Report
from streams.move.logs import read_span, retrying
from streams.move.merge import by_time
from streams.runtime.api.role import Role
from streams.runtime.api.step import Item
from streams.runtime.engine.losses import Extents, survey
from streams.runtime.engine.tables.changelog import BARRIER, CHECKPOINT, CheckpointRecord
from streams.runtime.kafka import clients
from streams.runtime.kafka.admin import configs, unfinished
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import Record
from streams.runtime.kafka.topics import changelog_of, declared, holds_state
from streams.runtime.kafka.writing import producer
from streams.settings import KafkaSettings

# Besides the changelogs, and what the roles have yet to handle of their inputs.
COPIED_WHOLE = ("events", "config", "dead-letters", "consumer-groups")
# The workers of the new deployment announce themselves.
NOT_COPIED = ("owners",)

_KEPT_SETTINGS = (
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
)
_RUNTIME_KEYS = (CHECKPOINT, BARRIER)


class KafkaSource:
    def __init__(self, logs: PartitionLogs, manifest: DeploymentManifest, extents: Extents) -> None:
        self.manifest = manifest
        self._logs = logs
        self._extents = extents

    async def batches(self) -> AsyncIterator[tuple[str, list[Record]]]:
        changelogs = set(map(changelog_of, self.manifest.partitions))
        for topic, spans in self.manifest.spans.items():
            partitions = [read_span(self._logs, (topic, n), *span) for n, span in enumerate(spans)]
            async for batch in by_time(partitions):
                if topic in changelogs:
                    batch = [each for each in batch if each.key not in _RUNTIME_KEYS]
                yield topic, batch
        now = await retrying(partial(self._logs.extents, self.manifest.spans))
        if changed := [s[0] for s, extent in now.items() if extent != self._extents[s]]:
            raise MoveFailed(
                f"Something wrote to {self.manifest.prefix}{changed[0]} during the move: "
                "stop it, and run the same command again."
            )


@asynccontextmanager
async def open_source(
    settings: KafkaSettings, roles: Mapping[str, Role], report: Report, *, private: bool
) -> AsyncIterator[KafkaSource]:
    """With `private`, the caller started the broker, so groups hold only members that are dead."""
    async with clients.admin(settings) as admin, PartitionLogs(settings) as logs:
        await unfinished.refuse_if_marked(admin, settings)
        counts = _counts(settings, roles, await retrying(partial(logs.extents, declared().topics)))
        if not private:
            await _await_stop(settings, roles, report)
        extents = await _await_transactions(settings, logs, report)

        starts: dict[tuple[str, int], int] = {}
        for role in roles.values():
            for number in range(counts[role.name]):
                offsets = await retrying(partial(_handled, settings, logs, role, number, extents))
                starts |= {(topic, number): offset for topic, offset in offsets.items()}
        topics = [*COPIED_WHOLE, *map(changelog_of, roles)]
        topics += [topic for role in roles.values() for topic in role.handlers]
        by_topic = declared().counts(counts)
        spans = {
            topic: [
                (starts.get((topic, n), 0), extents[topic, n].end) for n in range(by_topic[topic])
            ]
            for topic in topics
            if (topic, 0) in extents
        }
        groups = await retrying(partial(transfer.committed_by_group, settings))
        names = [settings.topic_prefix + topic for topic in spans]
        described = await retrying(partial(configs.describe, admin, names))
        manifest = DeploymentManifest(
            prefix=settings.topic_prefix,
            partitions=counts,
            spans=spans,
            groups={name: _place(found, by_topic["events"]) for name, found in groups.items()},
            topic_config=_chosen(settings.topic_prefix, described),
        )
        yield KafkaSource(logs, manifest, extents)


def _counts(settings: KafkaSettings, roles: Mapping[str, Role], extents: Extents) -> dict[str, int]:
    prefix, found = settings.topic_prefix, Counter(topic for topic, _ in extents)
    if not found:
        raise MoveRefused(
            f"The source has no topics with the prefix {prefix!r}: give its --topic-prefix."
        )
    for topic in filter(holds_state, declared().topics):
        if topic not in found:
            raise MoveRefused(
                f"The source lacks the topic {prefix}{topic}: run `standpipe topics rebuild` "
                "and start it, before it is moved."
            )
    counts = {role: found[changelog_of(role)] for role in roles}
    for topic, wanted in declared().counts(counts).items():
        if found.get(topic, wanted) != wanted:
            raise MoveRefused(
                f"The source's topic {prefix}{topic} has {found[topic]} partitions where its role "
                f"has {wanted}, so its keys cannot be told apart from their state."
            )
    return counts


async def _await_stop(settings: KafkaSettings, roles: Mapping[str, Role], report: Report) -> None:
    """A worker that was killed, or has a --member-id, stays in its group for its session."""
    names = [settings.topic_prefix + name for name in (*roles, *OWN_GROUPS)]
    deadline = time.monotonic() + settings.session_timeout + 2
    while busy := await retrying(partial(transfer.with_members, settings, names)):
        if time.monotonic() > deadline:
            raise MoveRefused(
                f"The source is running (the group {busy[0]} has members): stop all its workers, "
                "and let their --session-timeout pass."
            )
        report("Waiting for the source's workers to leave", 0, 0)
        await asyncio.sleep(0.5)


async def _await_transactions(
    settings: KafkaSettings, logs: PartitionLogs, report: Report
) -> Extents:
    """One that a killed worker left open hides all after it, until Kafka aborts it."""
    deadline = time.monotonic() + 2 * producer.TIMEOUT
    while True:
        extents = await retrying(partial(logs.extents, declared().topics.keys() - set(NOT_COPIED)))
        unsettled = [topic for (topic, _), each in extents.items() if each.stable < each.end]
        if not unsettled:
            return extents
        if time.monotonic() > deadline:
            raise MoveRefused(
                f"A transaction stays open in {settings.topic_prefix}{unsettled[0]}: start the "
                "source once, and stop it again."
            )
        report("Waiting for Kafka to abort a killed worker's transaction", 0, 0)
        await asyncio.sleep(0.5)


class _NoRows:
    def get(self, key: bytes) -> None:
        return None

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        return iter(())


async def _handled(
    settings: KafkaSettings, logs: PartitionLogs, role: Role, number: int, extents: Extents
) -> dict[str, int]:
    """The offsets of a partition's last checkpoint, if Kafka still has all that this counts on.

    The new checkpoints take the copy as it is, so a loss would never be noticed there.
    """
    source = changelog_of(role.name), number
    record, end, window = None, extents[source].end, 16
    while record is None and end > 0:
        async for batch in read_span(logs, source, max(end - window, 0), end):
            if values := [each.value for each in batch if each.key == CHECKPOINT and each.value]:
                record = CheckpointRecord.model_validate_json(values[-1])
        end, window = end - window, window * 4

    losses = await survey(logs, role, number, _NoRows(), record, time.time())
    if losses.topics:
        raise MoveRefused(
            f"Kafka has lost writes to {settings.topic_prefix}{min(losses.topics)}, which only the "
            "source's workers can mend: start it, wait until it is healthy, and stop it again."
        )
    return record.offsets if record else {}


def _place(committed: Mapping[int, CommittedOffset], partitions: int) -> GroupPlace:
    return GroupPlace(
        offsets=[committed[n].offset if n in committed else 0 for n in range(partitions)],
        as_of=min(each.as_of for each in committed.values()),
    )


def _chosen(prefix: str, described: Mapping[str, configs.TopicConfig]) -> dict[str, str]:
    own = {name.removeprefix(prefix): config.own for name, config in described.items()}
    return {
        f"{topic}:{name}": own[topic][name]
        for topic in own
        for name, default in declared().topics[topic].config().items()
        if name in _KEPT_SETTINGS and own[topic].get(name, default) != default
    }
