"""For how long a compacted topic really keeps a deletion, whoever set that."""

import asyncio
import logging
import time
from functools import cache

from aiokafka import errors

from streams.runtime.kafka import clients, topics
from streams.runtime.kafka.admin import configs
from streams.settings import KafkaSettings

log = logging.getLogger(__name__)

FRESH_FOR = 60


async def life_in_force(settings: KafkaSettings, name: str) -> float:
    """Seconds, or `math.inf`, for a topic named without the prefix.

    A login that may not read the topic's settings gets what Standpipe's own ask for, and a warning.
    Raises one of `clients.KAFKA_ERRORS`.
    """
    topic = settings.topic_prefix + name
    try:
        async with clients.admin(settings) as admin:
            found = await configs.describe(admin, [topic])
    except configs.TopicForbidden:
        _warn_once(topic)
        return topics.tombstone_life(settings, name)
    if topic not in found:
        raise errors.UnknownTopicOrPartitionError(topic)
    told = found[topic].in_force.get("delete.retention.ms")
    return topics.limit(told) / 1000 if told else topics.tombstone_life(settings, name)


@cache
def _warn_once(topic: str) -> None:
    log.warning(
        "This login may not read the settings of %s, so a shorter delete.retention.ms there would "
        "go unnoticed: allow it DescribeConfigs on that topic.",
        topic,
    )


class TombstoneLife:
    """`life_in_force`, for what runs for long. Call `refresh` before relying on `seconds`."""

    def __init__(self, settings: KafkaSettings, name: str) -> None:
        self.seconds = topics.tombstone_life(settings, name)
        self._settings = settings
        self._name = name
        self._read_at: float | None = None

    async def refresh(self) -> float:
        """Ask at most once a minute. Only the first answer is needed; later, the last stands."""
        if self._read_at is None:
            self.seconds = await self._first()
        elif time.monotonic() - self._read_at < FRESH_FOR:
            return self.seconds
        else:
            try:
                self.seconds = await life_in_force(self._settings, self._name)
            except clients.KAFKA_ERRORS as error:
                log.debug("The settings of %s are not known: %r", self._name, error)
        self._read_at = time.monotonic()
        return self.seconds

    async def _first(self) -> float:
        """The broker asked may be the last to hear of a new topic."""
        deadline = time.monotonic() + clients.REQUEST_TIMEOUT
        while True:
            try:
                return await life_in_force(self._settings, self._name)
            except errors.KafkaError as error:
                if not clients.is_retriable(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.2)
