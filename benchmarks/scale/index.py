"""What the record index costs, as read from the changelog of `repos`."""

import asyncio

from benchmarks import race
from benchmarks.contenders import Standpipe
from benchmarks.fixture import load
from benchmarks.playback import Playback
from benchmarks.readers import read_all
from benchmarks.report import Columns
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import staged, started

_CHANGELOG = "standpipe.repos-state-changelog"
_INDEX = (b"chunk/", b"delta/")
# Compaction must not hide anything that was written.
_UNCOMPACTED = ("--topic-config", "repos-state-changelog:min.compaction.lag.ms=3600000")

Log = list[tuple[bytes, bytes | None]]


async def run(sizes: Sizes) -> Columns:
    """The record index and the other stores, in bytes a record and a commit."""
    playback = Playback(load(sizes.base))
    async with (
        staged(lambda *where: Standpipe(*where, _UNCOMPACTED), playback) as standpipe,
        started(standpipe) as trial,
    ):
        records = (await trial.backfill()).count
        backfilled = await asyncio.to_thread(_read, standpipe.broker)
        stored = _topic_bytes(standpipe)
        await trial.burst(sizes.burst)
        before, stored_before = (
            await asyncio.to_thread(_read, standpipe.broker),
            _topic_bytes(standpipe),
        )
        # Paced, since a burst puts many commits of a repo in one step, which writes its row once.
        await trial.paced(sizes.paced, race.RATE)
        after, stored_after = (
            await asyncio.to_thread(_read, standpipe.broker),
            _topic_bytes(standpipe),
        )
        left = await standpipe.metric("standpipe_records")
    index_rows = sum(key.startswith(_INDEX) for key, _ in backfilled)
    figures = {
        "Index, bytes a record after the backfill": _size(_rows(backfilled, _INDEX)) / records,
        "Index, bytes a record after the commits": _size(_rows(after, _INDEX)) / left,
        "Other rows, bytes a repo": (
            (_size(_rows(backfilled)) - _size(_rows(backfilled, _INDEX))) / len(playback.repos)
        ),
        "Changelog records per 100 backfilled, of the index": index_rows / records * 100,
        "Changelog records per 100 backfilled, in all": len(backfilled) / records * 100,
        "Changelog bytes a commit": (_size(after) - _size(before)) / sizes.paced,
    }
    for topic in ("events", "snapshots", "repos-state-changelog"):
        figures[f"Kafka's disk, bytes a record: {topic}"] = stored[topic] / records
    for topic in ("events", "frames", "repos-state-changelog"):
        grown = stored_after[topic] - stored_before[topic]
        figures[f"Kafka's disk, bytes a commit: {topic}"] = grown / sizes.paced
    return {"index": figures}


def _read(broker: str) -> Log:
    return [(message.key() or b"", message.value()) for message in read_all(broker, _CHANGELOG)]


def _rows(log: Log, prefixes: tuple[bytes, ...] = (b"",)) -> Log:
    """The rows that a log leaves in the table."""
    return [(key, value) for key, value in dict(log).items() if value and key.startswith(prefixes)]


def _size(log: Log) -> int:
    return sum(len(key) + len(value or b"") for key, value in log)


def _topic_bytes(standpipe: Standpipe) -> dict[str, int]:
    data = standpipe.data_dir / "kafka" / "data"
    return {
        topic: sum(path.stat().st_size for path in data.glob(f"standpipe.{topic}-*/*.log"))
        for topic in ("events", "frames", "snapshots", "repos-state-changelog")
    }
