"""Whether a narrower filter would really take records out of `events`."""

import asyncio
from contextlib import suppress

from msgspec import json

from streams.runtime.kafka.reader import open_reader
from streams.scope import Filter
from streams.settings import Settings

PATIENCE = 60  # seconds
_ENOUGH = 10_000  # records at stake, at which the rest of the topic is not read for their deletes


async def is_harmless(settings: Settings, old: Filter, new: Filter) -> bool:
    """True only if the whole topic was read in time, and holds no record that `new` drops."""
    at_stake: set[bytes] = set()
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE), open_reader(settings, "events") as reader:
            async for batch in reader.read(await reader.starts(), await reader.ends()):
                for record in batch:
                    key = record.key or b""
                    if record.value is None:
                        at_stake.discard(key)
                    elif key.startswith(b"at://"):
                        collection = key.split(b"/")[3].decode()
                        if old.wants(collection) and not _stays(new, collection, record.value):
                            at_stake.add(key)
                        else:
                            at_stake.discard(key)
                if len(at_stake) >= _ENOUGH:
                    return False
            return not at_stake
    return False


def _stays(new: Filter, collection: str, event: bytes) -> bool:
    if not new.conditions_on(collection):
        return new.wants(collection)
    value = json.decode(event)["record"].get("record")
    return new.keeps(collection, None if value is None else json.encode(value))
