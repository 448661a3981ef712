"""`standpipe move` on a real broker, with a small deployment that the first release recorded."""

import asyncio
import json
import time
from collections import defaultdict

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import ConfigResource

from streams.consumer import transfer
from streams.messages import Resync
from streams.runtime.api.step import partition_for
from streams.runtime.kafka import provision
from streams.settings import KafkaSettings
from tests.cli.running import sentence, standpipe
from tests.formats import catalogue
from tests.formats.catalogue import ROLES, VERSIONS
from tests.support.instance import flags, network_settings
from tests.support.kafka import TIMEOUT, admin, produce, read_topic
from tests.support.waiting import wait_until

HOUR_AGO = int(time.time() - 3600) * 1000
DIDS = [f"did:plc:{letter * 24}" for letter in "abcdefgh"]
AS_OF = 1_800_000_000.5


def make_topics(kafka, prefix, **more):
    single = dict.fromkeys(ROLES, 1)
    settings = KafkaSettings(broker=kafka, topic_prefix=prefix, partitions=single, **more)
    asyncio.run(provision.apply(settings))


def consumer(kafka, group):
    return Consumer({"bootstrap.servers": kafka, "group.id": group, "enable.auto.commit": False})


@pytest.fixture(scope="module")
def source(kafka, module_prefix):
    """Its `events` have 40 records in transactions, one of which was aborted."""
    prefix = module_prefix
    make_topics(kafka, prefix, topic_config={"events:delete.retention.ms": "9000000000"})
    recorded = defaultdict(list)
    for topic, key, value, _ in catalogue.read(VERSIONS[0] / "deployment.jsonl"):
        if not key.startswith(b"\0"):  # checkpoints count on inputs that were not recorded
            recorded[topic].append((key, value))
    for topic in recorded.keys() - {"events"}:
        produce(kafka, prefix + topic, recorded[topic])

    orders = [(did, Resync(did=did).encode()) for did in DIDS]
    produce(kafka, prefix + "repos-commands", orders)
    checkpoint = {"v": 1, "lineage": "old", "watermarks": {"repos-commands": 3}}
    produce(kafka, prefix + "repos-state-changelog", [(b"\0checkpoint", json.dumps(checkpoint))])

    writer = Producer({"bootstrap.servers": kafka, "transactional.id": prefix + "writer"})
    writer.init_transactions(TIMEOUT)
    for turn in range(6):
        writer.begin_transaction()
        for did in DIDS:
            value, headers = None if turn == 5 else f"{turn}", {"rev": f"{turn}"}
            uri, timestamp = f"at://{did}/a.b.c/{turn}", HOUR_AGO + turn
            writer.produce(prefix + "events", value, uri, timestamp=timestamp, headers=headers)
        writer.flush(TIMEOUT)
        (writer.abort_transaction if turn == 2 else writer.commit_transaction)(TIMEOUT)
    wait_until(lambda: len(read_topic(kafka, prefix + "events")) == 40)

    client = consumer(kafka, f"app-{prefix}")
    client.commit(offsets=[TopicPartition(prefix + "events", 0, 31)], asynchronous=False)
    client.close()
    settings = KafkaSettings(broker=kafka, topic_prefix=prefix)
    asyncio.run(transfer.set_offsets(settings, prefix + "channel", {0: 11}, AS_OF))
    return prefix


@pytest.fixture
def move(kafka, source, tmp_path):
    def run(*arguments, prefix=source):
        return standpipe(tmp_path, "move", "--broker", kafka, "--topic-prefix", prefix, *arguments)

    return run


def whole(records):
    return sorted((r.key, r.value or b"", r.timestamp, tuple(r.headers.items())) for r in records)


def unread(kafka, prefix, group, partitions):
    """What a group has yet to read."""
    client = consumer(kafka, group)
    asked = [TopicPartition(prefix + "events", number) for number in range(partitions)]
    places = client.committed(asked, TIMEOUT)
    client.close()
    events = read_topic(kafka, prefix + "events")
    return whole(r for r in events if r.offset >= places[r.partition].offset)


def test_a_backup_is_restored_with_other_counts_and_all_goes_on_where_it_was(
    kafka, source, prefix, move, tmp_path
):
    watched = ("events", "config", "repos-commands", "repos-state-changelog")
    before = [read_topic(kafka, source + topic) for topic in watched]

    saved = move("--to-backup", "a.backup", "--partitions", "repos=3", "--to-topic-prefix", prefix)
    assert saved.returncode == 0, saved.stderr
    done = standpipe(tmp_path, "move", "--from-backup", "a.backup", "--to-broker", kafka)

    assert done.returncode == 0, done.stderr
    assert "Copying: " in done.stderr
    assert (
        f"--topic-prefix {prefix} --partitions firehose=1,hosts=1,identity=1,repos=3" in done.stdout
    )
    assert [read_topic(kafka, source + topic) for topic in watched] == before
    assert whole(read_topic(kafka, prefix + "config")) == whole(before[1])

    events, orders = (read_topic(kafka, prefix + topic) for topic in ("events", "repos-commands"))
    assert whole(events) == whole(before[0])
    assert all(r.partition == partition_for(r.key.decode().split("/")[2], 3) for r in events)
    assert {(r.key.decode(), r.partition) for r in orders} == {
        (did, partition_for(did, 3)) for did in DIDS[3:]
    }

    app = f"app-{source}"
    assert unread(kafka, prefix, app, 3) == unread(kafka, source, app, 1)
    left = unread(kafka, prefix, prefix + "channel", 3)
    assert left == unread(kafka, source, source + "channel", 1)
    assert len(left) == 30
    settings = KafkaSettings(broker=kafka, topic_prefix=prefix)
    groups = asyncio.run(transfer.committed_by_group(settings))
    ages = {name: {each.as_of for each in places.values()} for name, places in groups.items()}
    assert ages == {app: {0}, prefix + "channel": {AS_OF}}

    client, resource = admin(kafka), ConfigResource("topic", prefix + "events")
    config = client.describe_configs([resource])[resource].result(TIMEOUT)
    assert config["delete.retention.ms"].value == "9000000000"


def test_a_target_that_fails_its_check_will_not_start_until_the_move_is_run_again(
    kafka, source, prefix, move, tmp_path
):
    restamped = "events:message.timestamp.type=LogAppendTime"
    failed = move("--to-topic-prefix", prefix, "--topic-config", restamped)
    assert f"Partition 0 of {prefix}events differs from what was written" in sentence(failed)

    target = flags(network_settings() | {"broker": kafka, "topic_prefix": prefix})
    for command in (["apply"], ["worker", "repos"]):
        assert "half made" in sentence(standpipe(tmp_path, *command, *target))
    assert "half made" in sentence(move("--to-backup", "a.backup", prefix=prefix))

    assert move("--to-topic-prefix", prefix, "--partitions", "repos=2").returncode == 0
    assert whole(read_topic(kafka, prefix + "events")) == whole(
        read_topic(kafka, source + "events")
    )
    assert standpipe(tmp_path, "apply", *target, "--full-network").returncode == 0


def test_a_target_that_is_not_empty_is_refused(source, move):
    assert "The target is not empty" in sentence(move("--to-topic-prefix", source))


def test_a_source_that_is_running_is_refused(kafka, prefix, move, tmp_path):
    make_topics(kafka, prefix)
    member = consumer(kafka, prefix + "hosts")
    member.subscribe([prefix + "jobs"])
    wait_until(lambda: member.poll(0.1) or member.assignment())

    done = move("--to-backup", "a.backup", "--session-timeout", "0.1", prefix=prefix)
    member.close()

    assert f"The source is running (the group {prefix}hosts has members)" in sentence(done)
    assert not list(tmp_path.glob("a.backup*"))


def test_a_source_that_has_lost_writes_or_topics_is_refused(kafka, prefix, move):
    def refusal():
        return sentence(move("--to-backup", "a.backup", prefix=prefix))

    assert "The source has no topics with the prefix" in refusal()
    make_topics(kafka, prefix)
    checkpoint = {"v": 1, "lineage": "old", "ends": {"events": {"0": 5}}, "newest": 1}
    produce(kafka, prefix + "repos-state-changelog", [(b"\0checkpoint", json.dumps(checkpoint))])
    assert f"Kafka has lost writes to {prefix}events" in refusal()
