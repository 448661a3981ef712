"""Agreeing on topics' settings with a broker that does not take them all.

No list of services is kept, since their limits change: the broker is asked, and what it refuses is
moved to the limit that it names, or left out. This has no I/O of its own.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from aiokafka import errors

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka.admin import redpanda
from streams.runtime.kafka.admin.configs import Rejection

Configs = Mapping[str, Mapping[str, str]]  # by whole topic name
# Makes or changes topics, or with `True` only asks whether that would do.
Ask = Callable[[Configs, bool], Awaitable[dict[str, Rejection]]]

_ABOUT_SETTINGS = {
    errors.InvalidConfigurationError.errno,
    errors.PolicyViolationError.errno,
    errors.InvalidRequestError.errno,
}
# A time or size in a refusal. A smaller number is something else, or no limit worth having.
_LIMIT = re.compile(r"(?<![\w.-])\d{7,18}\b")

# What would go wrong without each setting that Standpipe cannot do without.
NEEDED = {
    "cleanup.policy": "records and tables would expire, or queues would never shrink",
    "max.message.bytes": "the largest records and frames could not be written",
}
_SEGMENTS = "Kafka may free disk later, and keep a deleted record's bytes for longer"
# What it costs to do without each of the others.
_LOST = {
    "segment.bytes": _SEGMENTS,
    "segment.ms": _SEGMENTS,
    "retention.ms": "a role that is down for longer than the broker keeps its input needs a sweep, "
    "and loses the orders given meanwhile",
    "retention.bytes": "the broker's own cap on a partition's size holds instead",
    "min.compaction.lag.ms": "a consumer that is behind may get only the latest version of a "
    "record, and not each change",
    "max.compaction.lag.ms": "a deleted record's bytes may stay for longer",
    "delete.retention.ms": "deletes stay visible for the broker's own time, and a consumer or "
    "table that is away for longer must start afresh",
    "min.insync.replicas": "the broker decides how many replicas must have each write",
}


@dataclass
class Negotiation:
    """`chosen` are the settings that the user asked for, which are never given up."""

    chosen: Configs
    # For each setting that was refused or is ignored: the topics, and what each has instead.
    unmet: defaultdict[str, dict[str, str | None]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    async def agree(self, ask: Ask, verb: str, wanted: Configs, *, validate_only: bool) -> Configs:
        """The settings that the broker took. Raises `TopicsUnfit`."""
        agreed = {topic: dict(config) for topic, config in wanted.items()}
        asking, moved = dict(agreed), set[tuple[str, str]]()
        while asking and (rejected := await ask(asking, validate_only)):
            asking = {}
            for topic, rejection in rejected.items():
                if rejection.forbidden and validate_only:
                    continue  # one who may only look can still see the plan
                config = asking[topic] = agreed[topic]
                name = await _culprit(ask, topic, config, rejection)
                if name is None or name in self.chosen.get(topic, ()):
                    raise rejection.error(f"{verb} {topic}")
                if name in NEEDED:
                    raise cannot_do_without(topic, name, config[name], rejection.cause)
                nearest = None if (topic, name) in moved else _nearest(config[name], rejection)
                moved.add((topic, name))
                self.unmet[name][topic] = nearest
                if nearest:
                    config[name] = nearest
                else:
                    del config[name]
        return agreed

    def notes(self, in_force: Configs) -> Iterator[str]:
        """What is lost, in one sentence for each setting."""
        for name, topics in self.unmet.items():
            if name in _LOST:
                first = min(topics, key=lambda topic: not topic.endswith("events"))
                instead = topics[first] or in_force.get(first, {}).get(name)
                has = f" (it has {instead})" if instead else ""
                yield (
                    f"The broker does not take Standpipe's {name} for {some([first, *topics])}"
                    f"{has}, so {_LOST[name]}: only a broker that allows it changes that."
                )
        if tiered := [topic for name in redpanda.LOCAL for topic in self.unmet.get(name, ())]:
            yield redpanda.tiered_note(some(tiered))


def cannot_do_without(topic: str, name: str, value: str, cause: str) -> TopicsUnfit:
    return TopicsUnfit(
        f"The broker does not take {name}={value} for {topic} ({cause}), without which "
        f"{NEEDED[name]}: have its operator allow that, or use another broker."
    )


def some(topics: Collection[str]) -> str:
    first, *others = dict.fromkeys(topics)
    return f"{first} and {len(others)} more" if others else first


async def _culprit(
    ask: Ask, topic: str, config: Mapping[str, str], rejection: Rejection
) -> str | None:
    """The setting that the refusal names first, or else the first that is refused when added."""
    if rejection.code not in _ABOUT_SETTINGS:
        return None
    words: list[str] = re.findall(r"[a-z]+(?:\.[a-z]+)+", rejection.cause)
    if words and words[0] in config:
        return words[0]
    trial: dict[str, str] = {}
    if await ask({topic: trial}, True):
        return None
    for name in sorted(config, key=lambda name: name not in NEEDED):
        trial[name] = config[name]
        if await ask({topic: trial}, True):
            return name
    return None


def _nearest(value: str, rejection: Rejection) -> str | None:
    limits = {int(found) for found in _LIMIT.findall(rejection.cause) if found != value}
    if not (limits and value.removeprefix("-").isdecimal()):
        return None
    return str(max(limits) if value == "-1" else min(limits, key=lambda n: abs(n - int(value))))
