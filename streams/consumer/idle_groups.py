"""Remembering how long a group has been away, after Kafka has forgotten the group.

Kafka drops the offsets of a group that has had no member for a week, by default, and with them the
time up to which it has seen every delete. So that time is also kept in a compacted topic. Offsets
are not: a group that has lost them reads from the start, which is also right if it was deleted on
purpose.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Literal

from aiokafka import errors
from pydantic import BaseModel, ValidationError

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import read_all
from streams.runtime.kafka.topics import GROUPS_TOPIC
from streams.settings import KafkaSettings

log = logging.getLogger(__name__)

_UNUSABLE = (TopicsUnfit, errors.TopicAuthorizationFailedError)


class LastSeen(BaseModel):
    """The value under GROUP/PARTITION: the `as_of` of a commit."""

    v: Literal[1] = 1
    as_of: float


class Absences:
    """One group's times. Without the topic, or the right to use it, it warns and keeps none."""

    def __init__(self, settings: KafkaSettings, group: str) -> None:
        self._settings = settings
        self._group = group
        self._topic = settings.topic_prefix + GROUPS_TOPIC
        self._written: dict[int, float] = {}

    async def oldest(self, partitions: int) -> float | None:
        """The time up to which the group had seen every delete, if it has ever committed."""
        keys = {self._key(number) for number in range(partitions)}
        try:
            records = await read_all(self._settings, GROUPS_TOPIC)
        except _UNUSABLE:
            _warn_once(self._topic)
            return None
        times = []
        for value in {each.key: each.value for each in records if each.key in keys}.values():
            with suppress(ValidationError):
                times.append(LastSeen.model_validate_json(value or b"").as_of)
        return min(times, default=None)

    async def note(self, times: Mapping[int, float], within: float = 0) -> None:
        """Keep each partition's time, unless the one that is kept is `within` seconds of it."""
        news = {n: at for n, at in times.items() if abs(at - self._written.get(n, 0)) > within}
        if not news:
            return
        try:
            # Idempotence would take a right that a consumer's login may lack.
            async with clients.producer(
                self._settings, enable_idempotence=False, acks="all"
            ) as producer:
                await clients.partition_count(producer, self._topic)
                for number, at in news.items():
                    value = LastSeen(as_of=at).model_dump_json().encode()
                    await producer.send_and_wait(self._topic, value, self._key(number), partition=0)
        except _UNUSABLE:
            _warn_once(self._topic)
        self._written |= news

    def _key(self, partition: int) -> bytes:
        return f"{self._group}/{partition}".encode()


@cache
def _warn_once(topic: str) -> None:
    log.warning(
        "Cannot use the topic %s, so a group whose offsets expire will not be told that it has "
        "missed deletes: run `standpipe topics apply`, and allow this login Read and Write on it.",
        topic,
    )
