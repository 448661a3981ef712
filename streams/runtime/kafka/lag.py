"""How far another role is behind, from the offsets that it commits for its group."""

import asyncio
import logging
import time

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchRequest

from streams.runtime.kafka.clients import KAFKA_ERRORS

log = logging.getLogger(__name__)

_FRESH_FOR = 0.5
_TIMEOUT = 5


class Lags:
    """Asks at most twice a second for a topic. While Kafka is away, the last answer stands."""

    def __init__(self, consumer: AIOKafkaConsumer, prefix: str, counts: dict[str, int]) -> None:
        self._consumer = consumer
        self._prefix = prefix
        self._counts = counts
        self._known: dict[tuple[str, str], tuple[float, int]] = {}
        self._asking = asyncio.Lock()

    async def lag(self, role: str, topic: str) -> int:
        async with self._asking:
            at, lag = self._known.get((role, topic), (-_FRESH_FOR, 0))
            if time.monotonic() - at >= _FRESH_FOR:
                try:
                    async with asyncio.timeout(_TIMEOUT):
                        lag = await self._measure(role, topic)
                except KAFKA_ERRORS as error:
                    log.debug("The lag of %s on %s is not known: %r", role, topic, error)
                self._known[role, topic] = (time.monotonic(), lag)
            return lag

    async def _measure(self, role: str, topic: str) -> int:
        client, group, name = self._consumer._client, self._prefix + role, self._prefix + topic
        numbers = list(range(self._counts[topic]))
        sources = [TopicPartition(name, number) for number in numbers]
        coordinator = await client.coordinator_lookup(0, group)
        response = await client.send(coordinator, OffsetFetchRequest(group, [(name, numbers)]))
        stored = {}
        for _, partitions in response.topics:
            for number, offset, _, code in partitions:
                if code:
                    raise errors.for_code(code)
                stored[number] = offset
        first = await self._consumer.beginning_offsets(sources)
        ends = await self._consumer.end_offsets(sources)
        return sum(max(ends[s] - max(stored.get(s.partition, 0), first[s]), 0) for s in sources)
