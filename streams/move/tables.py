"""One role's tables and unhandled messages, shared out among other partitions. No Kafka here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from streams.messages import Configure
from streams.move.errors import MoveRefused
from streams.move.rules import (
    EARLIEST,
    Aftermath,
    Merged,
    MoveRules,
    Placed,
    Resize,
    keyed,
)
from streams.runtime.api.role import Role
from streams.runtime.api.rows import encode_row
from streams.runtime.api.step import Incoming, Item, Output, Step
from streams.runtime.engine.mending import MENDING, Mending
from streams.runtime.engine.tables.changelog import LocalTable
from streams.runtime.kafka.reader import Record
from streams.runtime.kafka.topics import declared
from streams.scope import Config

_CONFIG = b"config/"
_BY_TIME, _BY_SUBJECT = b"timer", b"timer-of"
# The old end of `events` means nothing in the new partition.
_MENDING = Merged(
    lambda values: encode_row(
        Mending(since=min(Mending.model_validate_json(value).since for value in values))
    )
)


class MovedRole(NamedTuple):
    """All that a move knows of a role."""

    role: Role
    rules: MoveRules


class _Typed(Struct):
    type: str


_decode_type = json.Decoder(_Typed).decode


class _Section:
    """One partition's table, within a store that holds many."""

    def __init__(self, store: LocalTable, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix

    def get(self, key: bytes) -> bytes | None:
        return self._store.get(self._prefix + key)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        skip = len(self._prefix)
        for key, value in self._store.scan(self._prefix + prefix, start and self._prefix + start):
            yield key[skip:], value

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        self._store.write({self._prefix + key: value for key, value in changes.items()})


class Repartitioner:
    """Give it the whole changelog, then `settle` each new partition and take its `rows`.

    `old` and `new` are the counts of all roles. The new tables are folded in `store`.
    """

    def __init__(
        self, moved: MovedRole, old: Mapping[str, int], new: Mapping[str, int], store: LocalTable
    ) -> None:
        self._role, self._rules = moved
        name = self._role.name
        self._resize = Resize(old[name], new[name])
        self._resized = {role for role in new if new[role] != old[role]}
        self._counts = declared().counts(new)
        self._store = store
        self._prefixes = [f"{name} {number} ".encode() for number in range(new[name])]
        self._row_rules = {keyspace.encode(): rule for keyspace, rule in self._rules.rows.items()}
        self._row_rules[MENDING.prefix[:-1]] = _MENDING
        self._timer_rules = {kind.encode(): rule for kind, rule in self._rules.timers.items()}
        self._configs: dict[int, bytes] = {}
        self._merging: defaultdict[bytes, dict[int, bytes]] = defaultdict(dict)

    def fold(self, changelog: Iterable[Record]) -> None:
        changes: dict[bytes, bytes | None] = {}
        resize, prefixes = self._resize, self._prefixes
        for record in changelog:
            key, value, old = record.key or b"", record.value, record.partition
            if key == _CONFIG and value:
                self._configs[old] = value
            rule, name = self._rule_for(key)
            if isinstance(rule, Placed):
                for new in rule.to(resize, name, old):
                    changes[prefixes[new] + key] = value
            elif rule and value is not None:
                self._merging[key][old] = value
            elif rule and (values := self._merging.get(key)):
                values.pop(old, None)
                if not values:
                    del self._merging[key]
        self._store.write(changes)

    def route(self, message: Record) -> Iterable[tuple[int, bytes]]:
        """The new partitions of a message that has yet to be handled, each with its value."""
        where = self._resize, message.partition, message.key
        value = message.value or b""
        try:
            return self._rules.messages.get(_decode_type(value).type, keyed)(*where, value)
        except (DecodeError, ValueError, RecursionError):
            # A frame, a page or a bare DID; or something that a worker will dead-letter.
            return keyed(*where, value)

    def settle(self, partition: int, now: float) -> list[Output]:
        """Finish a new partition's table, and return the messages that this calls for."""
        table = _Section(self._store, self._prefixes[partition])
        table.write(self._merged(partition))
        step = Step(
            table,
            role=self._role.name,
            partition=partition,
            partitions=self._counts,
            now=now,
            watermarks=dict.fromkeys(self._role.handlers, 0.0),
            memo={},
        )
        if self._rules.config is None:
            self._adopt_configs(step)
        differed = len({self._configs.get(old) for old in range(self._resize.old)}) > 1
        self._rules.settle(step, Aftermath(self._resized, differed))
        table.write(step.changes)
        return step.outputs

    def rows(self, partition: int) -> Iterator[Item]:
        return _Section(self._store, self._prefixes[partition]).scan(b"")

    def _rule_for(self, key: bytes) -> tuple[Placed | Merged | None, bytes]:
        """A row's rule and its name. One with no rule here is made again from others."""
        keyspace, _, name = key.partition(b"/")
        if rule := self._row_rules.get(keyspace):
            return rule, name
        if key == _CONFIG:
            return self._rules.config, name
        if keyspace not in (_BY_TIME, _BY_SUBJECT):
            raise self._unknown("rows", keyspace)
        kind, _, subject = (name.partition(b" ")[2] if keyspace == _BY_TIME else name).partition(
            b" "
        )
        if kind not in self._timer_rules:
            raise self._unknown("timers", kind)
        rule = self._timer_rules[kind] if subject else EARLIEST
        return None if keyspace == _BY_TIME and isinstance(rule, Merged) else rule, subject

    def _unknown(self, what: str, kind: bytes) -> MoveRefused:
        return MoveRefused(
            f"The {self._role.name} table has {what} of the kind "
            f"{kind[:40].decode(errors='replace')!r}, which this release cannot repartition: "
            "move it with the release that last ran it."
        )

    def _merged(self, partition: int) -> dict[bytes, bytes | None]:
        rows: dict[bytes, bytes | None] = {}
        for key, by_partition in self._merging.items():
            rule, _ = self._rule_for(key)
            assert isinstance(rule, Merged)
            sources = rule.sources(self._resize, partition)
            values = [by_partition[old] for old in sources if old in by_partition]
            if not values or (rule.unanimous and len(values) < len(sources)):
                continue
            rows[key] = value = rule.merge(values)
            keyspace, _, name = key.partition(b"/")
            if keyspace == _BY_SUBJECT:
                rows[b"%b/%b %b" % (_BY_TIME, value[1:], name)] = b"\1"
        return rows

    def _adopt_configs(self, step: Step) -> None:
        """Begin with the oldest feeder's configuration, and let the role act on each newer one."""
        stored = {self._configs.get(old, b"{}") for old in self._resize.feeders(step.partition)}
        oldest, *newer = sorted(stored, key=lambda v: Config.model_validate_json(v).version)
        if oldest != b"{}":
            step.put(_CONFIG, oldest)
        topic = f"{self._role.name}-commands"
        for value in newer:
            order = Configure(config=Config.model_validate_json(value)).encode()
            self._role.handlers[topic](step, Incoming(topic, None, order, time=step.now))
