import pytest
from aiokafka.consumer.fetcher import PartitionRecords
from confluent_kafka import Producer

from streams.broker.ports import free_port
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, TopicsUnfit
from streams.runtime.kafka import clients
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
        await clients.read_all(Settings(broker=kafka), prefix + "missing")


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
async def test_each_compression_is_read_by_an_independent_client(kafka, prefix, compression):
    topic, value = prefix + "packed", b"again and " * 50_000
    create_topic(kafka, topic)
    async with clients.producer(Settings(broker=kafka, compression=compression)) as producer:
        await producer.send_and_wait(topic, value)
    assert [record.value for record in read_topic(kafka, topic)] == [value]


@pytest.mark.slow
async def test_a_consumer_reads_past_a_marker_that_compaction_has_emptied(own_broker, monkeypatch):
    broker = own_broker.bootstrap
    eager = {"segment.ms": "100", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0.01"}
    create_topic(broker, "compacted", config={"cleanup.policy": "compact", **eager})
    producers = [Producer({"bootstrap.servers": broker, "transactional.id": "one"}) for _ in "ab"]
    producers[0].init_transactions(60)
    producers[0].begin_transaction()
    producers[0].produce("compacted", b"fenced", b"key")
    producers[0].flush(60)
    producers[1].init_transactions(60)

    patched, empty = PartitionRecords._contains_abort_marker, []

    def watched(records, batch):
        markers = list(batch)
        empty.append(not markers)
        return patched(records, iter(markers))

    monkeypatch.setattr(PartitionRecords, "_contains_abort_marker", watched)

    async def read_past_one():
        produce(broker, "compacted", [(b"key", b"kept")])
        records = await clients.read_all(Settings(broker=broker), "compacted")
        assert {record.value for record in records} == {b"kept"}
        return any(empty)

    await async_wait_until(read_past_one, 120)
