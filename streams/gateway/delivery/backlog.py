"""How many events a consumer has ahead of it."""

from collections.abc import Mapping

from streams.consumer.events import Bodies, is_synced
from streams.consumer.offsets import CommittedOffset
from streams.runtime.kafka.reader import Reader

EXACT_UP_TO = 100_000  # offsets: about half a second of reading


async def count_events(
    reader: Reader,
    committed: Mapping[int, CommittedOffset],
    end: Mapping[int, int],
    *,
    synced: bool,
) -> tuple[int, bool]:
    """The count, and whether it is exact. If not, it is of offsets, which are never fewer."""
    fresh = CommittedOffset(read=0, as_of=0)
    positions = {number: committed.get(number, fresh) for number in end}
    start = {number: each.offset for number, each in positions.items()}
    if sum(end[number] - start[number] for number in end) > EXACT_UP_TO:
        return sum(each.remaining(end[number]) for number, each in positions.items()), False
    count, bodies = 0, Bodies()
    async for batch in reader.read(start, end):
        for record in positions[batch[0].partition].unfinished(batch):
            body = bodies.of(record)
            count += body is not None and (synced or not is_synced(body))
    return count, True
