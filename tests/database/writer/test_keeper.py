"""The writer on real Kafka, with each engine."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import Producer

from streams.database import positions, schema
from streams.database.engines.thread import SessionThread
from streams.database.errors import DatabaseEmpty
from streams.database.lexicons.catalog import Lexicons
from streams.database.location import DatabaseLocation
from streams.database.writer import keeper as keeper_module
from streams.database.writer import pump
from streams.database.writer.keeper import DatabaseKeeper
from streams.runtime.api.step import partition_for
from streams.settings import Settings
from tests.database.contents import Contents
from tests.database.events import delete, identity, put, select, tombstone
from tests.database.lexicons.samples import NOTE, note_lexicon
from tests.support.kafka import create_topic, delete_topics
from tests.support.postgres import PASSWORD
from tests.support.waiting import async_wait_until

DIDS = [f"did:plc:{name}" for name in "abcdef"]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(pump, "_IDLE_LOOK", 0.1)
    monkeypatch.setattr(pump, "_LOG_CHECK", 0.3)
    monkeypatch.setattr(keeper_module, "_RETRY", 0.1)


def uri(did, rkey):
    return f"at://{did}/{NOTE}/{rkey}"


def notes(rkeys, text="hello"):
    value = {"$type": NOTE, "text": text, "subject": "did:plc:popular"}
    return [put(uri(did, rkey), value) for rkey in rkeys for did in DIDS]


class Stage:
    """A deployment's `events` and `config`, and what `events` folds to."""

    def __init__(self, kafka, prefix, database):
        self.kafka, self.prefix, self.database = kafka, prefix, database
        self.settings = Settings(broker=kafka, topic_prefix=prefix)
        self.location = DatabaseLocation.parse(database)
        create_topic(kafka, prefix + "config")
        self.make_events()

    def make_events(self, partitions=2):
        delete_topics(self.kafka, self.prefix + "events")
        create_topic(self.kafka, self.prefix + "events", partitions)
        self.partitions, self.truth = partitions, {}

    def send(self, messages, *, abort=False, seconds_ago=0):
        config = {"bootstrap.servers": self.kafka}
        producer = Producer(config | ({"transactional.id": self.prefix} if abort else {}))
        if abort:
            producer.init_transactions(30)
            producer.begin_transaction()
        for each in messages:
            key = each.key.decode()
            partition = partition_for(key.removeprefix("at://").split("/")[0], self.partitions)
            written = int((time.time() - seconds_ago) * 1000)
            producer.produce(self.prefix + "events", each.value, key, partition, timestamp=written)
            change = json.loads(each.value or "{}").get("record", {})
            if not abort:
                self.truth.pop(key, None)
                if "cid" in change:
                    self.truth[key] = change["cid"], change["record"]
        assert producer.flush(30) == 0
        if abort:
            producer.abort_transaction(30)

    @asynccontextmanager
    async def writer(self, lexicons=None, location=None):
        location, lexicons = location or self.location, Lexicons(lexicons or {})
        async with SessionThread(location.writer) as database, asyncio.TaskGroup() as group:
            keeper = DatabaseKeeper(self.settings, location, database, lexicons)
            task = group.create_task(keeper.run())
            yield keeper
            task.cancel()

    async def equal(self, database=None):
        database = database or self.database

        def is_equal():
            try:
                busy = "SELECT 1 FROM standpipe_meta WHERE name IN ('refill', 'revalidate')"
                return Contents(database).records == self.truth and not select(database, busy)
            except DatabaseEmpty:
                return False

        await async_wait_until(is_equal, what="the database to equal the topic")
        assert Contents(database).faults() == {}

    async def fill(self, **options):
        async with self.writer(**options) as keeper:
            await async_wait_until(lambda: keeper.has_begun)
            await self.equal()

    def sql(self, *statements):
        with self.location.writer() as session, session.transaction():
            for statement in statements:
                session.rows(statement)

    def count_writes(self):
        """A trigger of the user's, which adds a row to `writes` for each write of a record."""
        self.sql("CREATE TABLE writes (uri TEXT)")
        body = "BEGIN INSERT INTO writes VALUES (NEW.uri); {}END"
        if self.location.url:
            function = body.format("RETURN NULL; ")
            self.sql(
                f"CREATE FUNCTION w() RETURNS trigger LANGUAGE plpgsql AS '{function}'",
                "CREATE TRIGGER w AFTER INSERT OR UPDATE ON records FOR EACH ROW "
                "EXECUTE FUNCTION w()",
            )
        for kind in () if self.location.url else ("INSERT", "UPDATE"):
            self.sql(f"CREATE TRIGGER on_{kind} AFTER {kind} ON records {body.format('')}")


@pytest.fixture
def stage(kafka, prefix, database):
    return Stage(kafka, prefix, database)


async def problem(keeper, kind):
    return await async_wait_until(lambda: next((p for p in keeper.problems() if p.kind == kind), 0))


async def test_each_event_is_written_once_across_restarts_and_a_rival_writer(stage, monkeypatch):
    monkeypatch.setattr(pump, "MAX_WEIGHT", 5000)
    await stage.fill()
    stage.count_writes()
    stage.send(notes(range(20)))
    stage.send(notes(["aborted"]), abort=True)
    # Under another name it shares out nothing with the first, as a writer that was given up.
    rival = DatabaseLocation(
        stage.location.name + "/" * bool(stage.location.url), stage.location.url
    )
    async with stage.writer(), stage.writer(location=rival):
        stage.send(notes(range(20, 40)))
        await stage.equal()
    stage.send([delete(uri(DIDS[0], 0)), tombstone(uri(DIDS[0], 0)), tombstone(uri(DIDS[1], 1))])
    await stage.fill()
    assert select(stage.database, "SELECT count(*), count(DISTINCT uri) FROM writes") == [
        (240, 240)
    ]


async def test_an_old_copy_that_is_put_back_under_the_writer_catches_up(stage):
    tables = [name for name in schema.OUR_RELATIONS if name.startswith("standpipe_")]
    tables += ["records", "accounts"]
    stage.send(notes("ab"))
    async with stage.writer():
        await stage.equal()
        stage.sql(*(f"CREATE TABLE old_{name} AS SELECT * FROM {name}" for name in tables))
        stage.send([*notes("bc", "edited"), delete(uri(DIDS[0], "a"))])
        await stage.equal()
        stage.sql(
            *(f"DELETE FROM {name}" for name in tables),
            *(f"INSERT INTO {name} SELECT * FROM old_{name}" for name in tables),
        )
        await stage.equal()
    assert select(stage.database, "SELECT max(generation) FROM records") == [(1,)]


@pytest.mark.parametrize(("partitions", "rkeys"), [(2, "b"), (2, "bcdefg"), (3, "bc")])
async def test_another_log_is_read_over_the_rows_and_what_it_lacks_is_removed(
    stage, partitions, rkeys
):
    gone, hidden, shown = "did:plc:gone", DIDS[0], DIDS[1]
    before = [
        identity(gone),
        identity(hidden, status="takendown"),
        identity(shown, status="deleted"),
    ]
    stage.send([*before, *notes("ab")], seconds_ago=60)
    async with stage.writer():
        await stage.equal()
        kept = select(stage.database, "SELECT id FROM records WHERE rkey = 'b' ORDER BY id")
        stage.make_events(partitions)  # with the loop held, so that the writer sees nothing between
        stage.send([identity(hidden), *notes(rkeys), identity(hidden, status="suspended")])
        await stage.equal()
    accounts = Contents(stage.database).accounts
    assert (accounts.get(gone), accounts[hidden], accounts[shown]) == (
        None,
        ("alice.test", "suspended", False),
        (None, "active", True),
    )
    assert select(stage.database, "SELECT id FROM records WHERE rkey = 'b' ORDER BY id") == kept


async def test_a_database_that_may_have_missed_deletes_is_read_again(stage, caplog):
    stage.send(notes("a"))
    await stage.fill()
    stage.send(notes("b"))
    stage.sql("UPDATE standpipe_offsets SET as_of = as_of - 40 * 86400")
    await stage.fill()
    assert "further behind than deletes are kept" in caplog.text
    assert select(stage.database, "SELECT min(generation) FROM records") == [(2,)]


async def test_another_deployments_database_is_refused_until_it_is_given_up(stage, caplog):
    stage.send(notes("a"))
    await stage.fill()
    other = Stage(stage.kafka, stage.prefix + "other.", stage.database)
    other.send(notes("b"))
    async with other.writer() as keeper:
        refusal = await problem(keeper, "database-refused")
        assert Contents(stage.database).records == stage.truth
        stage.sql(refusal.message.split('"')[1])
        await other.equal()
    assert "belongs to another deployment" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_lost_config_topic_is_no_reason_to_refuse_or_to_read_again(stage):
    stage.send(notes("a"))
    await stage.fill()
    delete_topics(stage.kafka, stage.prefix + "config")
    create_topic(stage.kafka, stage.prefix + "config")
    stage.send(notes("b"))
    await stage.fill()
    assert select(stage.database, "SELECT max(generation) FROM records") == [(1,)]


async def test_a_lock_is_reported_and_waited_out_while_readers_read(stage, monkeypatch):
    monkeypatch.setattr(DatabaseLocation, "writer", lambda self: self._connect(0.3, writing=True))
    stage.send(notes("a"))
    async with stage.writer() as keeper:
        await stage.equal()
        with stage.location.writer() as own, own.transaction():
            positions.lock_all(own)
            stage.send(notes("b"))
            await problem(keeper, "database-locked")
            assert len(Contents(stage.database).records) == len(DIDS)
        await stage.equal()
        await async_wait_until(lambda: not list(keeper.problems()))


async def test_a_trigger_that_fails_stops_the_writer_and_loses_nothing(stage):
    await stage.fill()
    stage.count_writes()
    stage.sql("DROP TABLE writes")
    stage.send(notes("a"))
    async with stage.writer() as keeper:
        assert "writes" in (await problem(keeper, "database-failing")).message
        stage.sql("CREATE TABLE writes (uri TEXT)")
        await stage.equal()


async def test_changed_lexicons_are_applied_to_the_rows_by_every_writer(stage):
    def valid():
        return {text for (text,) in select(stage.database, "SELECT text FROM com_example_note")}

    stage.send([*notes("a", "short"), *notes("b", "rather long")])
    async with stage.writer({"note": note_lexicon(maxLength=5)}):  # as in a rolling upgrade
        await stage.equal()
        assert valid() == {"short"}
        await stage.fill(lexicons={"note": note_lexicon(minLength=6)})
        assert valid() == {"rather long"}
        stage.send([*notes("c", "tiny"), *notes("d", "long enough")])
        await stage.equal()
        assert valid() == {"rather long", "long enough"}
    await stage.fill()
    assert select(stage.database, "SELECT count(invalid) FROM records") == [(0,)]


@pytest.mark.parametrize("old_copy", [True, False])
async def test_a_file_that_is_replaced_or_deleted_is_filled(kafka, prefix, tmp_path, old_copy):
    stage, copy = Stage(kafka, prefix, str(file := tmp_path / "app.db")), tmp_path / "copy.db"
    stage.send(notes("a"))
    await stage.fill()
    copy.write_bytes(file.read_bytes())
    async with stage.writer() as keeper:
        stage.send(notes(range(50)))
        await stage.equal()
        copy.replace(file) if old_copy else file.unlink()
        await problem(keeper, "database-away")
        await stage.equal()
    assert select(stage.database, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
async def test_writers_share_one_postgres_database_and_not_two(kafka, prefix, postgres):
    stage = Stage(kafka, prefix, postgres.create_database())
    second = postgres.create_database()
    async with (
        stage.writer() as one,
        stage.writer() as two,
        stage.writer() as three,
        stage.writer(location=DatabaseLocation.parse(second)) as alone,
    ):
        await async_wait_until(
            lambda: (
                sorted(len(k.partitions) for k in (one, two, three, alone) if k.has_begun)
                == [0, 1, 1, 2]
            )
        )
        for rkeys in ("ab", "bc", "cd"):
            stage.send(notes(rkeys))
        await stage.equal()
        await stage.equal(second)
