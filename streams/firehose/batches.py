"""Reads an open socket, and hands its messages to the checkpoint in batches."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import WSMsgType

from streams.firehose.connections import End, Ending
from streams.firehose.frames import CURSOR_TRAILS
from streams.net.client import NETWORK_ERRORS
from streams.net.sockets import Socket
from streams.runtime.api.role import PartitionContext
from streams.runtime.api.step import Step

# A message up to this size can be read, dead-lettered and passed without a new connection.
MAX_MESSAGE_BYTES = 32 << 20
_BATCH_BYTES = 2 << 20
_BATCH_FRAMES = 5000


class StreamHandlers(NamedTuple):
    on_messages: Callable[[Step, Sequence[bytes]], bool]  # returns whether more are wanted
    on_quiet: Callable[[Step], None]
    on_closed: Callable[[Step, Ending], None]
    # Applied as each message is read, so that a batch's limit counts what it unpacks to.
    unpack: Callable[[bytes], bytes] | None = None
    # Called when a batch has not been followed by another for `CURSOR_TRAILS`.
    on_lull: Callable[[Step], None] | None = None


class BatchReader:
    """Reads one batch while the one before is committed, and stops reading when it is full."""

    def __init__(self, socket: Socket, handlers: StreamHandlers) -> None:
        self._handlers = handlers
        self._socket = socket
        self._frames: list[bytes] = []
        self._size = 0
        self._ending: Ending | None = None
        self._received = asyncio.Event()
        self._drained = asyncio.Event()

    async def run(self, context: PartitionContext) -> None:
        async with asyncio.TaskGroup() as group:
            reader = group.create_task(self._read())
            wanted = True
            while wanted:
                await self._received.wait()
                wanted = await context.submit(self._hand_over)
                if wanted and (on_lull := self._handlers.on_lull) and await self._is_lull():
                    await context.submit(on_lull)
            reader.cancel()

    async def _is_lull(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(CURSOR_TRAILS):
                await self._received.wait()
        return not self._received.is_set()

    def _hand_over(self, step: Step) -> bool:
        frames, self._frames, self._size = self._frames, [], 0
        self._received.clear()
        self._drained.set()
        if frames and not self._handlers.on_messages(step, frames):
            return False
        if self._ending:
            self._handlers.on_closed(step, self._ending)
            return False
        if not frames:
            self._handlers.on_quiet(step)
        return True

    async def _read(self) -> None:
        receive, binary, unpack = self._socket.receive, WSMsgType.BINARY, self._handlers.unpack
        busy = True  # since the other side's last ping
        while self._ending is None:
            try:
                message = await receive()
            except NETWORK_ERRORS as error:
                message = aiohttp.WSMessage(WSMsgType.ERROR, error, None)
            if message.type is binary or message.type is WSMsgType.TEXT:
                data = unpack(message.data) if unpack else message.data
                self._frames.append(data)
                self._size += len(data)
                busy = True
            elif message.type is WSMsgType.PING:
                with suppress(*NETWORK_ERRORS):  # the next read tells of a broken socket
                    await self._socket.pong(message.data)
                if busy:
                    busy = False
                    continue
            elif message.type is not WSMsgType.PONG:
                self._ending = _ending(message.data or self._socket.exception())
            self._received.set()
            if self._size > _BATCH_BYTES or len(self._frames) >= _BATCH_FRAMES:
                self._drained.clear()
                await self._drained.wait()


def _ending(cause: object) -> Ending:
    if isinstance(cause, TimeoutError):
        return Ending(End.DEAD, "it stopped answering pings")
    too_big = aiohttp.WSCloseCode.MESSAGE_TOO_BIG
    if isinstance(cause, aiohttp.WebSocketError) and cause.code == too_big:
        return Ending(End.OVERSIZE, f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes")
    return Ending(End.CLOSED, "the connection closed")
