"""Records of `events` as Tap's messages, by joining bytes: nothing is parsed on the way out."""

import struct
from collections.abc import Iterator, Sequence

from streams.atproto.data.records import UNSAFE_NUMBER_MARK
from streams.consumer.events import SYNCED, Bodies, did_of, is_live, is_synced
from streams.gateway.delivery.outbox import Envelope, event_id
from streams.runtime.kafka.reader import Record

_MESSAGE = b'{"id":%d,%b'  # an event's id, then its body without the opening brace
_TEXT = 0x81  # a whole text message in one WebSocket frame
_SHORT, _MEDIUM, _LONG = (struct.Struct(form).pack for form in ("!BB", "!BBH", "!BBQ"))
_JOINED_BYTES = 256 * 1024
# What follows a record's value is always this long, so its mark is at a fixed place from the end.
_TAIL = len(',"cid":""}}') + 59
_MARK_AT, _MARK = -_TAIL - 1, UNSAFE_NUMBER_MARK[0]


def _without_value(body: bytes) -> bytes:
    """A record event as Tap sends one that it cannot decode. A strict client would never ack it."""
    start = body.find(b',"record":', len('{"type":"record",'))
    return (
        body[:start] + body[-_TAIL:] if start > 0 and body.startswith(b',"cid":"', -_TAIL) else body
    )


def _frame_head(size: int) -> bytes:
    if size < 126:
        return _SHORT(_TEXT, size)
    return _MEDIUM(_TEXT, 126, size) if size < 65536 else _LONG(_TEXT, 127, size)


_KEPT_HEADS = 4096
_HEADS = [_frame_head(size) for size in range(_KEPT_HEADS)]


def text_frame(message: bytes) -> bytes:
    """A server's WebSocket frame (RFC 6455, section 5.2), so that many can go in one write."""
    return _frame_head(len(message)) + message


class Encoder:
    """Makes envelopes of batches, each of one partition and in that partition's order."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._bodies = Bodies()

    def one_per_event(self, batch: Sequence[Record]) -> Iterator[Envelope]:
        """One envelope an event, holding its JSON."""
        for record in batch:
            body = self._bodies.of(record)
            if body is None or is_synced(body):
                continue
            if len(body) > _TAIL and body[_MARK_AT] == _MARK:
                body = _without_value(body)
            number = event_id(record.partition, record.offset, self._partitions)
            yield Envelope(
                number,
                record.partition,
                record.offset,
                record.offset + 1,
                record.timestamp / 1000,
                did_of(record.key or b""),
                is_live(body),
                _MESSAGE % (number, body[1:]),
            )

    def joined(self, batch: Sequence[Record]) -> Iterator[Envelope]:
        """Envelopes that hold many frames ready to write. A partition's go out one at a time."""
        partitions = self._partitions
        first_id = event_id(batch[0].partition, 0, partitions)
        parts: list[bytes] = []  # three for each frame
        size, first = 0, batch[0]
        # Calls are inlined: a backfill spends most of the gateway's time in this loop.
        for record, body in zip(batch, self._bodies.of_all(batch), strict=True):
            if body is None or body.startswith(SYNCED):
                continue
            if (length := len(body)) > _TAIL and body[_MARK_AT] == _MARK:
                length = len(body := _without_value(body))
            if size >= _JOINED_BYTES:
                yield self._join(first, record.offset, parts)
                first, parts, size = record, [], 0
            opening = b'{"id":%d,' % (first_id + record.offset * partitions)
            length += len(opening) - 1
            head = _HEADS[length] if length < _KEPT_HEADS else _frame_head(length)
            parts += (head, opening, body[1:])
            size += length
        if parts:
            yield self._join(first, batch[-1].offset + 1, parts)

    def _join(self, first: Record, end: int, parts: list[bytes]) -> Envelope:
        return Envelope(
            event_id(first.partition, first.offset, self._partitions),
            first.partition,
            first.offset,
            end,
            first.timestamp / 1000,
            ordering_key=b"",
            barrier=True,
            data=b"".join(parts),
            events=len(parts) // 3,
        )
