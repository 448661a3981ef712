"""Makes Kafka's topics match `topics.yaml`. It never deletes a record or changes a count."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.metadata import MetadataRequest

from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.admin import configs, unfinished
from streams.runtime.kafka.admin.planning import Plan, Planner, TopicChange
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.topics import GROUPS_TOPIC, declared, holds_state, partition_counts
from streams.settings import KafkaSettings

__all__ = ["Plan", "TopicChange", "apply", "check", "plan"]

_SETTLE_TIMEOUT = 60


async def check(settings: KafkaSettings) -> dict[str, int]:
    """Each topic's partition count. Raises `TopicsUnfit` if one is missing or has changed."""
    async with _session(settings) as admin:
        await unfinished.refuse_if_marked(admin, settings)
        existing = await _existing(admin, settings)
    counts = partition_counts(settings, {name: len(parts) for name, parts in existing.items()})
    if missing := [name for name in counts if name not in (*existing, GROUPS_TOPIC)]:
        others = f" (and {len(missing) - 1} more)" if missing[1:] else ""
        command = "rebuild" if existing and any(map(holds_state, missing)) else "apply"
        raise TopicsUnfit(
            f"Topic {settings.topic_prefix}{missing[0]}{others} does not exist: "
            f"run `standpipe topics {command}` with the same --broker and --topic-prefix."
        )
    return counts


async def plan(settings: KafkaSettings) -> Plan:
    """What `apply` would do."""
    async with _session(settings) as admin:
        await unfinished.refuse_if_marked(admin, settings)
        await _refuse_if_lost(admin, settings)
        return await Planner(admin, settings).plan(await _existing(admin, settings))


async def apply(settings: KafkaSettings, *, rebuild: bool = False, moving: bool = False) -> Plan:
    """Make the changes, and return them once every partition has a leader. Safe to race.

    Only with `rebuild` does it make a topic again whose content a deployment has lost, and only
    with `moving` does it touch the target of a move that has not finished.
    """
    async with _session(settings) as admin:
        if not moving:
            await unfinished.refuse_if_marked(admin, settings)
        await (_clear_lost if rebuild else _refuse_if_lost)(admin, settings)
        planner = Planner(admin, settings)
        planned = await planner.plan(await _existing(admin, settings))
        planned.changes = await planner.carry_out()
        async with asyncio.timeout(_SETTLE_TIMEOUT):
            while not await _settled(admin, settings):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        planned.notes = await planner.review(await _existing(admin, settings))
        return planned


@asynccontextmanager
async def _session(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    try:
        async with clients.admin(settings) as admin:
            yield admin
    except (errors.KafkaError, OSError) as error:
        raise BrokerUnreachable(
            f"The Kafka broker at {settings.broker} did not finish answering about topics "
            f"({error!r}): try again."
        ) from error


async def _existing(
    admin: AIOKafkaAdminClient, settings: KafkaSettings, node: int | None = None
) -> dict[str, list[dict[str, Any]]]:
    """The partitions of each declared topic that exists."""
    names = [settings.topic_prefix + name for name in declared().topics]
    response = await admin._send_request(MetadataRequest(names, False), node)
    found = {}
    for topic in response.to_object()["topics"]:
        if topic["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise TopicsUnfit(
                f"This login may not see {topic['topic']}: "
                "grant what `standpipe topics acls` lists."
            )
        if topic["partitions"]:
            found[topic["topic"].removeprefix(settings.topic_prefix)] = topic["partitions"]
    return found


async def _lost(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> list[str]:
    """The topics with state that a deployment in use lacks.

    One that is empty and not compacted counts too: a broker may make such for whoever asks.
    """
    names = [name for name in declared().topics if holds_state(name)]

    async def unfit() -> list[str]:
        existing = await _existing(admin, settings)
        found = await configs.describe(admin, [settings.topic_prefix + name for name in existing])
        fit = {
            topic for topic, each in found.items() if each.own.get("cleanup.policy") == "compact"
        }
        return [name for name in names if settings.topic_prefix + name not in fit]

    if len(await unfit()) in (0, len(names)):
        return []
    async with PartitionLogs(settings) as logs, asyncio.timeout(_SETTLE_TIMEOUT):
        while True:
            try:
                used = {topic for (topic, _), e in (await logs.extents(names)).items() if e.end}
                break
            except errors.KafkaError as error:
                if not clients.is_retriable(error):
                    raise
                await asyncio.sleep(0.1)
    # Asked again, since whoever has just made the topics wrote to them only afterwards.
    return [name for name in await unfit() if name not in used] if used - {"events"} else []


async def _refuse_if_lost(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    if lost := await _lost(admin, settings):
        names = ", ".join(settings.topic_prefix + name for name in lost)
        subject = f"Topics {names} have" if lost[1:] else f"Topic {names} has"
        raise TopicsUnfit(
            f"{subject} been deleted, and the deployment's other topics count on what was there: "
            "run `standpipe topics rebuild` with the same --data-dir, or --broker and "
            "--topic-prefix."
        )


async def _clear_lost(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
    """Remove the empty topics that stand in the place of lost ones."""
    in_the_way = (await _existing(admin, settings)).keys() & await _lost(admin, settings)
    if not in_the_way:
        return
    response = await admin.delete_topics([settings.topic_prefix + name for name in in_the_way])
    for name, code in response.topic_error_codes:
        if code:
            cause = configs.Rejection(code, None).cause
            raise TopicsUnfit(
                f"Kafka refused to delete the empty topic {name}, which has the wrong settings "
                f"({cause}): delete it with Kafka's own tools."
            )
    async with asyncio.timeout(_SETTLE_TIMEOUT):
        while in_the_way & (await _existing(admin, settings)).keys():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def _settled(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> bool:
    """Whether every broker knows of every topic, since a worker may ask any of them."""
    for broker in (await admin.describe_cluster())["brokers"]:
        try:
            existing = await _existing(admin, settings, broker["node_id"])
        except (errors.NodeNotReadyError, errors.KafkaConnectionError):
            continue
        # Whoever won a race may have asked for other counts.
        counts = partition_counts(settings, {name: len(each) for name, each in existing.items()})
        led = all(part["leader"] >= 0 for parts in existing.values() for part in parts)
        if len(existing) < len(counts) or not led:
            return False
    return True
