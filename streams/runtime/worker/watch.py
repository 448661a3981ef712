"""Watches what a worker relies on while it runs: its topics, its entries in `owners`, its disk."""

import logging
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from streams.runtime.api.rows import encode_row
from streams.runtime.cluster import registry
from streams.runtime.cluster.control import CONFIG_TOPIC
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.engine.losses import Extents, outputs_of, topics_of
from streams.runtime.engine.partition import Partition
from streams.runtime.engine.troubles import topic_missing
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.writing.producer import TIMEOUT
from streams.views.problems import Problem

log = logging.getLogger(__name__)

# A disk is nearly full when less than both of these is free.
LOW_SHARE = 0.05
LOW_BYTES = 2 << 30
# Kafka aborts a transaction that it knows of well within this many seconds.
HANGING_AFTER = TIMEOUT + 15


def disk_problem(folder: Path, since: float) -> Problem | None:
    """The problem of a folder whose disk is nearly full."""
    try:
        total, _, free = shutil.disk_usage(folder)
    except OSError:
        return None
    if free >= min(total * LOW_SHARE, LOW_BYTES):
        return None
    return Problem(
        kind="disk-nearly-full",
        subject=str(folder),
        since=since,
        message=f"The disk of {folder} is nearly full: {free / 1e6:,.0f} MB are free.",
        remedy="Free some space or enlarge the disk. When it is full, work stops.",
    )


class Lookout:
    """`look` is called every few seconds. It may raise one of `clients.KAFKA_ERRORS`."""

    def __init__(
        self, context: WorkerContext, logs: PartitionLogs, announcement: registry.Announcement
    ) -> None:
        self._context = context
        self._logs = logs
        self._announcement = announcement
        self._disk: Problem | None = None
        self._config_missing: Problem | None = None
        # For each partition with an open transaction: where that begins, and since when.
        self._open: dict[Source, tuple[int, float]] = {}
        self._tried: set[tuple[Source, int]] = set()
        self._secret = ""
        self._owners_end = -1

    def problems(self, now: float) -> Iterator[Problem]:
        settings = self._context.settings
        self._disk = disk_problem(settings.data_dir, self._disk.since if self._disk else now)
        yield from filter(None, (self._disk, self._config_missing))
        for (topic, partition), (offset, since) in self._open.items():
            if now - since > HANGING_AFTER:
                yield Problem(
                    kind="open-transaction",
                    subject=topic,
                    since=since,
                    message=f"A transaction that was never ended hides all that follows offset "
                    f"{offset} of {settings.topic_prefix}{topic}, partition {partition}.",
                    remedy="If this lasts, run `standpipe apply`; and if it still does, abort the "
                    "transaction with `kafka-transactions.sh abort`.",
                )

    async def look(self, owned: Collection[Partition], now: float) -> list[Partition]:
        """The partitions that must be taken afresh, which finds what is wrong and mends it."""
        role = self._context.role
        # Taken first: whatever was committed by now is within the ends that Kafka then gives.
        reached = {each: each.reached() for each in owned if each.state == "active"}
        extents = await self._logs.extents({*topics_of(role), CONFIG_TOPIC})
        found = {topic for topic, _ in extents}
        missing = self._config_missing or topic_missing(self._context.settings, CONFIG_TOPIC, now)
        self._config_missing = None if CONFIG_TOPIC in found else missing
        if self._newly_hanging(extents, now) or topics_of(role) - found:
            self._owners_end = -1
            return list(reached)
        await self._keep_announced(extents[registry.TOPIC, 0].end, reached)
        return [
            partition
            for partition, ends in reached.items()
            if any(source not in extents or extents[source].end < at for source, at in ends)
        ]

    def _newly_hanging(self, extents: Extents, now: float) -> bool:
        """Whether an output has a transaction that only its writer's next one there would end."""
        before, self._open = self._open, {}
        for source, (end, stable) in extents.items():
            if stable < end:
                offset, since = before.get(source, (stable, now))
                self._open[source] = stable, since if offset == stable else now
        hanging = {
            (source, offset)
            for source, (offset, since) in self._open.items()
            if now - since > HANGING_AFTER and source[0] in outputs_of(self._context.role)
        }
        news, self._tried = hanging - self._tried, hanging
        return bool(news)

    async def _keep_announced(self, end: int, active: Collection[Partition]) -> None:
        """Write again whatever `owners` has lost of this worker."""
        if end == self._owners_end:
            return
        settings, own = self._context.settings, self._announcement
        known = await registry.read_registry(settings)
        self._secret = self._secret or known.secret or ""
        if self._secret and not known.secret:
            await registry.publish_secret(settings, self._secret)
        if own.key not in known.workers:
            log.warning("%s has lost this worker's address: writing it again", registry.TOPIC)
            await registry.publish(settings, own.key, encode_row(own))
        for partition in active:
            if partition.state == "active" and not known.owner(own.role, partition.number):
                _, _, key, value, _ = own.ownership(partition.number)
                await registry.publish(settings, key or b"", value)
        self._owners_end = end
