"""`standpipe worker database` filling each engine from the topic, and then following it."""

import asyncio
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.contenders import Failed, Service
from benchmarks.report import Columns, Figures
from benchmarks.scale import mix
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import percentile
from streams.broker.server import Broker
from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseEmpty
from streams.database.location import DatabaseLocation
from streams.runtime.api.step import partition_for
from streams.runtime.kafka import provision
from streams.settings import KafkaSettings
from tests.support.postgres import postgres_server

RECORDS, LIVE_CHANGES = 1_000_000, 300
_EVENTS = "standpipe.events"
_PATIENCE = 120  # seconds without progress


class Writer(Service):
    name = "database"
    health = "/live"

    def __init__(self, folder: Path, broker: str, database: str) -> None:
        super().__init__(folder)
        self._options = ["--broker", broker, "--database", database]

    def command(self) -> list[str]:
        own = ["--worker-bind", f"127.0.0.1:{self.port}", *self._options]
        return [sys.executable, "-m", "streams.cli", "worker", "database", *own]


async def run(sizes: Sizes) -> Columns:
    """The database's writer: records a second, memory, and the delay of a live change."""
    records, changes = sizes.of(RECORDS), min(sizes.of(LIVE_CHANGES) + 10, LIVE_CHANGES)
    with tempfile.TemporaryDirectory() as name, Broker(Path(name, "kafka")) as broker:
        plan = await provision.apply(KafkaSettings(broker=broker.bootstrap))
        topic = _Topic(broker.bootstrap, plan.counts["events"])
        for message in mix.backfill(records):
            topic.send(message)
        topic.flush()
        sqlite = await _measure(Path(name), topic, f"{name}/app.db", records, changes)
        # A server's defaults, but for the two settings that every guide to it raises.
        with postgres_server(shared_buffers="1GB", max_wal_size="4GB") as server:
            postgres = await _measure(Path(name), topic, server.url(), records, changes)
    return {"SQLite": sqlite, "PostgreSQL": postgres}


class _Topic:
    def __init__(self, broker: str, partitions: int) -> None:
        self.broker, self.sent, self._partitions = broker, 0, partitions
        config = {"bootstrap.servers": broker, "compression.type": "lz4", "log_level": 0}
        self._producer = Producer(config)

    def send(self, message: mix.Message) -> None:
        did, key, value = message
        self._producer.produce(_EVENTS, value, key, partition_for(did, self._partitions))
        self.sent += 1
        if self.sent % 50_000 == 0:
            self.flush()

    def flush(self) -> None:
        if self._producer.flush(_PATIENCE):
            raise Failed("Kafka did not take every event.")


async def _measure(folder: Path, topic: _Topic, database: str, records: int, live: int) -> Figures:
    writer = Writer(folder, topic.broker, database)
    async with writer.running():
        with DatabaseLocation.parse(database).reader(_PATIENCE) as session:
            began, cpu = time.perf_counter(), writer.meter.cpu().total()
            await _until_written(session, topic.sent // 2)
            half, early_peak = time.perf_counter(), writer.meter.peak
            await _until_written(session, topic.sent)
            ended, cpu = time.perf_counter(), writer.meter.cpu().total() - cpu
            delays = await asyncio.to_thread(_delays, session, topic, live)
            stored = session.rows("SELECT count(*) FROM records")[0][0]
            links = session.rows("SELECT count(*) FROM standpipe_links")[0][0]
            size = session.rows(_SIZE[session.dialect])[0][0]
    if stored < records + live:
        raise Failed(f"The database has {stored} records of {records + live}.")
    return {
        "Records": records,
        "Links a record": links / stored,
        "Records a second": records / (ended - began),
        "Records a second, in the second half": records / 2 / (ended - half),
        "us of the writer's CPU a record": cpu / records * 1e6,
        "Peak MB of the writer, in the first half": early_peak,
        "Peak MB of the writer": writer.meter.peak,
        "Bytes on disk a record": size / stored,
        "ms from the topic to a reader, p50": percentile(delays, 0.5),
        "ms from the topic to a reader, p99": percentile(delays, 0.99),
    }


_SIZE = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgres": "SELECT pg_database_size(current_database())",
}


async def _until_written(session: SqlSession, events: int) -> None:
    done, moved_at = 0, time.monotonic()
    while done < events:
        await asyncio.sleep(0.05)
        with suppress(DatabaseEmpty):
            now = int(session.rows("SELECT sum(next_offset) FROM standpipe_offsets")[0][0] or 0)
            if now > done:
                done, moved_at = now, time.monotonic()
        if time.monotonic() - moved_at > _PATIENCE:
            raise Failed(f"The writer stopped after {done} events.")


def _delays(session: SqlSession, topic: _Topic, count: int) -> list[float]:
    """Seconds from each change's acknowledgement by Kafka until a query finds it."""
    rng, delays = random.Random(topic.sent), []
    for _ in range(count):
        message = mix.event(rng, mix.did_of(rng.randrange(1000)), "feed.like", f"{topic.sent}")
        topic.send(message)
        topic.flush()
        began = time.perf_counter()
        while not session.rows("SELECT 1 FROM records WHERE uri = ?", [message[1].decode()]):
            if time.perf_counter() - began > _PATIENCE:
                raise Failed("A live change never reached the database.")
            time.sleep(0.001)
        delays.append(time.perf_counter() - began)
        # Some follow a pause, after which the writer first checks that the log is the same.
        time.sleep(1.1 if rng.random() < 0.02 else 0.01)
    return delays
