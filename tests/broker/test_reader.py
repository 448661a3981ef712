"""Other tests trust the independent reader, so it is checked here."""

from confluent_kafka import Producer

from tests.support.kafka import TopicReader, create_topic


def test_reader_sees_all_that_is_committed_and_nothing_else(kafka, prefix):
    topic = f"{prefix}mixed"
    with TopicReader(kafka, topic) as reader:
        assert reader.read() == []
        create_topic(kafka, topic, partitions=2)
        producer = Producer({"bootstrap.servers": kafka, "transactional.id": prefix})
        producer.init_transactions(60)

        def write(value):
            producer.begin_transaction()
            producer.produce(topic, value, partition=1)
            producer.flush(60)

        write(b"aborted")
        producer.abort_transaction(60)
        write(b"committed")
        producer.commit_transaction(60)
        write(b"open")
        assert [record.value for record in reader.wait_for(len)] == [b"committed"]

        producer.commit_transaction(60)
        records = reader.wait_for(lambda records: len(records) > 1)
        assert [record.value for record in records] == [b"committed", b"open"]
