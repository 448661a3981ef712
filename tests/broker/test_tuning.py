import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from streams.broker.server import Broker
from tests.support.kafka import create_topic
from tests.support.kafka_servers import PATIENT
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_records_markers_and_the_coordinators_state_are_synced_at_once(tmp_path):
    """Kafka notes in this file the offset below which it has synced each partition."""
    checkpoint = tmp_path / "data" / "recovery-point-offset-checkpoint"
    properties = {
        **PATIENT,
        "log.flush.offset.checkpoint.interval.ms": "100",
        "log.initial.task.delay.ms": "0",
    }
    with Broker(tmp_path, small=True, properties=properties) as broker:
        create_topic(broker.bootstrap, "kept")
        client = {"bootstrap.servers": broker.bootstrap}
        producer = Producer(client | {"transactional.id": "writer"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce("kept", b"record")
        producer.commit_transaction(60)
        consumer = Consumer(client | {"group.id": "reader"})
        consumer.commit(offsets=[TopicPartition("kept", 0, 1)], asynchronous=False)
        consumer.close()

        # A record and its marker; a commit; a producer, and its transaction's three states.
        synced = {"kept 0 2", "__consumer_offsets 0 1", "__transaction_state 0 4"}
        wait_until(lambda: synced <= set(checkpoint.read_text().splitlines()), 30, "the syncs")
