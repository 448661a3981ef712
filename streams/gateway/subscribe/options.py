"""What a client asks for, in its URL and in `options_update` messages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
from multidict import MultiMapping

from streams.atproto.syntax import is_did, is_nsid
from streams.gateway.subscribe.messages import Outgoing

MAX_COLLECTIONS = 100
MAX_DIDS = 10_000
MAX_OPTIONS_BYTES = 512 << 10  # of a URL or a message: room for `MAX_DIDS`, escaped
_MAX_NSID = 317


class BadOptions(ValueError):
    """Its text is a sentence for the client."""


@dataclass(frozen=True, slots=True)
class ClientFilter:
    """A client's filters. An empty one lets everything pass."""

    dids: frozenset[bytes] = frozenset()
    collections: frozenset[bytes] = frozenset()
    prefixes: tuple[bytes, ...] = ()
    max_bytes: int = 0

    def select(self, events: list[Outgoing]) -> list[Outgoing]:
        if dids := self.dids:
            events = [each for each in events if each.did in dids]
        names, prefixes = self.collections, self.prefixes
        if prefixes:
            events = [
                each
                for each in events
                if not (name := each.collection) or name in names or name.startswith(prefixes)
            ]
        elif names:
            events = [each for each in events if each.collection in names or not each.collection]
        if self.max_bytes > 0:
            events = [each for each in events if len(each.json) <= self.max_bytes]
        return events


@dataclass(frozen=True)
class SubscribeOptions:
    wanted: ClientFilter
    cursor: int | None
    history: bool
    require_hello: bool
    zstd: bool


class _OptionsUpdate(msgspec.Struct, rename="camel"):
    wanted_collections: list[str] | None = None
    wanted_dids: list[str] | None = None
    max_message_size_bytes: int | None = None


class _ClientMessage(msgspec.Struct):
    type: str = ""
    payload: msgspec.Raw = msgspec.Raw(b"null")


def read_request(query: MultiMapping[str], headers: MultiMapping[str]) -> SubscribeOptions:
    """Raises `BadOptions`. It is as lenient as Jetstream with that protocol's parameters."""
    cursor, history = query.get("cursor", ""), query.get("history", "false")
    if cursor and _whole_number(cursor) is None:
        raise BadOptions(f"The cursor {cursor[:40]!r} is not a time in Unix microseconds.")
    if history not in ("true", "false"):
        raise BadOptions(f"history is true or false, not {history[:40]!r}.")
    return SubscribeOptions(
        wanted=_wanted(
            query.getall("wantedCollections", []),
            query.getall("wantedDids", []),
            _whole_number(query.get("maxMessageSizeBytes", "")),
        ),
        cursor=_whole_number(cursor),
        history=history == "true",
        require_hello=query.get("requireHello") == "true",
        zstd=query.get("compress") == "true" or "zstd" in headers.get("Socket-Encoding", ""),
    )


def read_update(text: str | bytes) -> ClientFilter | None:
    """The new filters, or None for a message of another type. Raises `BadOptions`."""
    try:
        message = msgspec.json.decode(text, type=_ClientMessage)
        if message.type != "options_update":
            return None
        update = msgspec.json.decode(message.payload, type=_OptionsUpdate)
    except (ValueError, RecursionError) as error:
        raise BadOptions(f"This is not an options_update: {error}.") from None
    return _wanted(
        update.wanted_collections or [], update.wanted_dids or [], update.max_message_size_bytes
    )


def _wanted(collections: Sequence[str], dids: Sequence[str], max_bytes: int | None) -> ClientFilter:
    names = _at_most(MAX_COLLECTIONS, "wantedCollections", collections)
    accounts = _at_most(MAX_DIDS, "wantedDids", dids)
    prefixes = {n for n in names if n.endswith(".*") and n.isascii() and len(n) <= _MAX_NSID}
    for name in names:
        if not (name in prefixes or is_nsid(name)):
            raise BadOptions(f"The collection {name[:40]!r} is not an NSID, nor a prefix and .*")
    for did in accounts:
        if not is_did(did):
            raise BadOptions(f"wantedDids has {did[:40]!r}, which is not a DID.")
    return ClientFilter(
        dids=frozenset(did.encode() for did in accounts),
        collections=frozenset(name.encode() for name in names if name not in prefixes),
        prefixes=tuple(prefix[:-1].encode() for prefix in prefixes),
        max_bytes=max_bytes or 0,
    )


def _at_most(limit: int, name: str, values: Sequence[str]) -> Collection[str]:
    if len(distinct := dict.fromkeys(values)) > limit:
        raise BadOptions(f"{name} has {len(distinct):,} entries, and the limit is {limit:,}.")
    return distinct


def _whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 19 else None
