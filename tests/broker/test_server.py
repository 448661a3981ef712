import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from confluent_kafka import KafkaError

from streams.broker.cluster import BrokerCluster
from streams.broker.errors import BrokerError
from streams.broker.jars import cache_folder, kafka_classpath
from streams.broker.server import Broker
from tests.broker.test_tether import alive
from tests.support.kafka import admin, create_topic, produce, read_topic
from tests.support.kafka_servers import PATIENT
from tests.support.waiting import wait_until

CODECS = ["gzip", "lz4", "snappy", "zstd"]
OWNER = """
import pathlib, sys, time
from streams.broker.jars import cache_folder, kafka_classpath
from streams.broker.server import Broker
broker = Broker(pathlib.Path(sys.argv[1]))
broker.start()
print(broker.bootstrap, broker.pid, flush=True)
time.sleep(600)
"""


@pytest.mark.slow
def test_broker_dies_with_its_owner_and_its_data_returns_on_other_ports(tmp_path):
    folder = tmp_path / "an odd, näme"
    frame = os.urandom(8 * 1024 * 1024)
    with subprocess.Popen([sys.executable, "-c", OWNER, folder], stdout=subprocess.PIPE) as owner:
        try:
            bootstrap, pid = owner.stdout.readline().decode().split()
            jvm = psutil.Process(int(pid))
            listening = [c.laddr.ip for c in jvm.net_connections() if c.status == "LISTEN"]
            assert listening == ["127.0.0.1"] * 2

            asked = admin(bootstrap, **{"allow.auto.create.topics": True}).list_topics("typo", 60)
            assert asked.topics["typo"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART

            create_topic(bootstrap, "frames")
            produce(bootstrap, "frames", [(b"key", frame)])

            with pytest.raises(BrokerError, match="Another Kafka is using"):
                Broker(folder).start()
        finally:
            owner.kill()
    wait_until(lambda: not alive(jvm), what="the broker's end")

    with Broker(folder) as again:
        assert [record.value == frame for record in read_topic(again.bootstrap, "frames")] == [True]
    assert not again.running


def test_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(BrokerError, match=rf"127\.0\.0\.1:{port}, which is taken"):
            Broker(tmp_path, port=port).start()


def test_failed_start_gives_kafkas_reason_and_its_log(tmp_path):
    with pytest.raises(BrokerError, match=r"did not start .*num\.io\.threads.*kafka\.log"):
        Broker(tmp_path, properties={"num.io.threads": "many"}).start()


def test_stop_ends_a_start_that_is_under_way(tmp_path):
    broker = Broker(tmp_path)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(broker.start)
        wait_until(lambda: broker.running or starting.done())
        broker.stop()
        with pytest.raises(BrokerError, match="stopped while it was starting"):
            starting.result()
    assert not broker.running


@pytest.mark.slow
def test_cluster_keeps_three_copies_and_survives_a_lost_node(tmp_path):
    with BrokerCluster(tmp_path, properties=PATIENT) as cluster:
        create_topic(cluster.bootstrap, "kept")
        produce(cluster.bootstrap, "kept", [(None, b"before")])
        partition = admin(cluster.bootstrap).list_topics("kept", 60).topics["kept"].partitions[0]
        assert sorted(partition.replicas) == [1, 2, 3]

        cluster.nodes[partition.leader - 1].stop()
        produce(cluster.bootstrap, "kept", [(None, b"after")])
        assert [r.value for r in read_topic(cluster.bootstrap, "kept")] == [b"before", b"after"]


@pytest.mark.slow
def test_kafka_runs_on_a_fetched_java(tmp_path, monkeypatch):
    jars = kafka_classpath()[0].parent
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cache_folder().mkdir(parents=True)
    (cache_folder() / jars.name).symlink_to(jars)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    with Broker(tmp_path / "kafka", small=True, properties=PATIENT) as broker:
        assert psutil.Process(broker.pid).exe().startswith(str(cache_folder()))
        create_topic(broker.bootstrap, "kept")
        for codec in CODECS:
            produce(broker.bootstrap, "kept", [(None, b"x" * 999)], **{"compression.type": codec})
        assert len(read_topic(broker.bootstrap, "kept")) == len(CODECS)
    shutil.rmtree(cache_folder())


@pytest.mark.slow
def test_small_broker_compacts_the_largest_messages_in_a_folder_of_the_other_way(tmp_path):
    frames = [(b"key", os.urandom(8 * 1024 * 1024)) for _ in range(8)]
    properties = {**PATIENT, "log.cleaner.backoff.ms": "100"}
    config = {"cleanup.policy": "compact", "segment.bytes": str(10 * 1024 * 1024)}
    config["min.cleanable.dirty.ratio"] = "0.01"  # or a last segment may be left as it is
    with Broker(tmp_path, properties=properties) as broker:
        create_topic(broker.bootstrap, "kept", config=config)
        produce(broker.bootstrap, "kept", [(b"first", b"1")])

    with Broker(tmp_path, small=True, properties=properties) as broker:
        produce(broker.bootstrap, "kept", frames)
        # The last frame is in the open segment, which is not compacted.
        wait_until(lambda: len(read_topic(broker.bootstrap, "kept")) == 3, 60, "compaction")

    with Broker(tmp_path, properties=properties) as broker:
        kept = [(record.key, record.value) for record in read_topic(broker.bootstrap, "kept")]
    assert kept == [(b"first", b"1"), *frames[-2:]]
