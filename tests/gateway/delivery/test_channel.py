import asyncio
import json
import time

import aiohttp
import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.gateway.replicas import PATIENCE, commit_offset, rkey
from tests.gateway.samples import ALICE, BOB, change, identity, synced, tombstone
from tests.support.kafka import configure_topic, create_topic, delete_group, read_topic
from tests.support.waiting import async_wait_until


async def test_events_wait_for_a_socket_and_keep_taps_order(deployment):
    gateway = await deployment.start()
    await deployment.write(
        identity(ALICE),
        change(ALICE, "a"),
        synced(ALICE),
        change(ALICE, "a", live=True, action="delete"),
        tombstone(ALICE, "a"),
        change(ALICE, "b"),
        change(BOB, "other"),
    )
    await gateway.wait_for_outbox(5)
    socket = await gateway.connect()
    first = await socket.read(3)
    assert first[0] == {"id": 1, **json.loads(identity(ALICE)[1])}
    assert [rkey(event) for event in first[1:]] == ["a", "other"]
    for harmless in ({"type": "ack", "id": 10**9}, {"type": "hello"}, {"type": "ack", "id": []}, 7):
        await socket.raw.send_json(harmless)
    await socket.ack(*reversed(first))
    delete, last = await socket.read(2, ack=True)
    assert (delete["record"]["action"], rkey(last)) == ("delete", "b")
    await gateway.wait_for_outbox(0)


async def test_a_disconnect_redelivers_at_once_and_only_what_has_no_ack(deployment):
    gateway = await deployment.start(retry_timeout=3600)
    await deployment.write(*(change(ALICE, n) for n in range(5)))
    first = await gateway.connect()
    events = await first.read(5)
    await first.ack(events[0], events[2], events[4])
    second = await gateway.connect()
    await first.raw.close()
    assert await second.read(2) == [events[1], events[3]]

    await second.ack(events[3])
    await gateway.wait_for_outbox(1)
    await gateway.stop()
    # Tap's client reconnects only if the socket ends with no close frame.
    assert (await second.raw.receive(PATIENCE)).type is not aiohttp.WSMsgType.CLOSE
    await deployment.write(change(ALICE, "new"))
    third = await (await deployment.start()).connect()
    assert await third.rkeys(2) == ["1", "new"]


async def test_a_stop_sends_no_more_but_waits_for_the_acks_under_way(deployment):
    gateway = await deployment.start()
    await deployment.write(change(ALICE, "a", live=True), change(ALICE, "b", live=True))
    socket = await gateway.connect()
    [event] = await socket.read(1)
    stopping = asyncio.create_task(gateway.stop())
    await gateway.answers()
    await socket.ack(event)
    await stopping
    assert (await socket.raw.receive(PATIENCE)).type is not aiohttp.WSMsgType.TEXT
    assert await (await (await deployment.start()).connect()).rkeys(1) == ["b"]


async def test_an_event_with_no_ack_is_sent_again_and_shows_while_others_flow(deployment):
    gateway = await deployment.start(retry_timeout=0.5, window_events=10)
    again = await gateway.metric('redelivered_total{channel="channel"}')
    await deployment.write(
        change(ALICE, "stuck", live=True),
        change(ALICE, "behind", live=True),
        *(change(BOB, n, live=True) for n in range(100)),
    )
    socket, seen = await gateway.connect(), []
    while "99" not in seen or seen.count("stuck") < 3:
        [event] = await socket.read(1)
        seen.append(rkey(event))
        if rkey(event) != "stuck":
            await socket.ack(event)
    assert list(dict.fromkeys(seen)) == ["stuck", *map(str, range(100))]
    await gateway.wait_for_outbox(2)
    assert await gateway.metric("unacked_events") == 2
    assert await gateway.metric("unacked_oldest_seconds") >= 1
    assert await gateway.metric('redelivered_total{channel="channel"}') >= again + 2


async def test_what_a_socket_never_reads_goes_to_the_one_that_works(deployment):
    gateway = await deployment.start(retry_timeout=0.5)
    dead = await gateway.connect()
    await deployment.write(change(ALICE, 0, live=True))

    async def stuck():
        _, status = await gateway.ask("GET", "/admin/status")
        return "consumer-stuck" in [each["kind"] for each in status["problem_details"]]

    await async_wait_until(stuck, what="the problem")
    working = await gateway.connect()
    await deployment.write(*(change(ALICE, n, live=True) for n in range(1, 50)))
    before = await gateway.metric('redelivered_total{channel="channel"}')
    assert await working.rkeys(50, ack=True) == list(map(str, range(50)))
    assert await gateway.metric('redelivered_total{channel="channel"}') <= before + 2
    await gateway.wait_for_outbox(0)
    assert not await stuck()
    assert not dead.raw.closed


async def test_an_offset_beyond_the_end_of_the_topic_skips_nothing(deployment):
    await deployment.write(change(ALICE, "a"), change(ALICE, "b"))
    await commit_offset(deployment.broker, deployment.prefix, deployment.prefix + "channel", 9, 0)
    gateway = await deployment.start()
    assert await (await gateway.connect()).rkeys(2, ack=True) == ["a", "b"]
    await gateway.wait_for_outbox(0)


async def test_a_client_that_never_acks_costs_one_window(deployment):
    gateway = await deployment.start(window_events=20, retry_timeout=0.5)
    await deployment.write(*(change(ALICE, n) for n in range(500)))
    socket = await gateway.connect()
    assert set(await socket.rkeys(80)) == set(map(str, range(20)))
    assert await gateway.metric("unacked_events") == 20


async def test_sockets_on_one_replica_share_the_work(deployment):
    gateway = await deployment.start()
    sockets = [await gateway.connect(), await gateway.connect()]
    await deployment.write(*(change(ALICE, n) for n in range(40)))
    shares = [await socket.read(10) for socket in sockets]
    assert len({event["id"] for share in shares for event in share}) == 20
    await sockets[0].ack(*shares[1])  # an ack counts on any connection
    await gateway.wait_for_outbox(30)


async def test_replicas_share_the_work_and_a_socket_on_any_is_enough(deployment):
    one, other = await deployment.start(), await deployment.start()
    for partition, did in enumerate((ALICE, BOB)):
        await deployment.write(change(did, partition), partition=partition)
    first = await one.connect()
    assert sorted(await first.rkeys(2)) == ["0", "1"]
    second = await other.connect()
    assert sorted(await first.rkeys(1) + await second.rkeys(1)) == ["0", "1"]
    await first.raw.close()
    assert sorted(await second.rkeys(2)) == ["0", "1"]


async def test_without_acks_all_arrives_in_order_and_is_not_repeated(deployment):
    gateway = await deployment.start(disable_acks=True, window_bytes=100_000)
    # Each size of frame header, and more than the window and the socket's buffers hold.
    pairs = [change(ALICE, n, live=True, text="é" * 12_000 * (n % 97 == 0)) for n in range(5000)]
    await deployment.write(identity("did:web:a.bc", "a.bc"), *pairs)
    socket = await gateway.connect()
    events = await socket.read(5001)
    assert [event["record"] for event in events[1:]] == [json.loads(v)["record"] for _, v in pairs]
    await socket.raw.close()
    await gateway.wait_for_outbox(0)
    await deployment.write(change(ALICE, "new"))
    assert await (await gateway.connect()).rkeys(1) == ["new"]


async def test_invalid_json_ends_the_connection_with_the_reason(deployment):
    socket = await (await deployment.start()).connect()
    await socket.raw.send_str("ack 7")
    closing = await socket.raw.receive(PATIENCE)
    assert (closing.data, "JSON" in closing.extra) == (1007, True)


@pytest.mark.slow
async def test_the_channel_is_rewound_while_another_replica_holds_it(deployment):
    serving, asked = await deployment.start(), await deployment.start()
    await deployment.write(change(ALICE, "early"), synced(ALICE))
    between = time.time()
    await asyncio.sleep(0.01)  # timestamps are in milliseconds
    await deployment.write(change(ALICE, "late"))
    socket = await serving.connect()
    await socket.read(2, ack=True)
    await serving.wait_for_outbox(0)

    async def replay(**order):
        status, answer = await asked.ask(
            "POST", "/admin/replay", json={"target": "channel", **order}
        )
        assert (status, answer["exact"]) == (200, True)
        return answer["messages"]

    assert await replay(dry_run=True) == 2
    assert await replay(since=between + 0.005) == 1
    assert await socket.rkeys(1, ack=True) == ["late"]
    assert await replay() == 2
    assert await socket.rkeys(2) == ["early", "late"]
    assert await replay(since=time.time() + 3600) == 2  # a rewind skips nothing


async def test_a_named_group_is_rewound_only_if_it_exists_and_is_stopped(deployment):
    gateway, group = await deployment.start(), deployment.prefix + "theirs"
    await deployment.write(change(ALICE, "a"), change(ALICE, "b"))
    order = {"target": "group", "group": group}
    assert (await gateway.ask("POST", "/admin/replay", json=order))[0] == 404
    await commit_offset(deployment.broker, deployment.prefix, group, 2, days_ago=0)

    config = {"bootstrap.servers": deployment.broker, "group.id": group}
    with Consumer(config) as theirs:
        theirs.subscribe([deployment.prefix + "events"])
        await async_wait_until(lambda: theirs.poll(0) or theirs.assignment(), what="joining")
        status, answer = await gateway.ask("POST", "/admin/replay", json=order)
        assert (status, "stop them" in answer["message"]) == (409, True)
    assert (await gateway.ask("POST", "/admin/replay", json=order))[0] == 200
    with Consumer(config) as theirs:
        assert theirs.committed([TopicPartition(deployment.prefix + "events", 0)])[0].offset == 0


@pytest.mark.parametrize("days", [29, 31])
async def test_a_consumer_that_may_have_missed_deletes_is_told_to_rebuild(deployment, days):
    await deployment.write(change(ALICE, "old"), change(ALICE, "new"))
    prefix = deployment.prefix
    await commit_offset(deployment.broker, prefix, prefix + "channel", 1, days)
    gateway = await deployment.start()
    socket = await gateway.connect()
    if days < 30:
        assert await socket.rkeys(1) == ["new"]
        return
    closing = await socket.raw.receive(PATIENCE)
    assert (closing.data, "standpipe replay" in closing.extra) == (1008, True)
    _, status = await gateway.ask("GET", "/admin/status")
    assert any("further behind" in problem for problem in status["problems"])
    await gateway.ask("POST", "/admin/replay", json={"target": "channel"})
    assert await (await gateway.connect()).rkeys(2) == ["old", "new"]


async def test_a_consumer_is_told_also_when_kafka_has_forgotten_its_group(deployment):
    broker, prefix = deployment.broker, deployment.prefix
    create_topic(broker, prefix + "consumer-groups")
    await deployment.write(change(ALICE, "a"))
    gateway = await deployment.start()
    socket = await gateway.connect()
    assert await socket.rkeys(1, ack=True) == ["a"]
    await async_wait_until(lambda: read_topic(broker, prefix + "consumer-groups"))
    await socket.raw.close()
    await gateway.stop()

    delete_group(broker, prefix + "channel")
    configure_topic(broker, prefix + "events", {"delete.retention.ms": 1})
    socket = await (await deployment.start()).connect()
    closing = await socket.raw.receive(PATIENCE)
    assert (closing.data, "standpipe replay" in closing.extra) == (1008, True)
