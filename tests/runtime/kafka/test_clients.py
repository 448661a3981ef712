import asyncio
import gc
import logging

import pytest
import uvloop
from aiokafka import AIOKafkaProducer, errors
from aiokafka.consumer.fetcher import PartitionRecords
from confluent_kafka import Producer

from streams.broker.ports import free_port
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import read_all
from streams.settings import Settings
from tests.support.kafka import create_topic, produce, read_topic
from tests.support.waiting import async_wait_until


@pytest.mark.parametrize("client", [clients.consumer, clients.producer, clients.admin])
async def test_an_absent_broker_is_named(client):
    broker = f"127.0.0.1:{free_port()}"
    with pytest.raises(BrokerUnreachable, match=rf"{broker} \(connection refused\)"):
        async with client(Settings(broker=broker)):
            pass


def test_a_certificate_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "ca").write_text("not a certificate")
    for option in ("broker_ca_file", "broker_cert_file"):
        with pytest.raises(ConfigurationError, match=option.replace("_", "-")):
            clients.connection(Settings(broker="127.0.0.1:1", **{option: tmp_path / "ca"}))


async def test_reading_a_missing_topic_says_how_to_make_it(kafka, prefix):
    with pytest.raises(TopicsUnfit, match="topics apply"):
        await read_all(Settings(broker=kafka, topic_prefix=prefix), "missing")


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
async def test_each_compression_is_read_by_an_independent_client(kafka, prefix, compression):
    topic, value = prefix + "packed", b"again and " * 50_000
    create_topic(kafka, topic)
    async with clients.producer(Settings(broker=kafka, compression=compression)) as producer:
        await producer.send_and_wait(topic, value)
    assert [record.value for record in read_topic(kafka, topic)] == [value]


async def test_our_consumers_return_light_records(kafka, prefix):
    create_topic(kafka, prefix + "few")
    produce(kafka, prefix + "few", [(b"a", b"1"), (b"b", None)], headers={"h": b"x"})
    assert await read_all(Settings(broker=kafka, topic_prefix=prefix), "few") == [
        clients.Record(0, each.offset, each.timestamp, each.key, each.value, [("h", b"x")])
        for each in read_topic(kafka, prefix + "few")
    ]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_of_the_failures_that_nobody_awaits_only_aiokafkas_go_unreported(run, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("asyncio"), "filters", [clients._is_news])

    async def fail():
        for error in (errors.KafkaConnectionError("theirs"), ValueError("ours")):
            asyncio.get_running_loop().create_future().set_exception(error)
        await asyncio.wait([asyncio.create_task(AIOKafkaProducer.stop(None))])  # fails in its code
        gc.collect()

    gc.collect()
    caplog.clear()
    run(fail())
    assert [str(each.exc_info[1]) for each in caplog.records if each.name == "asyncio"] == ["ours"]


@pytest.mark.slow
async def test_a_consumer_reads_past_a_marker_that_compaction_has_emptied(own_broker, monkeypatch):
    broker = own_broker.bootstrap
    eager = {"segment.ms": "100", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0.01"}
    create_topic(broker, "a.compacted", config={"cleanup.policy": "compact", **eager})
    producers = [Producer({"bootstrap.servers": broker, "transactional.id": "one"}) for _ in "ab"]
    producers[0].init_transactions(60)
    producers[0].begin_transaction()
    producers[0].produce("a.compacted", b"fenced", b"key")
    producers[0].flush(60)
    producers[1].init_transactions(60)

    patched, empty = PartitionRecords._contains_abort_marker, []

    def watched(records, batch):
        markers = list(batch)
        empty.append(not markers)
        return patched(records, iter(markers))

    monkeypatch.setattr(PartitionRecords, "_contains_abort_marker", watched)

    async def read_past_one():
        produce(broker, "a.compacted", [(b"key", b"kept")])
        records = await read_all(Settings(broker=broker, topic_prefix="a."), "compacted")
        assert {record.value for record in records} == {b"kept"}
        return any(empty)

    await async_wait_until(read_past_one, 120)
