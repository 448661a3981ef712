"""A worker of the toy role whose table, disk and topics fail under it."""

import asyncio
import resource

import pytest

from streams.runtime.cluster.peers import Peers
from streams.runtime.cluster.registry import read_registry
from streams.runtime.kafka import provision
from tests.runtime.fleet import Fleet
from tests.support.damage import damage_tables
from tests.support.kafka import admin
from tests.support.waiting import async_wait_until, wait_until


@pytest.fixture(scope="module")
def fleet(kafka, module_prefix, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("losses"), kafka, module_prefix, partitions=1) as fleet:
        fleet.start().wait_ready()
        yield fleet


@pytest.fixture
def worker(fleet):
    return fleet.workers[0]


def wait_for_problem(fleet, kind, *, present=True):
    async def wait():
        async with Peers(fleet.settings) as peers:

            async def seen():
                kinds = [each.kind for each in await peers.problems()]
                return kind in kinds if present else await peers.metrics() and kind not in kinds

            await async_wait_until(seen, 40, kind)

    asyncio.run(wait())


def delete(fleet, name):
    client, topic = admin(fleet.broker), fleet.prefix + name
    client.delete_topics([topic])[topic].result(60)
    wait_until(lambda: topic not in client.list_topics().topics)


def test_a_damaged_table_is_restored_and_nothing_is_dead_lettered(fleet, worker):
    def touch_every_row(value):
        fleet.send("frames", [fleet.expect(b"row-%d" % n, value) for n in range(3000)])
        fleet.assert_exact()

    touch_every_row(b"before")
    assert worker.stop() == 0
    assert damage_tables(worker.folder)
    worker.start()
    touch_every_row(b"after")
    assert worker.log().count("is damaged (Corruption") == 1
    assert "Traceback" not in worker.log()
    assert fleet.reader("dead-letters").read() == []
    wait_for_problem(fleet, "table-damaged", present=False)
    assert worker.metric("lost_writes_total") == 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_table_that_cannot_grow_is_kept_and_goes_on_when_there_is_room(fleet, worker):
    restored, limit = worker.metric("restored_records_total"), resource.RLIMIT_FSIZE
    _, most = unlimited = resource.prlimit(worker.process.pid, limit)
    resource.prlimit(worker.process.pid, limit, (20_000, most))
    fleet.feed(10)
    wait_for_problem(fleet, "disk-full")
    assert worker.probe("/ready") == 503
    resource.prlimit(worker.process.pid, limit, unlimited)
    fleet.feed(10)
    fleet.assert_exact()
    wait_for_problem(fleet, "disk-full", present=False)
    assert worker.log().count("The disk is full") == 1
    assert worker.metric("restored_records_total") - restored < 100


def test_an_input_that_has_grown_past_our_offset_again_is_read_from_where_it_is_new(fleet, worker):
    read = sum(map(len, fleet.sent.values()))
    assert worker.stop() == 0
    delete(fleet, "frames")
    asyncio.run(provision.apply(fleet.settings))
    fleet.feed(read + 10)
    worker.start()
    fleet.assert_exact()
    assert worker.metric("lost_writes_total", topic="frames") == 1
    assert fleet.reader("hosts-commands").read()[-1].json()["reason"] == "lost-writes"


def test_topics_deleted_under_a_worker_are_named_and_it_goes_on_when_they_are_back(fleet, worker):
    def announced():
        known = asyncio.run(read_registry(fleet.settings))
        return known.workers and known.owners and known.secret

    secret = announced()
    delete(fleet, "frames")
    wait_for_problem(fleet, "topic-missing")
    assert "`standpipe topics apply`" in fleet.http.get(f"{worker.url}/ready").text
    delete(fleet, "owners")
    asyncio.run(provision.apply(fleet.settings))
    fleet.feed(10)
    fleet.assert_exact()
    wait_until(lambda: announced() == secret, 30)
