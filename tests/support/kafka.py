"""Reading and writing Kafka with librdkafka, which shares no code with the product's client."""

import json
import logging
import time
import uuid
from dataclasses import dataclass

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from tests.support.waiting import wait_until

TIMEOUT = 60
MAX_MESSAGE = 16 * 1024 * 1024


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes]
    partition: int
    offset: int
    timestamp: int

    def json(self):
        """The value, parsed; None for a tombstone."""
        return None if self.value is None else json.loads(self.value)


def _config(bootstrap, overrides):
    return {"bootstrap.servers": bootstrap, "logger": logging.getLogger("rdkafka"), **overrides}


def admin(bootstrap, **config):
    return AdminClient(_config(bootstrap, config))


def create_topic(bootstrap, topic, partitions=1, config=None):
    """Create a topic with the broker's default replication, and wait for its leaders."""
    client = admin(bootstrap)
    request = NewTopic(topic, partitions, config=config or {})
    client.create_topics([request])[topic].result(TIMEOUT)

    def led():
        found = client.list_topics(topic, TIMEOUT).topics[topic].partitions.values()
        return sum(partition.leader >= 0 for partition in found) == partitions

    wait_until(led, what=f"the leaders of {topic}")


def topic_config(bootstrap, topic):
    """Every setting that is in force."""
    client = admin(bootstrap)
    (found,) = client.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in found.result(TIMEOUT).items()}


def configure_topic(bootstrap, topic, config):
    """Change some settings as Kafka's own tools do, and wait until they are in force."""
    client, texts = admin(bootstrap), {name: str(value) for name, value in config.items()}
    entries = [
        ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in texts.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    client.incremental_alter_configs([resource])[resource].result(TIMEOUT)
    wait_until(lambda: texts.items() <= topic_config(bootstrap, topic).items(), what="the settings")


def delete_group(bootstrap, group):
    """Have Kafka forget a group, as it does when its offsets expire."""
    client = admin(bootstrap)
    client.delete_consumer_groups([group])[group].result(TIMEOUT)


def delete_topics(bootstrap, prefix):
    """Delete every topic whose name begins with `prefix`."""
    client = admin(bootstrap)
    names = [name for name in client.list_topics(timeout=TIMEOUT).topics if name.startswith(prefix)]
    if names:
        for deleted in client.delete_topics(names).values():
            deleted.exception(TIMEOUT)  # the test may just have deleted it itself


def produce(bootstrap, topic, pairs, partition=None, headers=None, **config):
    """Write (key, value) pairs, partitioned as Java clients do, and wait until they are stored."""
    defaults = {
        "partitioner": "murmur2_random",
        "enable.idempotence": True,
        "message.max.bytes": MAX_MESSAGE,
        "queue.buffering.max.messages": 0,
    }
    producer = Producer(_config(bootstrap, defaults | config))
    where = {} if partition is None else {"partition": partition}
    outcomes = []
    for key, value in pairs:
        producer.produce(
            topic,
            value,
            key,
            headers=headers or {},
            on_delivery=lambda error, _: outcomes.append(error),
            **where,
        )
    assert producer.flush(TIMEOUT) == 0, f"the broker did not take every record for {topic}"
    if error := next(filter(None, outcomes), None):
        raise KafkaException(error)


class TopicReader:
    """A `read_committed` reader of a whole topic, which need not exist yet."""

    def __init__(self, bootstrap, topic, **config):
        defaults = {
            "group.id": f"reader-{uuid.uuid4()}",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 50,
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 50,
        }
        self.topic = topic
        self.records = []
        self._consumer = Consumer(_config(bootstrap, defaults | config))
        self._reached = {}

    def read(self):
        """Every record committed so far, in offset order within each partition."""
        if not self._reached and not self._assign():
            return []
        ends = {
            partition: wait_until(lambda p=partition: self._stable_end(p), what="a leader")[0]
            for partition in self._reached
        }
        deadline = time.monotonic() + TIMEOUT
        while any(self._reached[partition] < end for partition, end in ends.items()):
            assert time.monotonic() < deadline, f"{self.topic} ends at {ends}, not {self._reached}"
            for message in self._consumer.consume(10_000, 0.02):
                self._take(message)
        return list(self.records)

    def wait_for(self, condition, timeout=60, what=None):
        """Read until `condition(records)` holds, and return the records."""
        wait_until(lambda: condition(self.read()), timeout, what or f"records in {self.topic}")
        return list(self.records)

    def close(self):
        self._consumer.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _assign(self):
        partitions = self._consumer.list_topics(self.topic, TIMEOUT).topics[self.topic].partitions
        self._reached = dict.fromkeys(partitions, 0)
        self._consumer.assign([TopicPartition(self.topic, p, OFFSET_BEGINNING) for p in partitions])
        return bool(partitions)

    def _stable_end(self, partition):
        """The last stable offset in a 1-tuple, or None while the partition has no leader."""
        try:
            offsets = self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), 5)
        except KafkaException:
            return None
        return offsets and offsets[1:]

    def _take(self, message):
        error = message.error()
        if error is None:
            self._reached[message.partition()] = message.offset() + 1
            self.records.append(
                Record(
                    message.key(),
                    message.value(),
                    dict(message.headers() or ()),
                    message.partition(),
                    message.offset(),
                    message.timestamp()[1],
                )
            )
        elif error.code() == KafkaError._PARTITION_EOF:
            # Markers and aborted records leave holes, so only this tells that the end is reached.
            self._reached[message.partition()] = message.offset()
        elif error.fatal():
            raise KafkaException(error)


def read_topic(bootstrap, topic, **config):
    """Every committed record of a topic; none if it does not exist."""
    with TopicReader(bootstrap, topic, **config) as reader:
        return reader.read()
