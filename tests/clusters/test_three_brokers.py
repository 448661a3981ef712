"""Three brokers with Kafka's own defaults."""

import asyncio

import pytest
from confluent_kafka.admin import NewTopic

from benchmarks.frozen_broker import KAFKA_DEFAULTS, Changes, frozen
from streams.broker.cluster import BrokerCluster
from streams.runtime.kafka import clients, provision
from streams.settings import Settings
from streams.simulator.server import Simulator
from tests.support.instance import Instance
from tests.support.kafka import admin, delete_topics, topic_config
from tests.support.waiting import async_wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SMALL = {"repos": 3, "hosts": 1, "identity": 1}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    properties = KAFKA_DEFAULTS | {"request.timeout.ms": "8000"}
    with BrokerCluster(
        tmp_path_factory.mktemp("three"), heap_mb=384, properties=properties
    ) as made:
        yield made


def replicas_of(cluster, topic):
    partitions = admin(cluster.bootstrap).list_topics(topic, 60).topics[topic].partitions
    return {len(each.replicas) for each in partitions.values()}


async def test_topics_get_three_replicas_and_those_that_are_less_safe_are_named(cluster):
    client = admin(cluster.bootstrap)
    older = [NewTopic("a.frames", 3, 1), NewTopic("a.jobs", 1, 3)]
    for made in client.create_topics(older).values():
        made.result(60)
    options = {"broker": cluster.bootstrap, "topic_prefix": "a.", "partitions": SMALL}
    await async_wait_until(
        lambda: all(
            {"a.frames", "a.jobs"} <= admin(node.bootstrap).list_topics(timeout=60).topics.keys()
            for node in cluster.nodes
        )
    )
    few, lax = (await provision.apply(Settings(**options))).notes
    assert "fewer than 3 replicas of a.frames," in few
    assert "A write to a.jobs counts once a single replica has it" in lax
    assert replicas_of(cluster, "a.events") == {3}
    assert topic_config(cluster.bootstrap, "a.events")["min.insync.replicas"] == "2"

    chosen = await provision.plan(Settings(**options | {"topic_prefix": "b.", "replication": 1}))
    assert {change.detail.split(", ")[1] for change in chosen.changes} == {"1 replica"}
    assert not any("min.insync.replicas" in change.config for change in chosen.changes)
    delete_topics(cluster.bootstrap, "a.")


async def test_changes_flow_while_a_broker_is_frozen_and_each_comes_once(cluster, tmp_path):
    with Simulator(seed=3) as simulator:
        simulator.network.populate(12, 100)
        options = {"full_network": True, "partitions": SMALL, "single_process": True}
        with Instance(tmp_path, cluster.bootstrap, "c.", simulator, **options) as app:
            app.wait_for_truth()
            settings = Settings(broker=cluster.bootstrap, topic_prefix="c.")
            changes = Changes(simulator, settings)
            following = asyncio.create_task(changes.follow())
            leader = (
                admin(cluster.bootstrap)
                .list_topics("c.heads", 60)
                .topics["c.heads"]
                .partitions[0]
                .leader
            )
            # With this timeout, only letting go of the fenced broker gets a write through.
            patient = {"request_timeout_ms": 3_600_000}
            async with clients.producer(settings, **patient) as producer, asyncio.timeout(300):
                await producer.send_and_wait("c.heads", None, b"before", partition=0)
                with frozen(cluster.nodes[leader - 1].pid):
                    await producer.send_and_wait("c.heads", None, b"during", partition=0)
                    await changes.round_trip()
                    for _ in range(6):  # each begins with a broker picked at random
                        async with clients.consumer(settings, **patient):
                            pass
            following.cancel()
            app.wait_for_truth()
            assert "Traceback" not in app.log()
