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


async def _rewind(gateway: Gateway, request: Replay) -> Replayed:
    settings = gateway.settings
    name = request.group or settings.topic_prefix + request.target
    async with open_group(settings, name) as group:
        if request.group and not await group.committed_offsets():
            raise HttpError(
                404,
                f"No consumer group named {name!r} has committed an offset in "
                f"{settings.topic_prefix}events.",
            )
        target = await _start(group.reader, request)
        committed = await group.rewound(target)
        end = await group.reader.ends()
        messages, exact = await count_events(
            group.reader, committed, end, synced=bool(request.group)
        )
    start = {number: each.offset for number, each in committed.items()}
    if not request.dry_run:
        try:
            start = await rewind(settings, name, target)
        except GroupBusy as error:
            raise HttpError(409, str(error)) from None
    return _answer(request, name, start, end, messages, exact)


async def _run_again(gateway: Gateway, request: Replay) -> Replayed:
    """Append copies to the topic: a role's place in its input never moves back."""
    resender = Resender(gateway.control)
    messages = 0
    async with open_reader(gateway.settings, request.target) as reader:
        start, end = await _start(reader, request), await reader.ends()
        offsets = sum(max(0, end[number] - start[number]) for number in start)
        if request.dry_run and offsets > EXACT_UP_TO:
            return _answer(request, None, start, end, offsets, exact=False)
        async for batch in reader.read(start, end):
            for record in filter(_is_original, batch):
                messages += 1
                if not request.dry_run and record.value:
                    headers = [*record.headers, REPLAYED]
                    await resender.send(request.target, record.key, record.value, headers)
    await resender.flush()
    return _answer(request, None, start, end, messages, exact=True)


def _is_original(record: Record) -> bool:
    """Not a copy from an earlier replay, nor a broadcast between roles, which has no key."""
    return bool(record.key and record.value) and REPLAYED not in record.headers


async def _start(reader: Reader, request: Replay) -> Offsets:
    return await (reader.at_time(request.since.timestamp()) if request.since else reader.starts())


def _answer(
    request: Replay,
    group: str | None,
    start: Mapping[int, int],
    end: Mapping[int, int],
    messages: int,
    exact: bool,
) -> Replayed:
    return Replayed(
        target=request.target,
        group=group,
        messages=messages,
        exact=exact,
        dry_run=request.dry_run,
        partitions=[Stretch(partition=n, start=start[n], end=end[n]) for n in sorted(start)],
    )
