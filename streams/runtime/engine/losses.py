"""Finds out, when a partition is taken, whether Kafka still has all that its checkpoint counts on.

Topics can lose different tails, and grow past the old offsets again. Nothing here scans a topic:
it asks for ends, and reads the few records beside an offset.
"""

from contextlib import aclosing
from dataclasses import dataclass, field

from streams.runtime.api.role import Role
from streams.runtime.api.step import Table
from streams.runtime.engine.marks import Marks, fingerprint
from streams.runtime.engine.tables.changelog import CheckpointRecord
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import Extent, PartitionLogs, ReadForbidden
from streams.runtime.kafka.topics import changelog_of, declared

# The key of an empty command, which no handler sees: an operator wants lost topics filled again.
REBUILD = b"\0rebuild"
# Seconds for which it counts after it was read, perhaps just before the loss was noticed.
_REBUILD_LASTS = 60
# No record depends on these, so their tails are not watched.
_UNMARKED = ("dead-letters", "owners")

Extents = dict[Source, Extent]


@dataclass
class Losses:
    marks: Marks  # to go on with
    topics: set[str] = field(default_factory=set)  # that have lost writes
    rewinds: dict[str, int] = field(default_factory=dict)  # where to read those that are inputs
    own_differs: bool = False  # the role's own topic does not end where the table says
    own_emptied: bool = False  # it has nothing at all, and nobody has asked for a rebuild


def outputs_of(role: Role) -> set[str]:
    return {name for name, topic in declared().topics.items() if role.name in topic.writers}


def topics_of(role: Role) -> set[str]:
    return {*outputs_of(role), *role.handlers, changelog_of(role.name)}


def shorter(ends: dict[str, dict[int, int]], extents: Extents) -> set[str]:
    """The topics of which some partition ends before the given offset."""
    return {
        topic
        for topic, by_partition in ends.items()
        for partition, end in by_partition.items()
        if extents.get((topic, partition), Extent(0, 0)).end < end
    }


async def survey(
    logs: PartitionLogs,
    role: Role,
    partition: int,
    table: Table,
    record: CheckpointRecord | None,
    now: float,
) -> Losses:
    """Compare the topics with a restored table, whose last checkpoint is `record`."""
    extents = await logs.extents(topics_of(role))
    marked = outputs_of(role) - {*_UNMARKED, changelog_of(role.name)}
    own = (role.own_topic.name, partition) if role.own_topic else None
    marks = Marks(own, {s: extent.end for s, extent in extents.items() if s[0] in marked})
    losses = Losses(marks)
    if record:
        marks.ends = {topic: dict(ends) for topic, ends in record.ends.items()}
        marks.last_output, marks.newest = record.last_output, record.newest
        losses.rewinds = await _rewinds(logs, role, partition, record, extents)
    losses.topics = shorter(marks.ends, extents) | set(losses.rewinds)

    if own and role.own_topic:
        extent = extents[own]
        if record and not record.newest:
            # Format 1 has no marks, so the topic is taken as it is unless it is plainly wrong.
            expected = int(role.own_topic.written(table))
            losses.own_differs = extent.end < expected or extent.stable < extent.end
            marks.restart_own(extent.end)
        else:
            expected = marks.ends.get(own[0], {}).get(partition, 0)
            losses.own_differs = await _differs(logs, own, extent, expected, marks.last_output)
        if losses.own_differs:
            ahead = expected <= extent.stable == extent.end
            losses.topics.add(changelog_of(role.name) if ahead else own[0])
        if expected and not extent.end:
            losses.own_emptied = not await _rebuild_asked(
                logs, role, partition, record, extents, now
            )

    for topic in losses.topics - {own and own[0]}:
        marks.ends.pop(topic, None)
    marks.newest = marks.newest or now
    return losses


async def _differs(
    logs: PartitionLogs, own: Source, extent: Extent, end: int, last_output: int | None
) -> bool:
    """Whether the last committed record is any but the one that the checkpoint sent last."""
    if extent.end < end or extent.stable < extent.end:
        return True
    found = last_output is None
    try:
        async with aclosing(logs.read(own, end if found else end - 1, extent.end)) as batches:
            async for batch in batches:
                for record in batch:
                    if record.offset >= end or fingerprint(record.key, record.value) != last_output:
                        return True
                    found = True
    except ReadForbidden:  # the ACLs of an earlier release: only the offsets can be compared
        return False
    # Compaction never removes the last record, unless that is a tombstone.
    return not found and (last_output or 0) >= 0


async def _rewinds(
    logs: PartitionLogs, role: Role, partition: int, record: CheckpointRecord, extents: Extents
) -> dict[str, int]:
    """For each input that was cut below our offset: where the messages that we never saw begin."""
    offsets = {(t, partition): at for t, at in record.offsets.items() if t in role.handlers}
    rewinds = {s[0]: extents[s].end for s, at in offsets.items() if extents[s].end < at}
    later = await logs.first_after(offsets, record.newest) if record.newest else {}
    for source, start in later.items():
        end = min(offsets[source], extents[source].end)
        # A marker or an aborted record has a timestamp too, so what was found must be read.
        async with aclosing(logs.read(source, start, end)) as batches:
            async for batch in batches:
                unseen = [each.offset for each in batch if each.timestamp / 1000 > record.newest]
                if unseen:
                    rewinds[source[0]] = unseen[0]
                if batch:
                    break
    return rewinds


async def _rebuild_asked(
    logs: PartitionLogs,
    role: Role,
    partition: int,
    record: CheckpointRecord | None,
    extents: Extents,
    now: float,
) -> bool:
    commands = (f"{role.name}-commands", partition)
    start, end = record.offsets.get(commands[0], 0) if record else 0, extents[commands].end
    recent = await logs.first_after([commands], now - _REBUILD_LASTS)
    async with aclosing(logs.read(commands, min([start, *recent.values()]), end)) as batches:
        async for batch in batches:
            if any(each.key == REBUILD for each in batch):
                return True
    return False
