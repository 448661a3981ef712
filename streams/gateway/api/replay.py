"""Backfill from the topics rather than from the network."""

from collections.abc import Mapping

from streams.consumer.group import GroupBusy, open_group, rewind
from streams.gateway.api.redrive import Resender
from streams.gateway.context import Gateway
from streams.gateway.delivery.backlog import EXACT_UP_TO, count_events
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import Replay, Replayed, ReplayTarget, Stretch
from streams.messages import REPLAYED
from streams.runtime.kafka.reader import Offsets, Reader, Record, open_reader

routes = Routes("Replay")


@routes("POST", "/admin/replay")
async def replay(gateway: Gateway, body: Replay) -> Replayed:
    """Rewind a consumer of `events`, or run `discovered` or `frames` through the pipeline again.

    A rewind never moves a consumer forwards. A second run through the pipeline repeats no event.
    """
    if body.target in (ReplayTarget.DISCOVERED, ReplayTarget.FRAMES):
        return await _run_again(gateway, body)
    return await _rewind(gateway, body)


async def _rewind(gateway: Gateway, order: Replay) -> Replayed:
    settings = gateway.settings
    name = order.group or settings.topic_prefix + order.target
    async with open_group(settings, name) as group:
        if order.group and not await group.bookmarks():
            raise HttpError(
                404,
                f"No consumer group named {name!r} has committed an offset in "
                f"{settings.topic_prefix}events.",
            )
        target = await _start(group.reader, order)
        bookmarks = await group.rewound(target)
        end = await group.reader.ends()
        messages, exact = await count_events(group.reader, bookmarks, end, synced=bool(order.group))
    start = {number: bookmark.offset for number, bookmark in bookmarks.items()}
    if not order.dry_run:
        try:
            start = await rewind(settings, name, target)
        except GroupBusy as error:
            raise HttpError(409, str(error)) from None
    return _answer(order, name, start, end, messages, exact)


async def _run_again(gateway: Gateway, order: Replay) -> Replayed:
    """Append copies to the topic: a role's place in its input never moves back."""
    resender = Resender(gateway.control)
    messages = 0
    async with open_reader(gateway.settings, order.target) as reader:
        start, end = await _start(reader, order), await reader.ends()
        offsets = sum(max(0, end[number] - start[number]) for number in start)
        if order.dry_run and offsets > EXACT_UP_TO:
            return _answer(order, None, start, end, offsets, exact=False)
        async for batch in reader.read(start, end):
            for record in filter(_is_original, batch):
                messages += 1
                if not order.dry_run and record.value:
                    headers = [*record.headers, REPLAYED]
                    await resender.send(order.target, record.key, record.value, headers)
    await resender.flush()
    return _answer(order, None, start, end, messages, exact=True)


def _is_original(record: Record) -> bool:
    """Not a copy from an earlier replay, nor a notice between roles, which has no key."""
    return bool(record.key and record.value) and REPLAYED not in record.headers


async def _start(reader: Reader, order: Replay) -> Offsets:
    return await (reader.at_time(order.since.timestamp()) if order.since else reader.starts())


def _answer(
    order: Replay,
    group: str | None,
    start: Mapping[int, int],
    end: Mapping[int, int],
    messages: int,
    exact: bool,
) -> Replayed:
    return Replayed(
        target=order.target,
        group=group,
        messages=messages,
        exact=exact,
        dry_run=order.dry_run,
        partitions=[Stretch(partition=n, start=start[n], end=end[n]) for n in sorted(start)],
    )
