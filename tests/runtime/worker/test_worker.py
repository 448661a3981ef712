"""One worker on real Kafka, shared by the tests that leave it running."""

import asyncio
import base64
import signal
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from streams.runtime.api.step import partition_for
from streams.runtime.cluster.peers import BadQuery, Peers, Unavailable
from streams.settings import Settings
from tests.runtime.fleet import KEYS, Fleet
from tests.support.kafka import admin
from tests.support.waiting import async_wait_until, wait_until


@pytest.fixture(scope="module")
def fleet(kafka, module_prefix, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), kafka, module_prefix) as fleet:
        fleet.start().wait_ready()
        fleet.feed(200)
        yield fleet


@pytest.fixture
def worker(fleet):
    return fleet.workers[0]


@pytest.fixture
async def peers(fleet):
    async with Peers(fleet.settings) as peers:

        async def ready():
            return "repos" not in await peers.unready()

        await async_wait_until(ready)
        yield peers


def sent_for(fleet, topic, key):
    def mine(records):
        return [record for record in records if record.key == key]

    return mine(fleet.reader(topic).wait_for(mine))


def test_a_backlog_of_many_steps_is_handled_once_and_in_order(fleet):
    fleet.feed(12_000)
    fleet.assert_exact()


def test_the_largest_message_and_its_headers_pass_through(fleet):
    value = bytes(range(256)) * 31_000
    fleet.send("frames", [fleet.expect(b"large", value)], headers={"source": b"relay"})
    fleet.assert_exact()
    assert sent_for(fleet, "events", b"large")[0].headers == {"source": b"relay"}


def test_aborted_input_tombstones_and_empty_messages_are_not_handled(fleet):
    producer = fleet.producer(**{"transactional.id": fleet.prefix + "feeder"})
    producer.init_transactions(60)
    for commit in (False, True, False):
        producer.begin_transaction()
        for key, value in fleet.frames(50) if commit else [(key, b"never") for key in KEYS]:
            producer.produce(fleet.prefix + "frames", value, key)
        producer.flush(60)
        producer.commit_transaction(60) if commit else producer.abort_transaction(60)
    fleet.send("frames", [(KEYS[0], None), (KEYS[1], b""), *fleet.frames(50)])
    fleet.assert_exact()


def test_a_message_whose_handler_raises_is_undone_and_dead_lettered(fleet):
    fleet.send("frames", [(KEYS[0], b"poison"), *fleet.frames(80)])
    fleet.assert_exact()
    letter = sent_for(fleet, "dead-letters", KEYS[0])[0].json()
    assert (letter["topic"], letter["detail"]) == ("frames", "RuntimeError: poisoned")
    assert base64.urlsafe_b64decode(letter["payload"]) == b"poison"


def test_a_timer_fires_with_no_input_and_sees_that_an_idle_topic_has_been_read(fleet):
    fleet.wait_for_progress()
    began = time.time()

    def alarm():
        key = b"clock-%d" % time.monotonic_ns()
        set_at = time.time()
        fleet.send("repos-commands", [(key, b"alarm 0.3")])
        now, watermark = map(float, sent_for(fleet, "lookups", key)[0].value.split())
        assert now >= set_at + 0.3
        assert watermark <= now
        return watermark > began

    wait_until(alarm)


def test_a_task_sees_committed_rows_and_the_lag_of_a_topic(fleet):
    fleet.send("snapshots", [(key, b"unread") for key in KEYS[:7]])
    fleet.send("repos-commands", [(b"sweeping", b"chore sweep")])
    assert [record.value for record in sent_for(fleet, "jobs", b"sweeping")] == [b"7"]


def test_offsets_reach_the_group_and_then_no_transaction_is_made(fleet, worker):
    fleet.feed(10)
    fleet.assert_exact()
    ends = {record.partition: record.offset + 1 for record in fleet.reader("frames").read()}
    client, group = admin(fleet.broker), fleet.prefix + "repos"

    def stored():
        found = client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        offsets = found[group].result(60).topic_partitions
        return {each.partition: each.offset for each in offsets if each.topic.endswith("frames")}

    wait_until(lambda: stored() == ends)

    def idle_for_a_while():
        before = worker.metric("checkpoint_seconds_count")
        time.sleep(1.5)  # longer than any step lingers: only time can show that nothing happens
        return worker.metric("checkpoint_seconds_count") == before

    wait_until(idle_for_a_while)


def test_metrics_have_the_runtimes_and_the_roles_own(fleet, worker):
    handled = len(fleet.wait_for_progress())
    wait_until(lambda: worker.metric("records") == handled)
    wait_until(lambda: worker.metric("messages_total", topic="frames") >= handled)
    assert worker.metric("role_partitions", role="repos") == 2
    assert worker.metric("stage_backlog_messages") == worker.metric("stage_lag_seconds") == 0


async def test_peers_route_by_key_and_fan_out(fleet, worker, peers):
    events = fleet.wait_for_progress()
    await async_wait_until(lambda: worker.metric("records") == len(events))
    assert {partition_for(key.decode(), 2) for key in KEYS[:8]} == {0, 1}
    for key in KEYS[:8]:
        last = [record.value[:8].hex() for record in events if record.key == key][-1]
        name = key.decode()
        assert await peers.ask("repos", "chain", {"key": name}, key=name) == {"value": last}
    assert await peers.ask("repos", "chain", {"key": "nobody"}, key="nobody") is None
    assert sum(each["value"] for each in await peers.ask_all("repos", "frames")) == len(events)
    assert [(each.role, "standpipe_records" in each.text) for each in await peers.metrics()] == [
        ("repos", True)
    ]


async def test_peers_name_a_bad_query_and_a_role_that_is_not_there(peers):
    with pytest.raises(BadQuery, match="key is missing"):
        await peers.ask("repos", "chain")
    with pytest.raises(Unavailable, match="No hosts worker has started"):
        await peers.ask_all("hosts", "anything")
    assert set(await peers.unready()) == {"firehose", "hosts", "identity"}


async def test_queries_need_the_secret(fleet, worker):
    assert fleet.http.post(f"{worker.url}/peer/query/0/frames", json={}).status_code == 401
    async with Peers(Settings(**fleet.options, cluster_secret="another")) as peers:

        async def refused():
            return "--cluster-secret" in (await peers.unready())["repos"]

        await async_wait_until(refused)
        with pytest.raises(Unavailable, match="--cluster-secret"):
            await peers.ask("repos", "frames")


def test_a_worker_that_cannot_start_says_why_in_one_sentence(fleet, worker):
    causes = {
        "is in use by another repos worker": {"data_dir": worker.folder},
        "choose another --worker-bind": {"worker_bind": worker.settings["worker_bind"]},
        "has 2 partitions where 3 are wanted": {"partitions": "repos=3"},
        "run `standpipe topics apply`": {"topic_prefix": fleet.prefix + "other."},
    }
    for cause, failed in [(cause, fleet.start(**settings)) for cause, settings in causes.items()]:
        assert failed.wait() == 1
        assert cause in failed.log()
        assert len(failed.log().splitlines()) == 1


def test_liveness_fails_while_the_loop_is_stuck(fleet, worker):
    assert worker.probe("/live") == 200
    fleet.send("repos-commands", [(b"stuck", b"hang 2")])
    wait_until(lambda: worker.probe("/live", timeout=0.5) is None)
    wait_until(lambda: worker.probe("/live") == 200)


def test_a_task_that_raises_stops_the_worker_and_peers_then_give_no_partial_answer(
    kafka, prefix, tmp_path
):
    async def ask_once_it_has_crashed(fleet, worker):
        async with Peers(fleet.settings) as peers:

            async def ready():
                return "repos" not in await peers.unready()

            await async_wait_until(ready)
            fleet.send("repos-commands", [(b"doomed", b"chore crash")])
            assert await asyncio.to_thread(worker.wait) == 1
            assert not await ready()
            assert await peers.metrics() == []
            await peers.ask_all("repos", "frames")

    with Fleet(tmp_path, kafka, prefix) as fleet:
        worker = fleet.start()
        with pytest.raises(Unavailable):
            asyncio.run(ask_once_it_has_crashed(fleet, worker))
        assert "the chore went wrong" in worker.log()


def test_a_bug_that_hits_every_message_stops_the_partition_and_a_mended_release_goes_on(
    kafka, prefix, tmp_path
):
    async def ask(fleet):
        async with Peers(fleet.settings) as peers:

            async def told():
                return said.strip() == (await peers.unready()).get("repos")

            await async_wait_until(told)
            return await peers.ask("repos", "frames")

    with Fleet(tmp_path, kafka, prefix, partitions=1) as fleet:
        worker = fleet.add().start(TOY_FAULTY="1").wait_ready()
        fleet.feed(5)
        fleet.assert_exact()
        hard = [fleet.expect(key, b"hard") for key in KEYS]
        producer = fleet.producer(
            **{"transactional.id": prefix + "feeder"}
        )  # so that all come at once
        producer.init_transactions(60)
        producer.begin_transaction()
        for key, value in hard:
            producer.produce(prefix + "frames", value, key)
        producer.commit_transaction(60)
        wait_until(lambda: worker.metric("partitions", state="stopped") == 1)

        said = fleet.http.get(f"{worker.url}/ready").text
        for part in ("repos partition 0", "frames", "RuntimeError('poisoned')", "Restart"):
            assert part in said
        assert (worker.probe("/ready"), worker.probe("/live")) == (503, 200)
        assert asyncio.run(ask(fleet)) == {"value": 5}
        assert worker.stop() == 0
        assert worker.log().count("has stopped") == 1

        worker.start().wait_ready()
        fleet.assert_exact()
        assert fleet.reader("dead-letters").read() == []


def test_ctrl_c_stops_a_worker_quietly(kafka, prefix, tmp_path):
    with Fleet(tmp_path, kafka, prefix) as fleet:
        worker = fleet.start().wait_ready()
        with fleet.load():
            fleet.reader("events").wait_for(bool)
            assert worker.stop(signal.SIGINT) == 0
        assert all(" INFO " in line for line in worker.log().splitlines())
