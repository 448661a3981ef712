"""How many copies a new topic gets, and which existing topics have too few."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streams.runtime.kafka.admin.negotiation import some
from streams.settings import KafkaSettings

REPLICAS = 3
IN_SYNC = 2
BROKERS_DEFAULT = -1


class Copies(NamedTuple):
    """Of an existing topic."""

    replicas: int  # of the partition that has fewest
    in_force: Mapping[str, str]


def candidates(settings: KafkaSettings, broker: Mapping[str, str]) -> list[int]:
    """Replication factors to ask for, best first. `broker` has its settings, if they are known."""
    if settings.replication:
        return [settings.replication]
    best = max(REPLICAS, settings.min_isr or 0, int(broker.get("default.replication.factor", 0)))
    return [*(n for n in (best, 2) if n >= (settings.min_isr or 0)), BROKERS_DEFAULT]


def in_sync(replicas: int, broker: Mapping[str, str]) -> dict[str, str]:
    """What a new topic is told, unless the user has chosen. A stricter default stands."""
    wanted = replicas >= REPLICAS and int(broker.get("min.insync.replicas", 1)) <= IN_SYNC
    return {"min.insync.replicas": str(IN_SYNC)} if wanted else {}


def notes(settings: KafkaSettings, brokers: int, topics: Mapping[str, Copies]) -> Iterator[str]:
    """Topics that are less safe than the cluster allows, unless the user has asked for that."""

    def named(found: list[str]) -> str:
        return some(sorted(found, key=lambda topic: not topic.endswith("events")))

    enough = settings.replication or (REPLICAS if brokers >= REPLICAS else 1)
    if few := [topic for topic, each in topics.items() if each.replicas < enough]:
        yield (
            f"There are fewer than {enough} replicas of {named(few)}, so losing a broker can stop "
            "Standpipe or lose data: add replicas with kafka-reassign-partitions.sh, or "
            "`standpipe move` to new topics."
        )
    if settings.replication and (
        many := [topic for topic, each in topics.items() if each.replicas > enough]
    ):
        yield (
            f"There are more than {enough} replicas of {named(many)}, and they stay: "
            "kafka-reassign-partitions.sh changes that."
        )
    # Redpanda does not list the setting: its writes always wait for most of the replicas.
    if not settings.min_isr and (
        lax := [
            topic
            for topic, each in topics.items()
            if each.replicas >= REPLICAS and each.in_force.get("min.insync.replicas") == "1"
        ]
    ):
        yield (
            f"A write to {named(lax)} counts once a single replica has it, and can be lost with "
            f"that broker: run `standpipe topics apply --min-isr {IN_SYNC}`."
        )
    if unclean := [
        topic
        for topic, each in topics.items()
        if each.replicas > 1 and each.in_force.get("unclean.leader.election.enable") == "true"
    ]:
        yield (
            f"A replica that lacks the latest writes may become the leader of {named(unclean)}: "
            "set unclean.leader.election.enable=false with Kafka's own tools."
        )
