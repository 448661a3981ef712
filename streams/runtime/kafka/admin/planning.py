"""Working out what would make Kafka's topics match `topics.yaml`, and doing it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.metadata import MetadataRequest

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka.admin import configs, redpanda, replicas
from streams.runtime.kafka.admin.configs import Rejection, TopicConfig
from streams.runtime.kafka.admin.negotiation import Configs, Negotiation, cannot_do_without, some
from streams.runtime.kafka.topics import declared, limit, overrides, partition_counts
from streams.settings import KafkaSettings

# Lowering one of these lets Kafka remove what it would have kept.
_KEEPING = ("retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms")

# The partitions of each declared topic that exists, by its name without the prefix.
Existing = Mapping[str, list[dict[str, Any]]]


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
    # Differences that are left as they are. Each is a sentence, with its remedy after a colon.
    notes: list[str] = field(default_factory=list)


class Planner:
    """`plan`, and then perhaps `carry_out` and `review`. Each may raise `TopicsUnfit`."""

    def __init__(self, admin: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
        if settings.min_isr and settings.replication and settings.min_isr > settings.replication:
            raise TopicsUnfit(
                f"--min-isr {settings.min_isr} is above --replication {settings.replication}, "
                "so no write could succeed."
            )
        self._admin = admin
        self._settings = settings
        self._prefix = prefix = settings.topic_prefix
        self._topics = {prefix + name: topic for name, topic in declared().topics.items()}
        self._chosen = {prefix + name: each for name, each in overrides(settings).items()}
        self._negotiation = Negotiation(self._chosen)
        self._brokers: list[int] = []
        self._redpanda = False
        self._replicas = replicas.BROKERS_DEFAULT  # of new topics
        self._counts: dict[str, int] = {}
        self._current: dict[str, TopicConfig] = {}
        self._kept: list[str] = []  # notes on settings that are not lowered
        self._to_create: Configs = {}
        self._to_configure: Configs = {}

    async def plan(self, existing: Existing) -> Plan:
        """The broker is asked whether it would take each change."""
        found = {name: len(partitions) for name, partitions in existing.items()}
        self._counts = partition_counts(self._settings, found)
        cluster = (await self._admin._send_request(MetadataRequest([], False))).to_object()
        self._brokers = [broker["node_id"] for broker in cluster["brokers"]]
        self._redpanda = redpanda.is_redpanda(cluster.get("cluster_id"))
        self._current = await configs.describe(self._admin, self._whole(existing))
        for name, partitions in existing.items():
            if (self._settings.min_isr or 0) > (count := len(partitions[0]["replicas"])):
                raise TopicsUnfit(
                    f"--min-isr is above the {count} replicas that {self._prefix}{name} has."
                )
        self._to_configure = {t: change for t in self._current if (change := self._differences(t))}
        self._to_create = await self._new_topics(
            [t for t in self._topics if t not in self._current]
        )
        await self._agree(validate_only=True)
        return Plan(self._counts, self._changes(), self._notes(existing))

    async def carry_out(self) -> list[TopicChange]:
        """A broker may still refuse what it had no objection to, so the changes can differ."""
        await self._agree(validate_only=False)
        return self._changes()

    async def review(self, existing: Existing) -> list[str]:
        """The notes once every topic exists. A broker may take a setting and then ignore it."""
        made = await configs.describe(self._admin, self._to_create)
        self._current |= made
        for topic, (in_force, _) in made.items():
            for name, value in self._topics[topic].config().items():
                if name not in in_force:
                    self._negotiation.unmet[name].setdefault(topic, None)
                elif name == "cleanup.policy" and in_force[name] != value:
                    raise cannot_do_without(topic, name, value, f"it chose {in_force[name]}")
        for name in redpanda.LOCAL:  # what is in force tells now
            self._negotiation.unmet.pop(name, None)
        return self._notes(existing)

    def _whole(self, existing: Existing) -> dict[str, list[dict[str, Any]]]:
        return {self._prefix + name: partitions for name, partitions in existing.items()}

    async def _new_topics(self, topics: list[str]) -> Configs:
        if not topics:
            return {}
        broker = await configs.describe_broker(self._admin, self._brokers[0])
        # Asked, and not counted: a broker that is down is not listed, and yet can take replicas.
        for candidate in replicas.candidates(self._settings, broker):
            self._replicas = candidate
            rejection = (await self._create({topics[0]: {}}, True)).get(topics[0])
            if not rejection or not self._about_replicas(rejection):
                break
        wanted = {}
        for topic in topics:
            chosen, declaration = self._chosen[topic], self._topics[topic]
            wanted[topic] = declaration.config()
            if not self._redpanda:
                wanted[topic] |= replicas.in_sync(self._replicas, broker)
            elif declaration.compact:
                wanted[topic] |= redpanda.for_new_compacted_topic(chosen)
            wanted[topic] |= chosen
        return wanted

    def _about_replicas(self, rejection: Rejection) -> bool:
        if rejection.code == errors.InvalidReplicationFactorError.errno:
            return True
        too_few_brokers = self._replicas > len(self._brokers)
        return too_few_brokers or "replication" in rejection.cause.lower()

    def _differences(self, topic: str) -> dict[str, str]:
        """The settings to change. A topic keeps less than it did only if the user asks by name."""
        (in_force, own), chosen = self._current[topic], self._chosen[topic]
        differing = {}
        for name, value in (self._topics[topic].config() | chosen).items():
            now = in_force.get(name)
            if now == value:
                continue
            if name == "cleanup.policy":
                raise TopicsUnfit(
                    f"Topic {topic} has cleanup.policy={now} where {value} is needed, and changing "
                    "that can destroy data: if the topic is Standpipe's, set it with Kafka's own "
                    "tools; if not, choose another --topic-prefix."
                )
            if self._redpanda and name == "min.insync.replicas":
                continue
            if now is None and name not in chosen:
                self._negotiation.unmet[name][topic] = None
            elif name in own and self._lowers(topic, name, value):
                self._kept.append(
                    f"{topic} keeps {name}={now}, since {value} would remove data sooner: "
                    "--topic-config lowers it."
                )
            else:
                differing[name] = value
        if self._topics[topic].compact and redpanda.keeps_deleted_records(in_force):
            differing.pop("delete.retention.ms", None)  # which Redpanda refuses there
        return differing

    def _lowers(self, topic: str, name: str, value: str) -> bool:
        if name not in _KEEPING or name in self._chosen[topic]:
            return False
        return limit(value) < limit(self._current[topic].in_force[name])

    async def _agree(self, *, validate_only: bool) -> None:
        agree = partial(self._negotiation.agree, validate_only=validate_only)
        self._to_create = await agree(self._create, "create", self._to_create)
        agreed = await agree(partial(configs.alter, self._admin), "configure", self._to_configure)
        self._to_configure = {}
        for topic, config in agreed.items():
            in_force, own = self._current[topic]
            # The broker's nearest limit may be what the topic has already, or less.
            if news := {
                name: value
                for name, value in config.items()
                if value != in_force.get(name)
                and not (name in own and self._lowers(topic, name, value))
            }:
                self._to_configure[topic] = news

    async def _create(self, wanted: Configs, validate_only: bool) -> dict[str, Rejection]:
        topics = [
            NewTopic(topic, self._count(topic), 1, topic_configs=dict(config))
            for topic, config in wanted.items()
        ]
        for topic in topics:
            topic.replication_factor = self._replicas  # the constructor refuses -1
        response = await self._admin.create_topics(topics, validate_only=validate_only)
        return {
            topic: Rejection(code, message)
            for topic, code, message in response.topic_errors
            if code not in (0, errors.TopicAlreadyExistsError.errno)
        }

    def _count(self, topic: str) -> int:
        return self._counts[topic.removeprefix(self._prefix)]

    def _changes(self) -> list[TopicChange]:
        changes = []
        for topic in self._topics:
            count = self._count(topic)
            if (config := self._to_create.get(topic)) is not None:
                detail = ", ".join(self._traits(topic, config))
                changes.append(TopicChange(topic, "create", detail, count, config))
            elif config := self._to_configure.get(topic):
                in_force, own = self._current[topic]
                steps = (f"{k} {in_force.get(k, 'unset')} -> {v}" for k, v in config.items())
                changes.append(
                    TopicChange(topic, "configure", ", ".join(steps), count, {**own, **config})
                )
        return changes

    def _traits(self, topic: str, config: Mapping[str, str]) -> Iterator[str]:
        count = self._count(topic)
        yield f"{count} partition{'s' * (count > 1)}"
        if self._replicas > 0:
            yield f"{self._replicas} replica{'s' * (self._replicas > 1)}"
        if "min.insync.replicas" in config and not self._redpanda:
            yield f"{config['min.insync.replicas']} in sync"
        if self._topics[topic].compact:
            yield "compacted"
        elif "retention.ms" in config:
            yield f"kept {limit(config['retention.ms']) / 36e5:g} h"

    def _notes(self, existing: Existing) -> list[str]:
        in_force = {topic: each.in_force for topic, each in self._current.items()}
        copies = {
            topic: replicas.Copies(
                min(len(each["replicas"]) for each in partitions), in_force[topic]
            )
            for topic, partitions in self._whole(existing).items()
            if topic in in_force
        }
        notes = [
            *self._kept,
            *self._negotiation.notes(in_force),
            *replicas.notes(self._settings, len(self._brokers), copies),
        ]
        if tiered := [
            topic
            for topic, config in in_force.items()
            if self._topics[topic].compact and redpanda.keeps_deleted_records(config)
        ]:
            notes.append(redpanda.tiered_note(some(tiered)))
        if self._redpanda and self._settings.min_isr:
            notes.append(
                "Redpanda ignores --min-isr, since each write waits for most of the replicas: "
                "leave it out."
            )
        return notes
