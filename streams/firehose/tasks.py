"""The I/O of `firehose`: one task for each source, which dials it and hands over what comes."""

import asyncio
import time
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType

from streams.firehose import connections
from streams.firehose.connections import End, Ending
from streams.firehose.frames import on_frames
from streams.firehose.sources import SOURCES, Dial, Kind, all_sources, due_dial
from streams.net.client import NETWORK_ERRORS, Client
from streams.net.outcomes import Failure, Outcome, Reply
from streams.net.sockets import Socket, dial
from streams.net.urls import xrpc
from streams.runtime.api.config import stored_config
from streams.runtime.api.role import PartitionContext
from streams.runtime.api.step import Step
from streams.settings import Settings

# A message up to this size can be read, dead-lettered and passed without a new connection.
MAX_MESSAGE_BYTES = 32 << 20
_BATCH_BYTES = 2 << 20
_BATCH_FRAMES = 5000
_GRANT_POLL = 1.0


async def follow_sources(settings: Settings, client: Client, context: PartitionContext) -> None:
    """Keep one follower running for each source that this partition has."""
    followers: dict[tuple[str, int], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            wanted = {(host, source.epoch) for host, source in all_sources(context.table)}
            for gone in followers.keys() - wanted:
                followers.pop(gone).cancel()
            for new in wanted - followers.keys():
                followers[new] = group.create_task(_follow(settings, client, context, new[0]))
            await context.changed()


async def _follow(settings: Settings, client: Client, context: PartitionContext, host: str) -> None:
    while True:
        now = time.time()
        if attempt := due_dial(context.table, host, now, client.grants):
            client.trust(stored_config(context.table).sources)
            await _connect(settings, client, context, attempt)
            continue
        source = SOURCES.get(context.table, host)
        wait = source.retry_at - now if source and source.retry_at > now else _GRANT_POLL
        await context.changed(min(wait, _GRANT_POLL))


async def _connect(
    settings: Settings, client: Client, context: PartitionContext, attempt: Dial
) -> None:
    async def fail(outcome: Outcome) -> None:
        await context.submit(lambda step: connections.on_failed(step, settings, attempt, outcome))

    timeout = 2 * settings.request_timeout
    kind: Kind = attempt.kind
    if kind == "unknown":
        described = await client.follow(connections.describe_url(attempt.host), timeout=timeout)
        kind = connections.kind_of(described)
        if kind == "unknown" and isinstance(described, Reply) and described.status != 429:
            kind = await _kind_by_listing(client, attempt.host, timeout)
        if kind == "unknown":
            await fail(described)
            return
    async with dial(
        client,
        attempt.url,
        timeout=timeout,
        ping_interval=settings.ping_interval,
        limit=MAX_MESSAGE_BYTES,
    ) as socket:
        if isinstance(socket, Reply | Failure):
            await fail(socket)
            return
        await context.submit(lambda step: connections.on_connected(step, settings, attempt, kind))
        await _Stream(settings, attempt, socket).run(context)


async def _kind_by_listing(client: Client, host: str, timeout: float) -> Kind:
    """A second opinion, for a relay whose proxy answers routes that it lacks with an error."""
    listed = await client.get(xrpc(host, "com.atproto.sync.listHosts", limit=2), timeout=timeout)
    is_relay = isinstance(listed, Reply) and listed.ok and "hosts" in (listed.json() or {})
    return "relay" if is_relay else "unknown"


class _Stream:
    """Reads one batch while the one before is committed, and stops reading when it is full."""

    def __init__(self, settings: Settings, attempt: Dial, socket: Socket) -> None:
        self._settings = settings
        self._attempt = attempt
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
            reader.cancel()

    def _hand_over(self, step: Step) -> bool:
        frames, self._frames, self._size = self._frames, [], 0
        self._received.clear()
        self._drained.set()
        if frames and not on_frames(step, self._settings, self._attempt, frames):
            return False
        if self._ending:
            connections.on_closed(step, self._settings, self._attempt, self._ending)
            return False
        if not frames:
            connections.on_quiet(step, self._attempt)
        return True

    async def _read(self) -> None:
        receive, binary = self._socket.receive, WSMsgType.BINARY
        busy = True  # since the other side's last ping
        while self._ending is None:
            try:
                message = await receive()
            except NETWORK_ERRORS as error:
                message = aiohttp.WSMessage(WSMsgType.ERROR, error, None)
            if message.type is binary or message.type is WSMsgType.TEXT:
                self._frames.append(message.data)
                self._size += len(message.data)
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
