"""A stopped deployment as one stream, which Kafka and a backup file can each give and take."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Literal, Protocol

from pydantic import BaseModel, PositiveInt

from streams.runtime.kafka.reader import Record

# Is told what is being done, and how much of how much. With a total of 0, there is no measure.
Report = Callable[[str, int, int], None]

# The groups that Standpipe names itself, besides those of the roles.
OWN_GROUPS = ("channel", "webhook", "database")


def renamed_groups(old_prefix: str, new_prefix: str) -> dict[str, str]:
    """Standpipe's own groups take a new prefix. The others are named in people's programs."""
    return {old_prefix + group: new_prefix + group for group in OWN_GROUPS}


class GroupPlace(BaseModel):
    offsets: list[int]  # the first that is not finished, in each partition of `events`
    as_of: float = 0  # as in `CommittedOffset`; 0 if the consumer is not one of ours


class DeploymentManifest(BaseModel):
    """What is known of a deployment before its messages are read."""

    v: Literal[1] = 1
    prefix: str
    partitions: dict[str, PositiveInt]  # by role
    # The offsets to copy, from and up to, by topic and partition.
    spans: dict[str, list[tuple[int, int]]]
    groups: dict[str, GroupPlace] = {}
    # How long topics keep their messages, where that is not as `topics.yaml` says.
    topic_config: dict[str, str] = {}
    # What a backup is restored with, unless other settings are given then.
    next_prefix: str | None = None
    next_partitions: dict[str, PositiveInt] = {}


class MoveSource(Protocol):
    manifest: DeploymentManifest

    def batches(self) -> AsyncIterator[tuple[str, list[Record]]]:
        """Topic after topic, each by time. A changelog has only its role's rows."""


class MoveTarget(Protocol):
    async def write(self, topic: str, records: list[Record]) -> None: ...

    async def finish(self) -> None:
        """Check what was written, and only then make it usable."""


async def copy(source: MoveSource, target: MoveTarget, report: Report) -> int:
    """Return how many messages were read."""
    spans = source.manifest.spans
    total = sum(end - start for topic in spans.values() for start, end in topic)
    reached = {(topic, n): start for topic in spans for n, (start, _) in enumerate(spans[topic])}
    done = count = 0
    async for topic, records in source.batches():
        await target.write(topic, records)
        await asyncio.sleep(0)  # from file to file, nothing else lets an interrupt in
        count += len(records)
        for number, offset in {each.partition: each.offset + 1 for each in records}.items():
            done += offset - reached[topic, number]
            reached[topic, number] = offset
        report("Copying", done, total)
    report("Copying", total, total)
    await target.finish()
    return count
