"""Makes Kafka's topics match `topics.yaml`. It never deletes a record or changes a count."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.metadata import MetadataRequest

from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka import clients
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.topics import declared, holds_state, overrides, partition_counts
from streams.settings import KafkaSettings

_SET_ON_TOPIC = 1  # the source of a setting that is not inherited from the broker
_SETTLE_TIMEOUT = 60
# Lowering one of these lets Kafka remove what it would have kept. -1 is no limit.
_KEEPING = ("retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms")


@dataclass(frozen=True)
class TopicChange:
    topic: str  # whole, with the prefix
    action: Literal["create", "configure"]
    detail: str
    partitions: int
    config: Mapping[str, str]  # all of the topic's own settings afterwards

    def __str__(self) -> str:
        return f"{self.action} {self.topic}: {self.detail}"


@dataclass
class Plan:
    counts: dict[str, int]  # partitions, by topic without the prefix
    changes: list[TopicChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # differences that are left as they are


async def check(settings: KafkaSettings) -> dict[str, int]:
    """Each topic's partition count. Raises `TopicsUnfit` if one is missing or has changed."""
    async with _session(settings) as admin:
        existing = await _existing(admin, settings)
    counts = partition_counts(settings, {name: len(parts) for name, parts in existing.items()})
    if missing := [name for name in counts if name not in existing]:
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
        await _refuse_if_lost(admin, settings)
        return await _plan(admin, settings)


async def apply(settings: KafkaSettings, *, rebuild: bool = False) -> Plan:
    """Make the changes, and return them once every partition has a leader. Safe to race.

    Only with `rebuild` does it make a topic again whose content a deployment has lost.
    """
    async with _session(settings) as admin:
        await (_clear_lost if rebuild else _refuse_if_lost)(admin, settings)
        planned = await _plan(admin, settings)
        await _create(admin, settings, [c for c in planned.changes if c.action == "create"])
        await _configure(admin, [c for c in planned.changes if c.action == "configure"])
        async with asyncio.timeout(_SETTLE_TIMEOUT):
            while not await _settled(admin, settings):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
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
        configs = await _configs(admin, [settings.topic_prefix + name for name in existing])
        policies = (configs.get(settings.topic_prefix + name, {}) for name in names)
        return [
            n for n, c in zip(names, policies, strict=True) if c.get("cleanup.policy") != "compact"
        ]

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
        _raise_for(code, None, f"delete the empty topic {name}, which has the wrong settings")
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


async def _plan(admin: AIOKafkaAdminClient, settings: KafkaSettings) -> Plan:
    chosen = overrides(settings)
    if settings.min_isr and settings.replication and settings.min_isr > settings.replication:
        raise TopicsUnfit(
            f"--min-isr {settings.min_isr} is above --replication {settings.replication}, "
            "so no write could succeed."
        )
    existing = await _existing(admin, settings)
    result = Plan(partition_counts(settings, {name: len(each) for name, each in existing.items()}))
    configs = await _configs(admin, [settings.topic_prefix + name for name in existing])
    for name, topic in declared().topics.items():
        whole, count = settings.topic_prefix + name, result.counts[name]
        wanted = topic.config() | chosen[name]
        if whole not in configs:
            replicas = f", {settings.replication} replicas" if settings.replication else ""
            kind = (
                "compacted" if topic.compact else f"kept {int(wanted['retention.ms']) / 36e5:g} h"
            )
            detail = f"{count} partition{'s' * (count > 1)}{replicas}, {kind}"
            result.changes.append(TopicChange(whole, "create", detail, count, wanted))
            continue
        current = configs[whole]
        if differing := _differences(whole, current, wanted, chosen[name], result.notes):
            detail = ", ".join(
                f"{k} {current.get(k, 'unset')} -> {v}" for k, v in differing.items()
            )
            result.changes.append(
                TopicChange(whole, "configure", detail, count, current | differing)
            )
        replicas_now = len(existing[name][0]["replicas"])
        if settings.replication not in (None, replicas_now):
            result.notes.append(
                f"{whole} keeps its {replicas_now} replicas, not {settings.replication}: "
                "Kafka's own reassignment tool changes that."
            )
        if settings.min_isr and settings.min_isr > replicas_now:
            raise TopicsUnfit(f"--min-isr is above the {replicas_now} replicas that {whole} has.")
    return result


def _differences(
    topic: str,
    current: Mapping[str, str],
    wanted: Mapping[str, str],
    chosen: Mapping[str, str],
    notes: list[str],
) -> dict[str, str]:
    """The settings to change. A topic keeps less than it did only if the user asks by name."""
    differing = {}
    for name, value in wanted.items():
        now = current.get(name)
        if now == value:
            continue
        if name == "cleanup.policy" and (now or "delete") != value:
            raise TopicsUnfit(
                f"Topic {topic} has cleanup.policy={now or 'delete'} where {value} is needed, and "
                "changing that can destroy data: if the topic is Standpipe's, set it with Kafka's "
                "own tools; if not, choose another --topic-prefix."
            )
        if now and name in _KEEPING and name not in chosen and _limit(value) < _limit(now):
            notes.append(
                f"{topic} keeps {name}={now}, since {value} would remove data sooner: "
                "--topic-config lowers it."
            )
        else:
            differing[name] = value
    return differing


def _limit(value: str) -> float:
    return float("inf") if int(value) < 0 else int(value)


async def _configs(admin: AIOKafkaAdminClient, topics: list[str]) -> dict[str, dict[str, str]]:
    """Each topic's own settings. One that the broker asked has not heard of yet is left out."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    configs = {}
    for response in await admin.describe_configs(resources) if resources else ():
        for code, message, _, topic, entries in response.resources:
            if code != errors.UnknownTopicOrPartitionError.errno:
                _raise_for(code, message, f"describe {topic}")
                configs[topic] = {e[0]: e[1] for e in entries if e[3] == _SET_ON_TOPIC}
    return configs


async def _create(
    admin: AIOKafkaAdminClient, settings: KafkaSettings, changes: list[TopicChange]
) -> None:
    if not changes:
        return
    topics = [NewTopic(c.topic, c.partitions, 1, topic_configs=dict(c.config)) for c in changes]
    for topic in topics:
        topic.replication_factor = settings.replication or -1  # which the constructor refuses
    for name, code, message in (await admin.create_topics(topics)).topic_errors:
        if code != errors.TopicAlreadyExistsError.errno:
            _raise_for(code, message, f"create {name}")


async def _configure(admin: AIOKafkaAdminClient, changes: list[TopicChange]) -> None:
    if not changes:
        return
    resources = [ConfigResource(ConfigResourceType.TOPIC, c.topic, dict(c.config)) for c in changes]
    for response in await admin.alter_configs(resources):
        for code, message, _, name in response.resources:
            _raise_for(code, message, f"configure {name}")


def _raise_for(code: int, message: str | None, what: str) -> None:
    if code:
        cause = (message or errors.for_code(code).message).rstrip(".")
        raise TopicsUnfit(f"Kafka refused to {what}: {cause}.")
