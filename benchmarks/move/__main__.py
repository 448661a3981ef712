"""The speed and memory of `standpipe move`: `python -m benchmarks.move`."""

import asyncio
import sys
import time
from base64 import b32encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click
import psutil

from benchmarks.contenders import Failed
from benchmarks.report import Columns, Figures, json_option, measure, show, size_option
from benchmarks.usage import Meter
from streams.broker.server import Broker
from streams.repos.model.repo import Repo
from streams.repos.sync.events import emit_records
from streams.repos.tables import indexes, records
from streams.runtime.api.rows import encode_row
from streams.runtime.api.step import Output, partition_for
from streams.runtime.engine.tables.changelog import CHECKPOINT, CheckpointRecord
from streams.runtime.kafka import clients, provision
from streams.runtime.kafka.patches import tune_producers
from streams.runtime.kafka.writing.producer import BatchProducer
from streams.runtime.testing import blank_step
from streams.settings import KafkaSettings

_PARTITIONS = 4
_CHANGELOG = "repos-state-changelog"
_RECORDS = 100  # of each repo
_REPOS_AT_ONCE = 100
_CID = b"\x01\x71\x12\x20"


def _repo(random: Random) -> Iterator[Output]:
    """The events and rows of a repo of likes, as `repos` writes them."""

    def text(length: int) -> str:
        return b32encode(random.randbytes(length)).decode().lower()[:length]

    repo, step = Repo(did=f"did:plc:{text(24)}", rev=f"3l{text(11)}"), blank_step()
    step.partition = partition_for(repo.did, _PARTITIONS)
    like = (
        '{"$type":"app.bsky.feed.like","subject":{"cid":"bafyrei%s","uri":"at://did:plc:%s/'
        'app.bsky.feed.post/3l%s"},"createdAt":"2024-11-15T12:00:00.000Z"}'
    )
    changes = [
        (
            "create",
            f"app.bsky.feed.like/3l{text(11)}",
            _CID + random.randbytes(32),
            (like % (text(52), text(24), text(11))).encode(),
            None,
        )
        for _ in range(_RECORDS)
    ]
    emit_records(step, repo, changes, live=False)
    digests = {path: records.digest(cid) for _, path, cid, *_ in changes}
    records.replace(step, records.read(step, repo.did, "", records.END), digests)
    indexes.save(step, repo, indexes.IndexEntry(), "filled", arriving=False)
    yield from step.outputs
    for key, value in step.changes.items():
        yield _CHANGELOG, step.partition, key, value, ()


async def _fill(settings: KafkaSettings, random: Random, repos: int) -> int:
    """Add repos, and return how many messages that took."""
    count = 0
    async with clients.producer(settings) as client:
        producer = BatchProducer(client, settings.topic_prefix)
        for done in range(0, repos, _REPOS_AT_ONCE):
            batch = min(repos - done, _REPOS_AT_ONCE)
            outputs = [output for _ in range(batch) for output in _repo(random)]
            await producer.send(outputs)
            count += len(outputs)
        checkpoint = encode_row(CheckpointRecord(changelog_id="filled"))
        await producer.send((_CHANGELOG, n, CHECKPOINT, checkpoint, ()) for n in range(_PARTITIONS))
    return count


async def _move(messages: int, *arguments: object) -> Figures:
    began = time.monotonic()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "streams.cli", "move", *map(str, arguments)),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    meter = Meter(process.pid, "move")
    ending = asyncio.create_task(process.communicate())
    cpu = 0.0
    while not ending.done():
        with suppress(psutil.NoSuchProcess):
            meter.memory()
            cpu = max(cpu, meter.cpu().total())
        await asyncio.wait([ending], timeout=0.1)
    if process.returncode:
        raise Failed(ending.result()[1].decode().splitlines()[-1])
    seconds = time.monotonic() - began
    return {
        "Messages": messages,
        "Seconds": seconds,
        "Messages a second": messages / seconds,
        "CPU seconds": cpu,
        "Peak MB": meter.peak,
    }


async def _run(folder: Path, broker: str, repos: int) -> Columns:
    clients.quiet_logs()
    tune_producers()
    settings = KafkaSettings(broker=broker, topic_prefix="a.", partitions={"repos": _PARTITIONS})
    await provision.apply(settings)
    random, backup = Random(1), folder / "backup"
    source = ("--broker", broker, "--topic-prefix", "a.")
    wider = ("--partitions", "repos=12", "--to-topic-prefix")

    count = await _fill(settings, random, repos // 4)
    columns = {"4 to 12, a quarter": await _move(count, *source, *wider, "b.")}
    count += await _fill(settings, random, repos - repos // 4)
    columns["4 to 12"] = await _move(count, *source, *wider, "c.")
    columns["Back up"] = await _move(count, *source, "--to-backup", backup)
    columns["Back up"]["File MB"] = backup.stat().st_size / 1e6
    restore = ("--from-backup", backup, "--to-broker", broker, "--to-topic-prefix", "d.")
    columns["Restore"] = await _move(count, *restore)
    return columns


@click.command()
@size_option("--repos", 20_000, f"Repos of {_RECORDS} records each.")
@json_option
def main(repos: int, as_json: bool) -> None:
    """Time whole commands, start-up and check included, against one broker on this machine."""
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        columns = measure(_run(Path(folder), broker.bootstrap, repos))
    show(columns, as_json=as_json)


if __name__ == "__main__":
    main()
