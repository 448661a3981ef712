"""One partition of `events` and its record index, read from Kafka into a temporary folder."""

import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from rocksdict import Cache

from streams.cli.errors import CommandError
from streams.repos.audit.topic_copy import summarize
from streams.runtime.api.role import Summarize
from streams.runtime.engine.mending import fold
from streams.runtime.engine.tables.store import Store
from streams.runtime.errors import StorageError, TopicsUnfit
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.topics import changelog_of

CHANGELOG = changelog_of("repos")
_CACHE_BYTES = 32 << 20


class PartitionCopy:
    """`table` is the table of `repos`, and `topic` has the rows of `topic_copy`."""

    def __init__(self, logs: PartitionLogs, number: int, table: Store, topic: Store) -> None:
        self.number = number
        self.table = table
        self.topic = topic
        self._logs = logs
        self._reached: dict[str, int] = {}

    async def catch_up(self, progress: Callable[[str], None] = lambda _line: None) -> None:
        await self.catch_up_table(progress)
        await self._read("events", partial(summarize, values=True), self.topic, progress)

    async def catch_up_table(self, progress: Callable[[str], None] = lambda _line: None) -> None:
        await self._read(CHANGELOG, lambda key, value: (key, value), self.table, progress)

    async def _read(
        self, name: str, rows: Summarize, into: Store, progress: Callable[[str], None]
    ) -> None:
        source, start = (name, self.number), self._reached.get(name, 0)
        extent = (await self._logs.extents([name])).get(source)
        if extent is None:
            raise TopicsUnfit(f"Topic {name} has been deleted: run `standpipe topics rebuild`.")
        async for offset in fold(self._logs, source, start, extent.stable, rows, into):
            progress(f"read {offset / extent.stable:.0%} of {name}")
        self._reached[name] = extent.stable


@asynccontextmanager
async def partition_copy(logs: PartitionLogs, number: int) -> AsyncIterator[PartitionCopy]:
    """It is empty until it has caught up."""
    cache = Cache(_CACHE_BYTES)
    with (
        tempfile.TemporaryDirectory(prefix="standpipe-") as folder,
        closing(Store(Path(folder, "table"), cache)) as table,
        closing(Store(Path(folder, "topic"), cache)) as topic,
    ):
        try:
            yield PartitionCopy(logs, number, table, topic)
        except StorageError as error:
            raise CommandError(
                f"Cannot keep a copy in {folder} ({error}): set TMPDIR to a folder with more room."
            ) from error
