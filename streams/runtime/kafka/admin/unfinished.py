"""The mark of a deployment that `standpipe move` has begun to make, and has not finished."""

import asyncio
from collections.abc import Collection

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka.admin.configs import Rejection
from streams.runtime.kafka.topics import declared
from streams.settings import KafkaSettings

# An empty topic, which is made before the others and deleted once they have been checked.
MARK = "move-unfinished"

_DELETE_TIMEOUT = 60


async def is_marked(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> bool:
    return settings.topic_prefix + MARK in await admin.list_topics()


async def refuse_if_marked(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    if await is_marked(admin, settings):
        raise TopicsUnfit(
            f"The topics with the prefix {settings.topic_prefix!r} are half made, since a move to "
            "them has not finished: wait for it, or run the same `standpipe move` again."
        )


async def mark(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    topic = NewTopic(settings.topic_prefix + MARK, 1, 1)
    topic.replication_factor = settings.replication or -1  # which the constructor refuses
    for name, code, message in (await admin.create_topics([topic])).topic_errors:
        if code:
            raise _refused(Rejection(code, message), "Create", name)


async def unmark(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    await _delete(admin, settings, [MARK])


async def delete_half_made(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    """Delete a deployment's topics, but only if it is marked. The mark stays."""
    if await is_marked(admin, settings):
        await _delete(admin, settings, declared().topics)


async def _delete(
    admin: AIOKafkaAdminClient, settings: KafkaSettings, topics: Collection[str]
) -> None:
    names = {settings.topic_prefix + topic for topic in topics}
    for name, code in (await admin.delete_topics(sorted(names))).topic_error_codes:
        if code not in (0, errors.UnknownTopicOrPartitionError.errno):
            raise _refused(Rejection(code, None), "Delete", name)
    async with asyncio.timeout(_DELETE_TIMEOUT):
        while names.intersection(await admin.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def _refused(rejection: Rejection, operation: str, topic: str) -> TopicsUnfit:
    if rejection.forbidden:  # no role needs this, so `topics acls` does not list it
        return TopicsUnfit(f"A move needs {operation} on the topic {topic}: grant this login that.")
    return rejection.error(f"{operation.lower()} {topic}")
