"""`/subscribe` on real Kafka, with the test as the writer of `events`."""

import asyncio
import json
import time
from importlib import import_module

import aiohttp
import pytest

from streams.broker.ports import free_port
from streams.gateway.subscribe import admission, recent, replays, sender
from streams.gateway.subscribe.options import MAX_DIDS, MAX_OPTIONS_BYTES
from streams.gateway.subscribe.timeline import REWIND_MS
from streams.simulator.jetstream import dictionaries
from tests.gateway.replicas import PARTITIONS
from tests.gateway.samples import (
    ALICE,
    BOB,
    CID,
    NOTE,
    REV,
    TOMBSTONE_HEADERS,
    change,
    identity,
    synced,
    tombstone,
)
from tests.gateway.subscribe.support import Clients, Writer, name, rises
from tests.support.kafka import admin, configure_topic, create_topic, delete_topics, read_topic
from tests.support.waiting import async_wait_until


@pytest.fixture
async def clients(deployment):
    async with Clients() as made:
        yield made


def live(did, rkey, **more):
    return change(did, rkey, live=True, **more)


def bulky(did, numbers):
    return [live(did, number, text="x" * 20_000) for number in numbers]


async def outlast_the_rewind():
    await asyncio.sleep(REWIND_MS / 1000 + 0.3)  # the broker's clock must really move on


async def test_every_client_gets_the_changes_that_it_asks_for(deployment, clients):
    public = f"127.0.0.1:{free_port()}"
    gateway, writer = await deployment.start(public_bind=public), Writer(deployment, 0)
    await writer.write(live(ALICE, "before"))
    everything = await clients.connect(gateway)
    many = [f"did:plc:{number:024d}" for number in range(MAX_DIDS - 1)]
    of_bob = await clients.connect(f"http://{public}", wantedDids=[*many, BOB])
    no_notes = await clients.connect(gateway, wantedCollections="com.example.other")
    small = await clients.connect(gateway, wantedCollections="com.*", maxMessageSizeBytes=500)
    await writer.begin(live(ALICE, "aborted"))
    await writer.abort()
    await writer.write(
        change(ALICE, "backfilled"),
        synced(ALICE),
        live(ALICE, "long", text="x" * 70_000),
        live(BOB, "gone", action="delete"),
        tombstone(BOB, "gone"),
        identity(BOB),
    )
    assert await everything.names(4) == ["long", "gone", "identity", "account"]
    assert await of_bob.names(3) == await small.names(3) == ["gone", "identity", "account"]
    assert await no_notes.names(2) == ["identity", "account"]
    first = everything.events[0]
    assert abs(first.pop("time_us") / 1e6 - time.time()) < 60
    commit = {"rev": REV, "operation": "create", "collection": NOTE, "rkey": "long", "cid": CID}
    commit["record"] = {"$type": NOTE, "text": "x" * 70_000}
    assert first == {"did": ALICE, "kind": "commit", "commit": commit}

    with_history = await clients.connect(gateway, history="true")
    await writer.write(change(ALICE, "more"))
    names = ["before", "backfilled", "long", "gone", "identity", "account", "more"]
    assert await with_history.names(7) == names
    assert rises(with_history.events)


async def test_filters_come_by_hello_and_change_while_connected(deployment, clients):
    gateway, writer = await deployment.start(), Writer(deployment, 0)
    client, witness = (
        await clients.connect(gateway, requireHello="true"),
        await clients.connect(gateway),
    )
    await writer.write(live(ALICE, "a1"), live(BOB, "b1"))
    await witness.until("b1")
    await client.socket.send_json({"type": "something_else"})
    await client.update(wantedDids=[BOB])
    assert await client.names() == ["b1"]

    await client.update(wantedCollections=[NOTE])
    await writer.write(live(ALICE, "either"), live(BOB, "b2"))
    await client.until("b2")
    await writer.write(live(ALICE, "a3"))
    assert await client.names() == ["a3"]

    await client.update(wantedDids=["alice.example.com"])
    reason = "InvalidOptions: wantedDids has 'alice.example.com', which is not a DID."
    assert await client.closed() == (1008, reason)
    await witness.socket.send_str(" " * (MAX_OPTIONS_BYTES + 1))
    assert (await witness.closed())[0] == 1009


async def test_each_compression_can_be_read(deployment, clients):
    gateway, writer = await deployment.start(), Writer(deployment, 0)
    plain = await clients.connect(gateway)
    deflated = [await clients.connect(gateway, {"compress": bits}) for bits in (15, 9)]
    by_header = {"headers": {"Socket-Encoding": "zstd"}, "compress": 15}
    packed = [
        await clients.connect(gateway, compress="true"),
        await clients.connect(gateway, by_header),
    ]
    await writer.write(*(live(ALICE, number, text="heron " * 500) for number in range(3)))
    expected = await plain.read(3)
    for client in deflated:
        assert client.socket.compress
        assert await client.read(3) == expected
    # Jetstream's clients always decompress with its dictionary loaded.
    zstd = import_module(dictionaries._ZSTD)
    loaded = zstd.ZstdDict(dictionaries.dictionary(1612007021))
    for client in packed:
        frames = [await client.socket.receive_bytes(timeout=60) for _ in expected]
        assert [json.loads(zstd.decompress(each, loaded)) for each in frames] == expected
        assert max(map(len, frames)) < 500


async def test_a_cursor_holds_across_late_commits_wrong_clocks_and_replicas(deployment, clients):
    first, second = await deployment.start(), await deployment.start()
    slow, fast = Writer(deployment, 0, skew=-3000), Writer(deployment, 1, skew=3000)
    client = await clients.connect(first)
    await slow.write(live(ALICE, "old"))
    await fast.write(live(BOB, "old"))
    await outlast_the_rewind()
    await fast.write(live(BOB, "b1"))
    await slow.begin(live(ALICE, "late1"), live(ALICE, "late2"))
    await outlast_the_rewind()
    await fast.write(live(BOB, "b2"))
    assert await client.until("b2") == ["old", "old", "b1", "b2"]  # none waited for the late one
    await first.stop()
    assert await client.closed() == (1012, "Restart: reconnect with your cursor.")

    await slow.commit()
    await fast.write(live(BOB, "b3"))
    resumed = await clients.connect(second, cursor=client.cursor)
    names = await resumed.until("b3")
    assert [each for each in names if each not in ("b1", "b2")] == ["late1", "late2", "b3"]
    await slow.write(live(ALICE, "a3"))
    assert await resumed.names() == ["a3"]
    assert rises(resumed.events)

    # Now that the replica has a client, this one is served from memory.
    again = await clients.connect(second, cursor=resumed.cursor)
    assert "old" not in await again.until("a3")


async def test_replays_take_turns_and_turn_live_with_no_gap_or_repeat(
    deployment, clients, monkeypatch
):
    monkeypatch.setattr(recent, "RECENT_BYTES", 300_000)
    monkeypatch.setattr(replays, "MAX_REPLAYS", 1)
    monkeypatch.setattr(sender, "_PLACE_SECONDS", 0)
    gateway = await deployment.start()
    writers = {ALICE: Writer(deployment, 0), BOB: Writer(deployment, 1)}

    async def write(first, last):
        for start in range(first, last, 500):
            for did, writer in writers.items():
                await writer.write(*(live(did, number) for number in range(start, start + 500)))

    await write(0, 2000)
    replaying = [await clients.connect(gateway, cursor=1) for _ in range(3)]
    await asyncio.gather(write(2000, 4000), *(client.read(8000) for client in replaying))
    for client in replaying:
        for did in writers:
            names = [name(event) for event in client.events if event["did"] == did]
            assert names == list(map(str, range(4000)))
        assert rises(client.events)


async def test_a_client_that_pauses_loses_nothing_and_one_that_stops_is_dropped(
    deployment, clients, monkeypatch
):
    monkeypatch.setattr(recent, "RECENT_BYTES", 1 << 20)
    gateway, writer = await deployment.start(), Writer(deployment, 0)
    reading, pausing = await clients.connect(gateway), await clients.connect(gateway)
    await asyncio.gather(writer.write(*bulky(ALICE, range(1000))), reading.read(1000))
    assert await pausing.names(1000) == list(map(str, range(1000)))
    await reading.socket.close()

    monkeypatch.setattr(sender, "WRITE_SECONDS", 0.2)
    series = 'subscribe_closed_total{reason="ConsumerTooSlow"}'
    before = await gateway.metric(series)
    await writer.write(*bulky(ALICE, range(1000, 3000)))

    async def dropped():
        return await gateway.metric(series) > before

    await async_wait_until(dropped)
    await asyncio.sleep(1.5)  # the reason must wait for a client that is really slow
    code, reason = await pausing.closed()
    assert (code, reason.partition(":")[0]) == (1008, "ConsumerTooSlow")
    assert len(pausing.events) < 3000


@pytest.mark.slow
async def test_a_cursor_from_before_compaction_is_told_so_and_gets_what_is_left(
    deployment, clients
):
    topic = deployment.prefix + "events"
    gateway, writer = await deployment.start(), Writer(deployment, 0)
    await writer.write(live(ALICE, "kept"), live(ALICE, "edited", text="first"))
    await writer.write(*(live(ALICE, "edited", text="between") for _ in range(100)))
    await writer.write(
        live(ALICE, "gone", action="delete"), tombstone(ALICE, "gone"), headers=TOMBSTONE_HEADERS
    )
    await writer.write(live(ALICE, "edited", text="last"))
    eager = {"min.compaction.lag.ms": 1, "segment.ms": 1, "min.cleanable.dirty.ratio": 0.0}
    configure_topic(deployment.broker, topic, eager | {"cleanup.policy": "compact"})
    await writer.write(live(ALICE, "end"))

    async def compacted():
        return len(await asyncio.to_thread(read_topic, deployment.broker, topic)) == 4

    await async_wait_until(compacted, 120)
    old = await clients.connect(gateway, cursor=1)
    assert await old.until("end") == ["info", "kept", "gone", "edited", "end"]
    assert old.events[0]["info"]["name"] == "OutdatedCursor"
    assert old.events[2]["commit"]["operation"] == "delete"
    assert rises(old.events)
    for event in old.events[1:]:  # stepping back from each must cross the holes
        cursor = event["time_us"] + REWIND_MS * 1000
        resumed = await clients.connect(gateway, cursor=cursor, history="true")
        names = await resumed.until("end")
        assert name(event) in names
        assert "info" not in names  # no tombstone can have expired


async def test_clients_are_sent_off_when_the_topic_is_rebuilt(deployment, clients):
    gateway = await deployment.start()
    client = await clients.connect(gateway)
    await deployment.write(*(live(ALICE, number) for number in range(3)))
    await client.read(3)
    await asyncio.to_thread(delete_topics, deployment.broker, deployment.prefix + "events")
    await asyncio.to_thread(
        create_topic, deployment.broker, deployment.prefix + "events", PARTITIONS
    )
    await deployment.write(*(live(ALICE, f"new{number}") for number in range(5)))
    assert (await client.closed())[0] == 1013
    resumed = await clients.connect(gateway, cursor=client.cursor)
    assert await resumed.until("new4") == [f"new{number}" for number in range(5)]


async def test_what_is_past_a_limit_is_refused_before_the_upgrade(deployment, clients, monkeypatch):
    monkeypatch.setattr(admission, "MAX_CLIENTS", 2)
    monkeypatch.setattr(admission, "MAX_PER_ADDRESS", 1)
    monkeypatch.setattr(admission, "MAX_FILTER_BYTES", 200)
    public = f"127.0.0.1:{free_port()}"
    gateway = await deployment.start(public_bind=public)

    async def refusal(server, socket=None, **params):
        with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
            await clients.connect(server, socket, **params)
        return raised.value.status

    assert await refusal(gateway, cursor="yesterday") == 400
    assert await refusal(gateway, {"origin": "http://elsewhere.example"}) == 403
    assert (await gateway.ask("GET", "/subscribe"))[0] == 400
    assert await refusal(gateway, wantedDids=[ALICE] * 10) == 503
    connected = [await clients.connect(each) for each in (gateway, gateway, f"http://{public}")]
    assert (await refusal(gateway), await refusal(f"http://{public}")) == (503, 429)
    assert await gateway.metric("subscribe_clients") == 3
    _, status = await gateway.ask("GET", "/admin/status")
    assert "subscribe-full" in [each["kind"] for each in status["problem_details"]]

    def readers():
        return [task for task in asyncio.all_tasks() if "LiveReader._run" in repr(task)]

    assert len(readers()) == 1
    await connected[0].update(wantedDids=[ALICE] * 10)
    assert (await connected[0].closed())[0] == 1013
    for client in connected:
        await client.socket.close()
    await async_wait_until(lambda: not readers(), what="the reader to stop")
    await clients.connect(gateway)


async def test_without_the_topic_a_client_is_refused_and_the_status_says_why(deployment, clients):
    gateway = await deployment.start()
    delete_topics(deployment.broker, deployment.prefix + "events")
    await async_wait_until(lambda: deployment.prefix + "events" not in topics(deployment))
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await clients.connect(gateway)
    _, status = await gateway.ask("GET", "/admin/status")
    assert any("/subscribe cannot read `events`" in each for each in status["problems"])


def topics(deployment):
    kafka = admin(deployment.broker)
    return kafka.list_topics(timeout=60).topics
