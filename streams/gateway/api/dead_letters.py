"""The admin API for what was refused. A letter's id is its offset in `dead-letters`."""

import base64
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping

import cbor2
from pydantic import ValidationError

from streams.atproto.syntax import is_did
from streams.gateway.api.redrive import Resender
from streams.gateway.context import Gateway
from streams.gateway.http import schemas
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import Letter, LetterFilter, Redriven, ResultPage, WholeLetter
from streams.messages import DeadLetter, Resync, decode
from streams.runtime.kafka.reader import Reader, open_reader
from streams.settings import Settings

routes = Routes("Dead letters")

TOPIC = "dead-letters"
_SEARCH_SECONDS = 2
_WIDEST_RANGE = 20_000


@routes("GET", "/admin/dead-letters")
async def list_dead_letters(gateway: Gateway, params: schemas.LetterPaging) -> ResultPage[Letter]:
    """Dead letters, newest first, without their payloads."""
    cursor = params.cursor
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise HttpError(400, "cursor: this is not a cursor that an earlier page gave")
    async with open_reader(gateway.settings, TOPIC) as reader:
        below = int(cursor) if cursor else None
        return await _search(reader, params, params.limit, below, _SEARCH_SECONDS)


@routes("GET", "/admin/dead-letters/{id}")
async def show_dead_letter(gateway: Gateway, params: schemas.LetterId) -> WholeLetter:
    """One dead letter, with the input that was refused."""
    async with open_reader(gateway.settings, TOPIC) as reader:
        letter = await _one(reader, params.id)
    return WholeLetter(
        **dict(_brief(params.id, letter)),
        key=None if letter.key is None else letter.key.decode(errors="replace"),
        headers={name: value.decode(errors="replace") for name, value in letter.headers},
        payload=None if letter.payload is None else base64.b64encode(letter.payload).decode(),
    )


@routes("POST", "/admin/dead-letters/redrive")
async def redrive(gateway: Gateway, body: schemas.Redrive) -> Redriven:
    """Send refused inputs through the same checks again.

    Where no input was kept, as with an export, the repo is resynced. The letters stay in the
    topic, and what is refused again makes a new one.
    """
    result = Redriven(dry_run=body.dry_run)
    resender = Resender(gateway.control)
    async with open_reader(gateway.settings, TOPIC) as reader:
        async for number, letter in _chosen(reader, body.ids):
            if not body.admits(_brief(number, letter)):
                continue
            if letter.topic and letter.payload:
                result.resent += 1
                topic, message = letter.topic, (letter.key, letter.payload, letter.headers)
            elif is_did(letter.subject):
                result.resynced += 1
                command = Resync(did=letter.subject).encode()
                topic, message = "repos-commands", (letter.subject.encode(), command, [])
            else:
                result.skipped += 1
                continue
            if not body.dry_run:
                await resender.send(topic, *message)
    await resender.flush()
    return result


async def recent(settings: Settings, subject: str) -> list[Letter]:
    """The last few about one subject, from a short look at the end of the topic."""
    async with open_reader(settings, TOPIC) as reader:
        return (await _search(reader, LetterFilter(subject=subject), 5, None, 0.3)).items


async def latest_naming(settings: Settings, did: str, path: str) -> Letter | None:
    """The last that names a record, in its detail or in the input that was refused."""
    in_text = re.compile(re.escape(path) + r"(?!:?[\w.~-])")
    in_frame = cbor2.dumps(path)

    def names(letter: DeadLetter) -> bool:
        return bool(in_text.search(letter.detail)) or in_frame in (letter.payload or b"")

    async with open_reader(settings, TOPIC) as reader:
        page = await _search(reader, LetterFilter(subject=did), 1, None, _SEARCH_SECONDS, names)
    return page.items[0] if page.items else None


async def _search(
    reader: Reader,
    wanted: LetterFilter,
    limit: int,
    below: int | None,
    seconds: float,
    fits: Callable[[DeadLetter], bool] = lambda _: True,
) -> ResultPage[Letter]:
    """Read backwards in widening ranges of offsets, until there are `limit` or time is up."""
    first, end = (await reader.starts())[0], (await reader.ends())[0]
    end = end if below is None else min(end, below)
    deadline = time.monotonic() + seconds
    found: list[Letter] = []
    width = 2 * limit + 100  # a transaction's marker takes an offset too
    while end > first and len(found) < limit and time.monotonic() < deadline:
        start = max(first, end - width)
        newest: deque[Letter] = deque(maxlen=limit - len(found))
        async for number, letter in _letters(reader, {0: start}, {0: end}):
            if wanted.admits(brief := _brief(number, letter)) and fits(letter):
                newest.append(brief)
        found += reversed(newest)
        end = found[-1].id if len(found) == limit else start
        width = min(2 * width, _WIDEST_RANGE)
    return ResultPage(items=found, cursor=str(end) if end > first else None)


async def _chosen(reader: Reader, ids: list[int] | None) -> AsyncIterator[tuple[int, DeadLetter]]:
    if ids is None:
        async for each in _letters(reader, await reader.starts(), await reader.ends()):
            yield each
        return
    # Look first, so that one wrong id leaves all undone.
    span, wanted = ({0: min(ids)}, {0: min(max(ids) + 1, (await reader.ends())[0])}), set(ids)
    if absent := wanted - {n async for n, _ in _letters(reader, *span) if n in wanted}:
        raise _no_such_letter(min(absent))
    async for number, letter in _letters(reader, *span):
        if number in wanted:
            yield number, letter


async def _one(reader: Reader, number: int) -> DeadLetter:
    if (await reader.starts())[0] <= number < (await reader.ends())[0]:
        for _, letter in [each async for each in _letters(reader, {0: number}, {0: number + 1})]:
            return letter
    raise _no_such_letter(number)


async def _letters(
    reader: Reader, start: Mapping[int, int], end: Mapping[int, int]
) -> AsyncIterator[tuple[int, DeadLetter]]:
    async for batch in reader.read(start, end):
        for record in batch:
            try:
                letter = decode(record.value or b"", DeadLetter)
            except ValidationError:  # someone else wrote it; show that it is there
                letter = DeadLetter(
                    role="",
                    reason="not-a-dead-letter",
                    detail="This message is in no format that this release reads.",
                    subject="",
                    at=record.timestamp / 1000,
                )
            yield record.offset, letter


def _brief(number: int, letter: DeadLetter) -> Letter:
    return Letter(
        id=number,
        at=letter.at,
        role=letter.role,
        reason=letter.reason,
        detail=letter.detail,
        subject=letter.subject,
        topic=letter.topic,
        size=len(letter.payload or b""),
    )


def _no_such_letter(number: int) -> HttpError:
    return HttpError(404, f"There is no dead letter {number}: it may have passed its retention.")
