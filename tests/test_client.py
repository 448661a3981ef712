import json
import subprocess
import sys
import time

import pytest
from confluent_kafka import Producer

from streams.client import FellBehind, IdentityEvent, RecordEvent, SyncedEvent, subscribe
from streams.consumer.group import rewind
from streams.settings import Settings
from tests.consumer import own_program
from tests.gateway import samples
from tests.gateway.replicas import commit_offset
from tests.gateway.samples import ALICE, CID, NOTE, REV, change, tombstone
from tests.support.kafka import configure_topic, create_topic, delete_group, produce


class Topic:
    def __init__(self, broker, prefix):
        self.broker, self.prefix, self.name = broker, prefix, prefix + "events"
        self.group = prefix + "app"
        create_topic(broker, self.name, 2, {"delete.retention.ms": 30 * 86400_000})

    def write(self, *pairs):
        produce(self.broker, self.name, pairs, 0, samples.TOMBSTONE_HEADERS)

    def subscribe(self, follow=False):
        return subscribe(self.broker, group=self.group, topic_prefix=self.prefix, follow=follow)

    async def read(self):
        async with self.subscribe() as events:
            return [event async for event in events]


@pytest.fixture
def topic(kafka, prefix):
    return Topic(kafka, prefix)


async def test_each_event_has_its_type_and_each_delete_comes_once(topic):
    topic.write(
        samples.identity(ALICE),
        change(ALICE, "a"),
        samples.synced(ALICE),
        (b"new", b'{"type":"from-a-later-release"}'),
        change(ALICE, "a", live=True, action="delete"),
        tombstone(ALICE, "a"),
        tombstone(ALICE, "compacted"),
    )
    note = {"did": ALICE, "collection": NOTE, "rev": REV}
    value = {"$type": NOTE, "text": "hello"}
    assert await topic.read() == [
        IdentityEvent(did=ALICE, handle="alice.example.com", is_active=True, status="active"),
        RecordEvent(**note, rkey="a", action="create", live=False, record=value, cid=CID),
        SyncedEvent(did=ALICE, rev=REV),
        RecordEvent(**note, rkey="a", action="delete", live=True),
        RecordEvent(**note, rkey="compacted", action="delete", live=True),
    ]
    assert await topic.read() == []


async def test_an_event_whose_handling_fails_is_where_the_group_goes_on(topic):
    async def handle():
        async with topic.subscribe(follow=True) as events:
            async for event in events:
                if event.rkey == "a":
                    topic.write(change(ALICE, "b"), change(ALICE, "c"))
                else:
                    raise RuntimeError

    topic.write(change(ALICE, "a"))
    with pytest.raises(RuntimeError):
        await handle()
    assert [event.rkey for event in await topic.read()] == ["b", "c"]


async def test_aborted_and_open_transactions_are_not_seen(topic):
    producer = Producer({"bootstrap.servers": topic.broker, "transactional.id": topic.prefix})
    producer.init_transactions()
    endings = producer.abort_transaction, producer.commit_transaction, lambda: None
    for name, end in zip(("aborted", "committed", "open"), endings, strict=True):
        producer.begin_transaction()
        key, value = change(ALICE, name)
        producer.produce(topic.name, value, key, partition=0)
        producer.flush()
        end()
    assert [event.rkey for event in await topic.read()] == ["committed"]
    producer.abort_transaction()


async def test_a_group_that_was_away_for_longer_than_deletes_are_kept_is_told(topic):
    topic.write(change(ALICE, "a"), change(ALICE, "b"))
    await commit_offset(topic.broker, topic.prefix, topic.group, 1, days_ago=31)
    for _ in range(2):
        with pytest.raises(FellBehind, match="standpipe replay"):
            await topic.read()


async def test_how_long_deletes_are_kept_is_read_from_the_topic(topic):
    topic.write(change(ALICE, "a"), change(ALICE, "b"))
    await commit_offset(topic.broker, topic.prefix, topic.group, 1, days_ago=40)
    configure_topic(topic.broker, topic.name, {"delete.retention.ms": 2 * 86400_000})
    with pytest.raises(FellBehind, match=r"\(2 days\)"):
        await topic.read()
    configure_topic(topic.broker, topic.name, {"delete.retention.ms": 60 * 86400_000})
    assert [event.rkey for event in await topic.read()] == ["b"]


async def test_a_group_whose_offsets_are_gone_reads_again_or_is_told_if_that_is_too_late(topic):
    create_topic(topic.broker, topic.prefix + "consumer-groups")
    topic.write(change(ALICE, "a"))
    for _ in range(2):
        assert [event.rkey for event in await topic.read()] == ["a"]
        delete_group(topic.broker, topic.group)

    configure_topic(topic.broker, topic.name, {"delete.retention.ms": 1})
    with pytest.raises(FellBehind):
        await topic.read()


async def test_a_rewind_to_the_start_ends_the_absence_of_a_group_whose_offsets_are_gone(topic):
    create_topic(topic.broker, topic.prefix + "consumer-groups")
    topic.write(change(ALICE, "a"))
    long_ago = json.dumps({"v": 1, "as_of": time.time() - 31 * 86400})
    produce(topic.broker, topic.prefix + "consumer-groups", [(f"{topic.group}/0", long_ago)])
    with pytest.raises(FellBehind):
        await topic.read()
    settings = Settings(broker=topic.broker, topic_prefix=topic.prefix)
    await rewind(settings, topic.group, {0: 0, 1: 0})
    delete_group(topic.broker, topic.group)
    assert [event.rkey for event in await topic.read()] == ["a"]


@pytest.mark.parametrize(
    ("module", "events"), [("streams.client", ["a"]), ("streams.runtime.clients", None)]
)
def test_a_programs_own_aiokafka_is_mended_and_otherwise_left_alone(topic, module, events):
    key, value = change(ALICE, "a")
    topic.write((key, value))
    command = [sys.executable, own_program.__file__, module, topic.broker, topic.prefix]
    seen = json.loads(subprocess.check_output(command, timeout=60))
    assert seen["events"] == events
    assert seen["record"] == ["ConsumerRecord", key.decode(), json.loads(value)]
    assert seen["changed"] == ["PartitionRecords._contains_abort_marker"]
    assert not {"faust", "mode", "rocksdict", "cryptography", "coincurve"} & set(seen["loaded"])
