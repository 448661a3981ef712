"""Read Standpipe's `events` topic from Python.

    async with subscribe("127.0.0.1:9092", group="my-app") as events:
        async for event in events:
            ...

An event counts as handled once the loop asks for the next, and only what is handled is committed.
So after a crash, an exception or a `break`, the group goes on from the event that it was at: each
is seen at least once, in order for its DID. Processes that share a group share the work.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec

from streams.consumer.events import Bodies
from streams.consumer.group import FellBehind, Member, open_group
from streams.consumer.offsets import Span
from streams.runtime.kafka.reader import Offsets, Record
from streams.settings import KafkaSettings

__all__ = ["Event", "FellBehind", "IdentityEvent", "RecordEvent", "SyncedEvent", "subscribe"]

_FETCH = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordEvent:
    """A delete has neither `record` nor `cid`. A record that cannot be read has only `cid`.

    `repair` marks a change that no commit brought, but reading the repo found. An event that is
    neither `live` nor a `repair` is history. `seen_at` is None in events from before it was added.
    """

    did: str
    collection: str
    rkey: str
    action: Literal["create", "update", "delete"]
    rev: str
    live: bool
    record: dict[str, Any] | None = None
    cid: str | None = None
    prev_cid: str | None = None
    repair: bool = False
    seen_at: datetime | None = field(default=None, compare=False)

    @property
    def uri(self) -> str:
        return f"at://{self.did}/{self.collection}/{self.rkey}"


@dataclass(frozen=True, slots=True, kw_only=True)
class IdentityEvent:
    """An account's whole state. A handle that cannot be verified is `handle.invalid`."""

    did: str
    handle: str
    is_active: bool
    status: Literal["active", "takendown", "suspended", "deactivated", "deleted"]
    seen_at: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncedEvent:
    """A backfill is over: the events so far add up to the repo as it was at `rev`."""

    did: str
    rev: str
    seen_at: datetime | None = field(default=None, compare=False)


Event = RecordEvent | IdentityEvent | SyncedEvent
_TYPES: dict[str, type[Event]] = {
    "record": RecordEvent,
    "identity": IdentityEvent,
    "synced": SyncedEvent,
}


@asynccontextmanager
async def subscribe(
    broker: str, *, group: str, follow: bool = True, **settings: Any
) -> AsyncIterator[AsyncIterator[Event]]:
    """The events that `group` has not handled yet; a new group starts at the beginning.

    Without `follow`, the loop ends once it has had all that the topic held on entry. `settings`
    are Standpipe's own for Kafka (`topic_prefix`, `broker_tls`, `sasl_username` and so on), which
    are also read from `STANDPIPE_` variables. Iterating raises `FellBehind` if the group has been
    away for longer than deletes are kept.
    """
    unhandled = _Unhandled()
    async with open_group(KafkaSettings(broker=broker, **settings), group) as opened:
        ends = None if follow else await opened.reader.ends()
        async with opened.join(unhandled) as member:
            yield _events(member, unhandled, ends)


class _Unhandled:
    """The records that have been fetched. The first is the one being handled."""

    def __init__(self) -> None:
        self.records: deque[Record] = deque()

    def unfinished(self, partition: int) -> Iterator[Span]:
        for record in self.records:
            if record.partition == partition:
                yield Span(record.offset, record.offset + 1, record.timestamp / 1000)

    def forget(self) -> None:
        self.records = deque()


async def _events(
    member: Member, unhandled: _Unhandled, ends: Offsets | None
) -> AsyncIterator[Event]:
    bodies = Bodies()
    while ends is None or not member.has_reached(ends):
        for batch in await member.fetch(member.owned, _FETCH, timeout=0.25):
            unhandled.records.extend(batch)
        records = unhandled.records
        while records and records is unhandled.records:
            if (body := bodies.of(records[0])) and (event := _parse(body)):
                yield event
            records.popleft()
            await asyncio.sleep(0)  # or a loop that never awaits would miss its heartbeats


def _parse(body: bytes) -> Event | None:
    """Types and fields that a later release may add are passed over."""
    message = msgspec.json.decode(body)  # unlike orjson, it makes no float of a large integer
    if (shape := _TYPES.get(message["type"])) is None:
        return None
    known = shape.__dataclass_fields__
    fields = {name: v for name, v in message[message["type"]].items() if name in known}
    if "seen_at" in fields:
        fields["seen_at"] = datetime.fromisoformat(fields["seen_at"])
    return shape(**fields)
