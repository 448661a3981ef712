"""A new deployment in Kafka, which will not start until it is whole and has been checked."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from rocksdict import Cache

from streams.consumer import transfer
from streams.move.errors import MoveFailed, MoveRefused
from streams.move.image import DeploymentManifest, Report, renamed_groups
from streams.move.layout import Layout, Shares
from streams.move.ledger import Ledger
from streams.move.logs import read_span, retrying
from streams.move.tables import MovedRole
from streams.runtime.engine.tables.store import Store
from streams.runtime.kafka import bulk, clients, provision
from streams.runtime.kafka.admin import unfinished
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import Record
from streams.runtime.kafka.topics import changelog_of, declared
from streams.settings import KafkaSettings

log = logging.getLogger(__name__)

_SCRATCH_CACHE = 16 << 20


class KafkaTarget:
    def __init__(
        self,
        settings: KafkaSettings,
        manifest: DeploymentManifest,
        layout: Layout,
        writer: bulk.BulkWriter,
        report: Report,
    ) -> None:
        self.settings = settings
        self._manifest, self._layout, self._writer, self._report = manifest, layout, writer, report
        self._written: defaultdict[Source, Ledger] = defaultdict(Ledger)

    async def write(self, topic: str, records: list[Record]) -> None:
        await self._send(topic, self._layout.place(topic, records))

    async def finish(self) -> None:
        self._report("Writing the tables", 0, 0)
        for topic, shares in self._layout.remainder(time.time()):
            await self._send(topic, shares)
        await self._writer.flush()
        await self._check()

        names = renamed_groups(self._manifest.prefix, self.settings.topic_prefix)
        for name, place in self._manifest.groups.items():
            offsets = dict(enumerate(self._layout.events.offsets_of(name)))
            renamed = names.get(name, name)
            await retrying(
                partial(transfer.set_offsets, self.settings, renamed, offsets, place.as_of)
            )
        async with clients.admin(self.settings) as admin:
            await retrying(partial(unfinished.unmark, admin, self.settings))

    async def _send(self, topic: str, shares: Shares) -> None:
        for number, share in enumerate(shares):
            self._written[topic, number].append(share)
        await self._writer.send(topic, shares)

    async def _check(self) -> None:
        """Every partition must end where it should, and its samples must read as written."""
        done, total = 0, sum(ledger.count for ledger in self._written.values())
        async with PartitionLogs(self.settings) as logs:
            extents = await retrying(partial(logs.extents, {topic for topic, _ in self._written}))
            for source, written in self._written.items():
                name = f"Partition {source[1]} of {self.settings.topic_prefix}{source[0]}"
                if (end := extents[source].end) != written.count:
                    raise MoveFailed(
                        f"{name} ends at offset {end:,}, though {written.count:,} messages were "
                        "written: keep other writers away from the target, and run this again."
                    )
                found = Ledger()
                for start, stop in written.samples():
                    self._report("Checking", done + start, total)
                    async for batch in read_span(logs, source, start, stop):
                        found.found(batch)
                if (offset := written.first_difference(found)) is not None:
                    raise MoveFailed(
                        f"{name} differs from what was written, at or after offset {offset:,}: "
                        "see that its message.timestamp.type is CreateTime, and run this again."
                    )
                done += written.count
        self._report("Checking", total, total)


@asynccontextmanager
async def open_target(
    settings: KafkaSettings,
    manifest: DeploymentManifest,
    roles: Mapping[str, MovedRole],
    scratch: Path,
    report: Report,
) -> AsyncIterator[KafkaTarget]:
    """What `settings` leave open is as in the source. A half-made target is begun again."""
    async with clients.admin(settings) as admin:
        half_made = await unfinished.is_marked(admin, settings)
    existing = {} if half_made else await _counts_if_empty(settings)
    names = renamed_groups(manifest.prefix, settings.topic_prefix)
    groups = [names.get(name, name) for name in manifest.groups]
    if busy := await retrying(partial(transfer.with_members, settings, groups)):
        raise transfer.group_busy(busy[0])

    partitions = manifest.partitions | existing | manifest.next_partitions
    partitions.update(settings.partitions.items())
    topic_config = manifest.topic_config | settings.topic_config
    settings = settings.model_copy(update={"partitions": partitions, "topic_config": topic_config})
    with closing(Store(scratch, Cache(_SCRATCH_CACHE))) as store:
        layout = Layout(manifest, roles, partitions, settings.topic_prefix, store)
        report("Making the topics", 0, 0)
        await _make_topics(settings, half_made=half_made)
        async with bulk.open_bulk_writer(settings) as writer:
            yield KafkaTarget(settings, manifest, layout, writer, report)


async def _make_topics(settings: KafkaSettings, *, half_made: bool) -> None:
    async with clients.admin(settings) as admin:
        if half_made:
            await unfinished.delete_half_made(admin, settings)
        else:
            await provision.plan(settings)  # so that what it refuses leaves no mark behind
            await unfinished.mark(admin, settings)
    for note in (await provision.apply(settings, moving=True)).notes:
        log.warning("%s", note)


async def _counts_if_empty(settings: KafkaSettings) -> dict[str, int]:
    """The count of each role whose topics somebody has made ahead."""
    async with PartitionLogs(settings) as logs:
        extents = await retrying(partial(logs.extents, declared().topics))
    if used := [topic for (topic, _), extent in extents.items() if extent.end]:
        raise MoveRefused(
            f"The target is not empty, since {settings.topic_prefix}{min(used)} has been written "
            "to: give another --to-topic-prefix, --to-data-dir or --to-broker."
        )
    found = Counter(topic for topic, _ in extents)
    return {r: found[changelog_of(r)] for r in declared().partitions if changelog_of(r) in found}
