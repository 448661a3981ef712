"""What a role says of its rows and messages, so that its partition count can change.

Each role has a `RULES` in `streams/ROLE/moving.py`. Most rows and messages belong to a key, and
follow it. The rest belong to a partition, and a new partition makes its own from those of its
*feeders*: the old partitions from which it takes over keys.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple, TypeVar

from streams.runtime.api.rows import SEP, Counters, Keyspace, Row, encode_row
from streams.runtime.api.scans import ScanCursor
from streams.runtime.api.step import Step, murmur2

R = TypeVar("R", bound=Row)

_SEP = SEP.encode()


class Resize(NamedTuple):
    """A role's partition count, before and after."""

    old: int
    new: int

    def owner(self, key: bytes) -> int:
        return murmur2(key) % self.new

    def heirs(self, old: int) -> range:
        """The new partitions that can get keys of an old one."""
        step = gcd(self.old, self.new)
        return range(old % step, self.new, step)

    def feeders(self, new: int) -> range:
        step = gcd(self.old, self.new)
        return range(new % step, self.old, step)


# Rows. A row's name is its key without the keyspace.


@dataclass(frozen=True)
class Placed:
    """A row that stays as it is. `to` gives its new partitions, from its name and its old one."""

    to: Callable[[Resize, bytes, int], Iterable[int]]


@dataclass(frozen=True)
class Merged:
    """A row of which each partition has its own. There are few enough to hold in memory.

    `merge` gets the values that the `sources` of a new partition have, if any does. With
    `unanimous`, the new partition has no such row unless they all do.
    """

    merge: Callable[[Sequence[bytes]], bytes]
    sources: Callable[[Resize, int], Collection[int]] = Resize.feeders
    unanimous: bool = False


def by_key(key_of: Callable[[bytes], bytes]) -> Placed:
    return Placed(lambda resize, name, _old: (resize.owner(key_of(name)),))


def greatest(model: type[R], rank: Callable[[R], float]) -> Merged:
    """The row that ranks highest stands for all."""
    return Merged(lambda values: max(values, key=lambda v: rank(model.model_validate_json(v))))


def combined(model: type[R], combine: Callable[[list[R]], R]) -> Merged:
    return Merged(lambda values: encode_row(combine([*map(model.model_validate_json, values)])))


def _one_scan(cursors: list[ScanCursor]) -> ScanCursor:
    return ScanCursor(
        at=max(cursor.at for cursor in cursors),
        after=min(cursor.after for cursor in cursors),
        again=max((each.again for each in cursors if each.again is not None), default=None),
    )


BY_FIRST_PART = by_key(lambda name: name.partition(_SEP)[0])
BY_LAST_PART = by_key(lambda name: name.rpartition(_SEP)[2])
# Only partition 0 has a use for it.
ON_FIRST = Placed(lambda _resize, _name, old: () if old else (0,))
# Every partition keeps the same from broadcasts, which must then be `first_only`.
AS_FIRST = Placed(lambda resize, _name, old: () if old else range(resize.new))
# The role does without it, or its `settle` makes it again.
DROPPED = Placed(lambda _resize, _name, _old: ())

UNION = Merged(lambda values: values[0])
# For `Counters`. Each old partition's part of a sum goes to one new partition.
HIGHEST = Merged(lambda values: max(values, key=lambda value: int(value[1:])))
SUMMED = Merged(
    lambda values: b"\1%d" % sum(int(value[1:]) for value in values),
    sources=lambda resize, new: range(new, resize.old, resize.new),
)
# For `Scans`: go on from the cursor that is furthest behind.
SCAN = combined(ScanCursor, _one_scan)
# For a timer that is about the partition. One with no subject always is.
EARLIEST = Merged(min)


# Messages that have yet to be handled. A rule gives the new partitions, each with the value.

MessageRule = Callable[[Resize, int, bytes | None, bytes], Iterable[tuple[int, bytes]]]


def keyed(resize: Resize, old: int, key: bytes | None, value: bytes) -> Iterable[tuple[int, bytes]]:
    """With no key it comes from another client, and the partition that gets it passes it on."""
    return [(old % resize.new if key is None else resize.owner(key), value)]


def broadcast(
    resize: Resize, old: int, _key: bytes | None, value: bytes
) -> Iterable[tuple[int, bytes]]:
    """A partition gets it from each feeder that had not handled it, so a repeat must be safe."""
    return [(new, value) for new in resize.heirs(old)]


def first_only(
    resize: Resize, old: int, _key: bytes | None, value: bytes
) -> Iterable[tuple[int, bytes]]:
    """A broadcast, of which every partition gets what partition 0 had not handled."""
    return [] if old else [(new, value) for new in range(resize.new)]


def asked_again(
    _resize: Resize, _old: int, _key: bytes | None, _value: bytes
) -> Iterable[tuple[int, bytes]]:
    """It speaks of an old partition, so it is dropped, and a `settle` calls for another."""
    return []


class Aftermath(NamedTuple):
    """What a role's `settle` is told."""

    resized: Collection[str]  # the roles whose count has changed
    configs_differed: bool  # some of this role's partitions had a newer configuration than others


@dataclass(frozen=True)
class MoveRules:
    """`rows` are by keyspace, `timers` by kind (a timer's name is its subject), `messages` by type.

    They apply if the count of any role in `depends_on` changes. `settle` then runs on each new
    partition's whole table, to count again what is counted and to ask again what was dropped.
    """

    depends_on: Collection[str]
    rows: Mapping[str, Placed | Merged]
    timers: Mapping[str, Placed | Merged]
    messages: Mapping[str, MessageRule]
    settle: Callable[[Step, Aftermath], None]
    # The configuration is the newest that any feeder had, unless a rule is given here.
    config: Placed | None = None


def queue_rules(name: str, rule: Placed) -> dict[str, Placed | Merged]:
    """For the three keyspaces of a `Queue`. Its `settle` must call `recount_queue`."""
    return {name: rule, f"{name}-rank": rule, f"{name}-depth": DROPPED}


def recount_queue(step: Step, name: str) -> None:
    lanes = (entry.partition(SEP)[0] for entry in names_in(step, f"{name}-rank"))
    set_counts(step, f"{name}-depth", Counter(lanes))


def names_in(step: Step, keyspace: str) -> Iterable[str]:
    return (name for name, _ in Keyspace(keyspace).items(step))


def set_counts(step: Step, keyspace: str, counts: Mapping[str, int], under: str = "") -> None:
    """Make `counts` all of a keyspace's counters that begin with `under`."""
    counters = Counters(keyspace)
    stored = counters.all(step, under)
    for name in stored.keys() | counts.keys():
        counters.add(step, name, counts.get(name, 0) - stored.get(name, 0))
