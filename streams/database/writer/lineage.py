"""Is this the deployment, and the very log, that the database was filled from?"""

import secrets
import zlib
from collections.abc import Iterable
from contextlib import aclosing

from streams.consumer.feed import topic_identity
from streams.database import positions, schema
from streams.database.engines.session import SqlSession
from streams.database.engines.thread import SessionThread
from streams.database.errors import DatabaseRefused
from streams.database.positions import StoredPosition
from streams.runtime.cluster.control import CONFIG_TOPIC
from streams.runtime.kafka import clients
from streams.runtime.kafka.clients import Record
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.reader import Offsets, read_all
from streams.settings import KafkaSettings

DEPLOYMENT, TOPIC = "deployment", "topic"  # in `standpipe_meta`
# In `config`. Each id has a key of its own, so that two who make one at once are both right.
KEY = "deployment/"


def checksum(message: Record) -> int:
    return zlib.crc32(message.value or b"", zlib.crc32(message.key or b""))


async def stable_ends(logs: PartitionLogs) -> Offsets:
    extents = await logs.extents(["events"])
    if not extents:
        raise clients.KafkaError("the events topic does not exist")
    return {number: extent.stable for (_, number), extent in sorted(extents.items())}


async def is_same_log(logs: PartitionLogs, ends: Offsets, places: Iterable[StoredPosition]) -> bool:
    """Whether each partition still has the last message that was read, and none after it.

    Compaction may have removed that message, days later. Reading all again is then only slow.
    """
    for place in places:
        if ends.get(place.partition, -1) < max(place.next_offset, place.refill_to or 0):
            return False
        last = (place.last_offset, place.last_timestamp, place.last_checksum)
        expected, found = [last] if place.last_offset >= 0 else [], []
        source, start = ("events", place.partition), max(place.last_offset, 0)
        async with aclosing(logs.read(source, start, place.next_offset)) as batches:
            async for batch in batches:
                found += [(each.offset, each.timestamp, checksum(each)) for each in batch[:2]]
                if len(found) > 1:
                    break
        if found != expected:
            return False
    return True


async def claim(settings: KafkaSettings, database: SessionThread, logs: PartitionLogs) -> str:
    """Make the tables and mark them as this deployment's, or raise `DatabaseRefused`.

    Returns the id with which they are marked.
    """
    await database.call(schema.create)
    meta = await database.call(schema.meta)
    known = await deployment_ids(settings)
    theirs = meta.get(DEPLOYMENT)
    if theirs is None:
        ours = known[0] if known else await _publish(settings, secrets.token_hex(16))
        return await database.call(_mark, ours)
    if theirs not in known:
        # The config topic may have lost the id, which the log itself then shows.
        ends, places = await stable_ends(logs), await database.call(positions.read)
        topic = await topic_identity(settings, len(ends))
        if meta.get(TOPIC, topic) != topic or not await is_same_log(logs, ends, places.values()):
            raise refusal(await database.call(lambda session: session.name))
        await _publish(settings, theirs)
    return theirs


async def deployment_ids(settings: KafkaSettings) -> list[str]:
    # Uncommitted, so that a change of configuration that hangs hides nothing behind it.
    found = await read_all(settings, CONFIG_TOPIC, isolation_level="read_uncommitted")
    keys = ((each.key or b"").decode(errors="replace") for each in found)
    return [key.removeprefix(KEY) for key in keys if key.startswith(KEY)]


def refusal(name: str) -> DatabaseRefused:
    return DatabaseRefused(
        f"The database {name} belongs to another deployment: name another, or run "
        "\"DELETE FROM standpipe_meta WHERE name = 'deployment'\" in it to have its records "
        "replaced by this one's."
    )


async def _publish(settings: KafkaSettings, deployment: str) -> str:
    async with clients.producer(settings) as producer:
        topic = settings.topic_prefix + CONFIG_TOPIC
        await producer.send_and_wait(topic, b"{}", (KEY + deployment).encode(), partition=0)
    return deployment


def _mark(session: SqlSession, deployment: str) -> str:
    with session.transaction():
        schema.lock(session)
        deployment = schema.meta(session).get(DEPLOYMENT, deployment)
        schema.set_meta(session, DEPLOYMENT, deployment)
    return deployment
