"""A consumer whose place in `events` is no longer there, on real Kafka."""

import asyncio
import time

import pytest
from confluent_kafka import Producer

from streams.client import subscribe
from streams.consumer.group import open_group
from streams.consumer.offsets import CommittedOffset
from streams.settings import KafkaSettings
from tests.gateway.samples import ALICE, change
from tests.support.kafka import create_topic, delete_topics


def write(kafka, prefix, rkeys, *, seconds_ago=0):
    producer = Producer({"bootstrap.servers": kafka})
    written = int((time.time() - seconds_ago) * 1000)
    for key, value in (change(ALICE, rkey) for rkey in rkeys):
        producer.produce(prefix + "events", value, key, timestamp=written)
    assert producer.flush(30) == 0


async def read(kafka, prefix):
    async with subscribe(kafka, group=prefix + "app", follow=False, topic_prefix=prefix) as events:
        return "".join([event.rkey async for event in events])


@pytest.mark.parametrize(
    ("read_to", "knows_time", "expected"),
    [(2, True, "cde"), (4, True, "cde"), (9, True, "cde"), (9, False, "abcde")],
)
async def test_what_took_the_offsets_of_a_lost_tail_is_read(
    kafka, prefix, caplog, read_to, knows_time, expected
):
    create_topic(kafka, prefix + "events")
    write(kafka, prefix, "ab", seconds_ago=60)
    write(kafka, prefix, "cde")
    newest = (time.time() - 50) * knows_time
    async with open_group(
        KafkaSettings(broker=kafka, topic_prefix=prefix), prefix + "app"
    ) as group:
        group.consumer.assign([group.at(0)])
        await group.commit({0: CommittedOffset(read=read_to, as_of=time.time(), newest=newest)})
    assert await read(kafka, prefix) == expected
    assert ("has lost its end" in caplog.text) == (read_to > 2)
    assert await read(kafka, prefix) == ""


@pytest.mark.parametrize("rebuilt", ["x", "uvwxyz"])
async def test_a_topic_that_is_rebuilt_under_a_running_consumer_is_read_whole(
    kafka, prefix, rebuilt
):
    create_topic(kafka, prefix + "events")
    write(kafka, prefix, "abc", seconds_ago=60)
    seen = ""
    async with (
        asyncio.timeout(40),
        subscribe(kafka, group=prefix + "app", topic_prefix=prefix, session_timeout=30) as events,
    ):
        async for event in events:
            seen += event.rkey
            if seen == "abc":  # with the loop held, so that the consumer sees nothing between
                delete_topics(kafka, prefix + "events")
                create_topic(kafka, prefix + "events")
                write(kafka, prefix, rebuilt)
            elif seen.endswith(rebuilt):
                break
    assert (seen[:3], seen[-len(rebuilt) :]) == ("abc", rebuilt)
