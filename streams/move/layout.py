"""Turns a deployment's stream into the content of its new topics. No Kafka here."""

import secrets
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from streams.move.errors import MoveRefused
from streams.move.events import EventRouter
from streams.move.image import DeploymentManifest, renamed_groups
from streams.move.merge import BATCH_BYTES, BATCH_RECORDS
from streams.move.rules import Resize
from streams.move.tables import MovedRole, Repartitioner
from streams.runtime.api.rows import encode_row
from streams.runtime.api.step import Output
from streams.runtime.engine.tables.changelog import CHECKPOINT, CheckpointRecord, LocalTable
from streams.runtime.kafka.reader import Record
from streams.runtime.kafka.topics import changelog_of, declared

Shares = list[list[Record]]  # by partition


class Layout:
    """Pass every batch through `place`, and then write the `remainder`.

    `partitions` has each role's new count. Tables that must change are folded in `scratch`.
    """

    def __init__(
        self,
        manifest: DeploymentManifest,
        roles: Mapping[str, MovedRole],
        partitions: Mapping[str, int],
        prefix: str,
        scratch: LocalTable,
    ) -> None:
        old = manifest.partitions
        if unknown := (manifest.spans.keys() - declared().topics) | (old.keys() ^ roles.keys()):
            raise MoveRefused(
                f"The source has {min(unknown)!r}, which this release does not know: "
                "move it with the release that made it."
            )
        self.counts = declared().counts(partitions)
        self.events = EventRouter(
            Resize(old["repos"], partitions["repos"]),
            {name: place.offsets for name, place in manifest.groups.items()},
        )
        self._roles, self._partitions = roles, partitions
        self._renamed = renamed_groups(manifest.prefix, prefix)
        self._repartitioners = {
            name: Repartitioner(moved, old, partitions, scratch)
            for name, moved in roles.items()
            if any(old[role] != partitions[role] for role in moved.rules.depends_on)
        }

    def place(self, topic: str, records: list[Record]) -> Shares:
        """What is to be written to each partition of the same topic."""
        if topic == "events":
            return self.events.route(records)
        if topic == "consumer-groups":
            return [[replace(each, key=self._rename(each.key or b"")) for each in records]]

        shares: Shares = [[] for _ in range(self.counts[topic])]
        role = declared().topics[topic].role or ""
        repartitioner = self._repartitioners.get(role)
        if repartitioner is None:
            for record in records:
                shares[record.partition].append(record)
        elif topic == changelog_of(role):
            repartitioner.fold(records)
        else:
            for record in records:
                for number, value in repartitioner.route(record) if record.value else ():
                    shares[number].append(replace(record, value=value))
        return shares

    def remainder(self, now: float) -> Iterator[tuple[str, Shares]]:
        """The new tables, what they call for, and the checkpoints."""
        for role, repartitioner in self._repartitioners.items():
            topic = changelog_of(role)
            for number in range(self._partitions[role]):
                yield from self._batched(repartitioner.settle(number, now), now)
                rows = repartitioner.rows(number)
                yield from self._batched(((topic, number, *row, ()) for row in rows), now)
        yield from self._batched(self._checkpoints(now), now)

    def _rename(self, key: bytes) -> bytes:
        group, _, rest = key.rpartition(b"/")
        renamed = self._renamed.get(group.decode(errors="replace"))
        return key if renamed is None else b"%b/%b" % (renamed.encode(), rest)

    def _checkpoints(self, now: float) -> Iterator[Output]:
        """Inputs are read from their start. A new id has workers throw away their old tables."""
        for name, (role, _) in self._roles.items():
            for number in range(self._partitions[name]):
                record = CheckpointRecord(changelog_id=secrets.token_hex(8), newest=now)
                if role.own_topic:
                    record.ends = {role.own_topic.name: {number: self.events.ends[number]}}
                yield changelog_of(name), number, CHECKPOINT, encode_row(record), ()

    def _batched(self, outputs: Iterable[Output], now: float) -> Iterator[tuple[str, Shares]]:
        topics: dict[str, Shares] = {}
        timestamp, count, size = int(now * 1000), 0, 0
        for topic, number, key, value, headers in outputs:
            if topic not in topics:
                topics[topic] = [[] for _ in range(self.counts[topic])]
            topics[topic][number].append(Record(number, 0, timestamp, key, value, headers))
            count, size = count + 1, size + len(value or b"")
            if count >= BATCH_RECORDS or size >= BATCH_BYTES:
                yield from topics.items()
                topics, count, size = {}, 0, 0
        yield from topics.items()
