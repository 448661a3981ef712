"""Consumers that count record events while taking next to no CPU from what is measured."""

import asyncio
import base64
import os
import re
import threading
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import accumulate
from typing import Any

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from benchmarks.contenders import Failed

EVENTS = "standpipe.events"

_PATIENCE = 120  # seconds without an event after which a run has failed
# Each record event has this once, and no record of a fixture has it.
_MARK = b'"rkey":"'
_live_revs = re.compile(rb'"live":true,"did":"[^"]+","rev":"(\w{13})"').findall
_LONGEST_MATCH = 128


class Reader:
    """Searches the bytes as they come. With `keep`, they can be parsed after the clock stops."""

    def __init__(self, *, keep: bool = False) -> None:
        self.count = 0
        self.counted_at = time.perf_counter()
        self.arrivals: dict[str, float] | None = None  # if set, filled with live events by rev
        self._kept: list[bytes] | None = [] if keep else None
        self._read_at: list[float] = []  # for each that is kept
        self._tail = b""

    def take(self, data: bytes) -> None:
        now = time.perf_counter()
        seam = self._tail[1 - len(_MARK) :] + data[: len(_MARK) - 1]
        if found := data.count(_MARK) + seam.count(_MARK):
            self.counted_at = now
            self.count += found
        if self.arrivals is not None:
            for rev in _live_revs(self._tail + data):
                self.arrivals.setdefault(rev.decode(), now)
        if self._kept is not None:
            self._kept.append(data)
            self._read_at.append(now)
        self._tail = (self._tail + data[-_LONGEST_MATCH:])[-_LONGEST_MATCH:]

    async def reach(self, count: int) -> float:
        """Wait until this many have come in all, and return when the last did."""
        began = time.perf_counter()
        while self.count < count:
            if time.perf_counter() > max(began, self.counted_at) + _PATIENCE:
                raise Failed(f"Events stopped at {self.count:,} of {count:,}.")
            await asyncio.sleep(0.02)
        return self.counted_at

    def first_seen(self, rkey: str) -> float:
        """When the first kept event about this record key was read."""
        kept, mark = self._kept or [], _MARK + rkey.encode()
        end = b"".join(kept).index(mark) + len(mark)
        return self._read_at[bisect_left(list(accumulate(map(len, kept))), end)]

    def fold(self) -> dict[str, str]:
        """The CID of each `DID/PATH` that the events leave in being."""
        records: dict[str, str] = {}
        for message in self._messages(b"".join(self._kept or ())):
            if event := orjson.loads(message).get("record"):
                name = f"{event['did']}/{event['collection']}/{event['rkey']}"
                if event["action"] == "delete":
                    records.pop(name, None)
                elif event.get("record"):
                    records[name] = event["cid"]
        return records

    def _messages(self, data: bytes) -> Iterator[bytes]:
        return iter(data.splitlines())


class _ChannelReader(Reader, asyncio.Protocol):
    def data_received(self, data: bytes) -> None:
        self.take(data)

    def _messages(self, data: bytes) -> Iterator[bytes]:
        """Split the HTTP answer and unmasked WebSocket frames (RFC 6455, section 5.2)."""
        at = data.index(b"\r\n\r\n") + 4
        while at < len(data):
            is_text, size = data[at] == 0x81, data[at + 1]
            start = at + {126: 4, 127: 10}.get(size, 2)
            at = start + (int.from_bytes(data[at + 2 : start]) or size)
            if is_text:
                yield data[start:at]


@asynccontextmanager
async def channel(port: int, *, keep: bool = False) -> AsyncIterator[Reader]:
    """Read `/channel` off a bare socket."""
    loop = asyncio.get_running_loop()
    transport, reader = await loop.create_connection(
        lambda: _ChannelReader(keep=keep), "127.0.0.1", port
    )
    transport.write(
        b"GET /channel HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n"
        b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %b\r\n\r\n"
        % (port, base64.b64encode(os.urandom(16)))
    )
    try:
        yield reader
    finally:
        transport.abort()


@asynccontextmanager
async def topic(broker: str, *, keep: bool = False) -> AsyncIterator[Reader]:
    """Read `events` with librdkafka."""
    reader, stopping = Reader(keep=keep), threading.Event()

    def follow() -> None:
        consumer = from_start(broker, EVENTS)
        while not stopping.is_set():
            if (first := consumer.poll(0.1)) is not None:
                batch = [first, *consumer.consume(2000, 0)]
                values = [message.value() for message in batch if not message.error()]
                reader.take(b"\n".join([*filter(None, values), b""]))
        consumer.close()

    following = asyncio.create_task(asyncio.to_thread(follow))
    try:
        yield reader
    finally:
        stopping.set()
        await following


def from_start(broker: str, name: str, **config: Any) -> Consumer:
    """A `read_committed` consumer of a whole topic."""
    usual = {"group.id": "benchmark", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": broker, **usual, **config})
    partitions = consumer.list_topics(name, 60).topics[name].partitions
    consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in partitions])
    return consumer


def read_all(broker: str, name: str) -> Iterator[Message]:
    """What a topic holds now."""
    consumer = from_start(broker, name, **{"enable.partition.eof": True})
    unfinished = {each.partition for each in consumer.assignment()}
    while unfinished:
        for message in consumer.consume(2000, 0.1):
            if message.error():
                unfinished.discard(message.partition() or 0)
            else:
                yield message
    consumer.close()
