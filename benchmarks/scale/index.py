"""What is stored: the record index as its changelog shows it, and topics and tables on disk."""

import asyncio
from collections import Counter
from functools import partial

from rocksdict import Rdict

from benchmarks import race
from benchmarks.contenders import Standpipe
from benchmarks.fixture import load
from benchmarks.playback import Playback
from benchmarks.readers import read_all
from benchmarks.report import Columns, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import staged, started

_CHANGELOG = "repos-state-changelog"
_OTHERS = ("hosts", "identity")
_INDEX = (b"chunk/", b"delta/")
# Compaction must not hide anything that was written.
_UNCOMPACTED = [
    f"--topic-config={role}-state-changelog:min.compaction.lag.ms=3600000"
    for role in ("repos", *_OTHERS)
]

Log = list[tuple[bytes, bytes | None]]


async def run(sizes: Sizes) -> Columns:
    """The record index and the other stores, in bytes a record, a repo and a commit."""
    playback = Playback(load(sizes.base))
    repos, paced = len(playback.repos), sizes.paced
    async with staged(partial(Standpipe, options=_UNCOMPACTED), playback) as standpipe:
        async with started(standpipe, keep=True) as trial:
            records = (await trial.backfill()).count
            backfilled, disk = await asyncio.to_thread(_survey, standpipe)
            others = {role: await asyncio.to_thread(_length, standpipe, role) for role in _OTHERS}
            await trial.burst(sizes.burst)
            before, disk_before = await asyncio.to_thread(_survey, standpipe)
            # A burst puts many commits of a repo in one step, which writes its row only once.
            await trial.paced(paced, race.RATE)
            after, disk_after = await asyncio.to_thread(_survey, standpipe)
        tables = {role: _table_bytes(standpipe, role) for role in ("repos", "identity")}
    left = len(trial.reader.fold())
    index = _size(_rows(backfilled, _INDEX))
    index_writes = sum(key.startswith(_INDEX) for key, _ in backfilled)
    figures = {
        "Index, bytes a record after the backfill": index / records,
        "Index, bytes a record after the commits": _size(_rows(after, _INDEX)) / left,
        "Other rows, bytes a repo": (_size(_rows(backfilled)) - index) / repos,
        "Changelog records per 100 backfilled, of the index": index_writes / records * 100,
        "Changelog records per 100 backfilled, in all": len(backfilled) / records * 100,
        "Changelog bytes a commit": (_size(after) - _size(before)) / paced,
        "Compacted table of repos, bytes a record": tables["repos"] / left,
        "Compacted table of identity, bytes a repo": tables["identity"] / repos,
    }
    written = {"repos, less the index": len(backfilled) - index_writes} | others
    figures |= by_process("Changelog records a repo", written, 1 / repos)
    grown = disk_after - disk_before
    by_record = {topic: disk.pop(topic) for topic in ("events", "snapshots", _CHANGELOG)}
    figures |= by_process("Kafka, bytes a record", by_record, 1 / records)
    figures |= by_process("Kafka, bytes a repo", _over(disk, 30 * repos), 1 / repos)
    figures |= by_process("Kafka, bytes a commit", _over(grown, paced), 1 / paced)
    return {"index": figures}


def _survey(standpipe: Standpipe) -> tuple[Log, Counter[str]]:
    """The changelog of `repos`, and the bytes of each topic on disk."""
    messages = read_all(standpipe.broker, f"standpipe.{_CHANGELOG}")
    disk: Counter[str] = Counter()
    for path in standpipe.data_dir.glob("kafka/data/standpipe.*/*.log"):
        disk[path.parent.name.removeprefix("standpipe.").rpartition("-")[0]] += path.stat().st_size
    return [(message.key() or b"", message.value()) for message in messages], disk


def _length(standpipe: Standpipe, role: str) -> int:
    return sum(1 for _ in read_all(standpipe.broker, f"standpipe.{role}-state-changelog"))


def _table_bytes(standpipe: Standpipe, role: str) -> int:
    size = 0
    for folder in standpipe.data_dir.glob(f"{role}-0/tables/{role}/[0-9]*"):
        with Rdict(str(folder)) as table:
            table.compact_range(None, None)
            size += sum(file["size"] for file in table.live_files())
    return size


def _over(sizes: Counter[str], least: int) -> dict[str, int]:
    return {topic: size for topic, size in sizes.items() if size > least}


def _rows(log: Log, prefixes: tuple[bytes, ...] = (b"",)) -> Log:
    """The rows that a log leaves in the table."""
    return [(key, value) for key, value in dict(log).items() if value and key.startswith(prefixes)]


def _size(log: Log) -> int:
    return sum(len(key) + len(value or b"") for key, value in log)
