"""`topics.yaml` as objects, and the Kafka settings that follow from it."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, PositiveInt

from streams.runtime.errors import TopicsUnfit
from streams.settings import KafkaSettings

# The largest batch that a topic takes: the largest message, with room for its headers.
MAX_BATCH = 8 << 20
# Only consumers use it, and a deployment of an earlier release lacks it.
GROUPS_TOPIC = "consumer-groups"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Duration = Annotated[int, BeforeValidator(lambda text: int(text[:-1]) * _UNITS[text[-1]])]


class _Declared(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Compaction(_Declared):
    after: Duration
    within: Duration
    tombstones: Duration


class Topic(_Declared):
    """One entry of `topics.yaml`, whose comments explain the fields. Times are in seconds."""

    role: str | None = None
    key: str
    message: str
    writers: tuple[str, ...]
    readers: tuple[str, ...]
    retention: Duration | None = None
    max_bytes: ByteSize | None = None
    compact: Compaction | None = None

    def config(self) -> dict[str, str]:
        """The topic's Kafka settings."""
        config: dict[str, object] = {"max.message.bytes": MAX_BATCH}
        if self.compact:
            config |= {
                "cleanup.policy": "compact",
                "min.compaction.lag.ms": self.compact.after * 1000,
                "max.compaction.lag.ms": self.compact.within * 1000,
                "delete.retention.ms": self.compact.tombstones * 1000,
                "segment.bytes": 128 << 20,
            }
        else:
            config |= {
                "cleanup.policy": "delete",
                "retention.ms": self.retention * 1000 if self.retention else -1,
                "retention.bytes": int(self.max_bytes or -1),
                # Only closed segments are removed, so they must be small beside the limits.
                "segment.bytes": 128 << 20,
                "segment.ms": (self.retention or 7 * 86400) * 1000 // 4,
            }
        return {name: str(value) for name, value in config.items()}


class Declaration(_Declared):
    format: Literal[1]
    partitions: dict[str, PositiveInt]
    topics: dict[str, Topic]

    def counts(self, by_role: Mapping[str, int]) -> dict[str, int]:
        """Each topic's partition count, given each role's."""
        return {name: by_role[t.role] if t.role else 1 for name, t in self.topics.items()}


@cache
def declared() -> Declaration:
    package = Path(__file__).parents[2]
    in_wheel = package / "topics.yaml"
    path = in_wheel if in_wheel.exists() else package.parent / "topics.yaml"
    return Declaration.model_validate(yaml.safe_load(path.read_bytes()))


def changelog_of(role: str) -> str:
    return f"{role}-state-changelog"


def holds_state(name: str) -> bool:
    """Whether a topic has what nothing writes again by itself, so that an empty one will not do."""
    return name not in ("owners", GROUPS_TOPIC) and declared().topics[name].compact is not None


def overrides(settings: KafkaSettings) -> dict[str, dict[str, str]]:
    """The Kafka settings that the user chose, for each topic."""
    shared = {"min.insync.replicas": str(settings.min_isr)} if settings.min_isr else {}
    chosen = {name: dict(shared) for name in declared().topics}
    for item, value in settings.topic_config.items():
        topic, _, name = item.partition(":")
        if topic not in chosen or not name:
            raise TopicsUnfit(
                f"--topic-config {item[:80]!r} must be TOPIC:NAME=VALUE, with TOPIC one of "
                f"{', '.join(chosen)}."
            )
        if name == "cleanup.policy":
            raise TopicsUnfit(f"--topic-config cannot change {item}: that would lose data.")
        if name.endswith((".ms", ".bytes")) and not value.removeprefix("-").isdecimal():
            raise TopicsUnfit(f"--topic-config {item} must be a whole number, not {value[:80]!r}.")
        chosen[topic][name] = value
    return chosen


def partition_counts(settings: KafkaSettings, existing: Mapping[str, int]) -> dict[str, int]:
    """Each topic's count: the one asked for, else that of the role's topics, else the default.

    Raises `TopicsUnfit` if a topic in `existing` has another.
    """
    declaration = declared()
    by_role = dict(declaration.partitions)
    for role in by_role:
        # The changelog comes first: it is the count that the stored rows were placed by.
        names = [changelog_of(role), *(n for n, t in declaration.topics.items() if t.role == role)]
        by_role[role] = next((existing[n] for n in names if n in existing), by_role[role])
    by_role.update(settings.partitions.items())
    counts = declaration.counts(by_role)
    for name, count in counts.items():
        if existing.get(name, count) != count:
            raise TopicsUnfit(_changed_count(settings, name, existing[name], count))
    return counts


def _changed_count(settings: KafkaSettings, name: str, found: int, wanted: int) -> str:
    role = declared().topics[name].role
    keep = f"keep --partitions {role}={found}, or " if role in settings.partitions else ""
    return (
        f"Topic {settings.topic_prefix}{name} has {found} partitions where {wanted} are wanted, "
        "and a count cannot change in place, which would part each key from its state: "
        f"{keep}copy the deployment with `standpipe move --partitions` and a new --to-topic-prefix."
    )


def tombstone_life(settings: KafkaSettings, name: str) -> float:
    """Seconds for which we ask a topic to keep a deletion. `admin.tombstones` has the truth."""
    config = declared().topics[name].config() | overrides(settings)[name]
    return limit(config["delete.retention.ms"]) / 1000


def limit(value: str) -> float:
    """A setting's time or size. -1 is no limit."""
    return math.inf if int(value) < 0 else int(value)
