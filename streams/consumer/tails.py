"""Noticing that `events` is no longer the log that a consumer has read.

After a power cut or a rebuild, other events take offsets that the consumer has finished. They are
written later than any that it has read, so the broker's index of times tells where they begin.
"""

from typing import NamedTuple

from streams.runtime.kafka.reader import Reader, open_reader
from streams.settings import KafkaSettings

# Seconds. No broker is back sooner, and most transactions' markers follow their records sooner.
PAUSE = 1.0


class ReadMark(NamedTuple):
    """A partition was read up to `offset`, and its newest record then was of the time `newest`.

    That is 0 where another tool made the commit.
    """

    partition: int
    offset: int
    newest: float


async def resume_at(settings: KafkaSettings, reader: Reader, mark: ReadMark) -> int:
    """The mark's offset if the log is as it was, or else one before all that differs."""
    number = mark.partition
    later = (await reader.at_time(mark.newest + PAUSE))[number] if mark.newest else 0
    if later >= mark.offset:
        return mark.offset
    if (await reader.ends())[number] < mark.offset:
        return later
    if mark.newest:  # or it may be only a late marker, or an aborted transaction
        async with open_reader(settings, "events") as other:
            async for _ in other.read({number: later}, {number: mark.offset}):
                return later
    return mark.offset
