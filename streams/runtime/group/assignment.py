"""Which worker owns each partition, and which stand by. Pure: the group's leader runs it.

A partition stays where it is, and one with no owner goes to a worker with a warm copy, whatever
that does to the balance. Balance comes later: the worker that should have a partition first follows
it as a standby, and calls for another rebalance once it is warm. So nothing waits for a cold
restore while a warm copy exists.
"""

from collections import Counter
from collections.abc import Mapping

from pydantic import ConfigDict, Field

from streams.runtime.api.rows import Row


class Assignment(Row):
    """What one worker is given. `epoch` rises with each assignment."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    epoch: int = 0
    active: frozenset[int] = frozenset()
    standby: frozenset[int] = frozenset()
    # Standbys that are to be its own once they are warm.
    warming: frozenset[int] = Field(
        default=frozenset(), validation_alias="awaited", serialization_alias="awaited"
    )
    alone: bool = False  # the group has no other member


class MemberMetadata(Row):
    """What a worker brings to a rebalance."""

    epoch: int = 0
    active: frozenset[int] = frozenset()
    warm: frozenset[int] = frozenset()
    stored: frozenset[int] = frozenset()  # on its disk, however old


def assign(
    metadata: Mapping[str, MemberMetadata], partitions: int, standbys: int
) -> dict[str, Assignment]:
    epoch = max(each.epoch for each in metadata.values())
    members = sorted(metadata)

    def distance(member: str, partition: int) -> int:
        """0 for the owner, 1 for a warm copy, 2 for any copy, 3 for none."""
        reported = metadata[member]
        if reported.epoch == epoch:  # one that missed a rebalance has missed more than it knows
            if partition in reported.active:
                return 0
            if partition in reported.warm:
                return 1
        return 2 if partition in reported.stored else 3

    owners: dict[int, str] = {}
    load = Counter(dict.fromkeys(members, 0))
    for partition in sorted(range(partitions), key=lambda p: min(distance(m, p) for m in members)):
        _, _, owners[partition] = min((distance(m, partition), load[m], m) for m in members)
        load[owners[partition]] += 1

    warming: dict[int, str] = {}  # by partition: the member that is to own it once it is warm
    while max(load.values()) - (least := min(load.values())) > 1:
        _, _, partition, target = min(
            (distance(member, partition), -load[owner], partition, member)
            for partition, owner in owners.items()
            if load[owner] > least + 1 and partition not in warming
            for member in members
            if load[member] == least
        )
        load[owners[partition]] -= 1
        load[target] += 1
        if distance(target, partition) <= 1 or distance(owners[partition], partition) > 1:
            owners[partition] = target
        else:
            warming[partition] = target

    standby: dict[str, set[int]] = {member: set() for member in members}
    for partition, owner in sorted(owners.items()):
        others = [m for m in members if m not in (owner, warming.get(partition))]
        others.sort(key=lambda m: (distance(m, partition), len(standby[m])))
        for member in others[:standbys]:
            standby[member].add(partition)

    assignments = {}
    for member in members:
        warm_ups = frozenset(p for p, target in warming.items() if target == member)
        assignments[member] = Assignment(
            epoch=epoch + 1,
            active=frozenset(p for p, owner in owners.items() if owner == member),
            standby=warm_ups | standby[member],
            warming=warm_ups,
            alone=len(members) == 1,
        )
    return assignments
