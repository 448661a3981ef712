"""`GET /subscribe`: who is let in, what they may say, and how a connection ends."""

import asyncio
import logging
import resource
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.typedefs import Handler

from streams import metrics
from streams.consumer.transactions import LogChanged
from streams.gateway.http.errors import HttpError, outage
from streams.gateway.subscribe.admission import MAX_CLIENTS, AddressFull, PortFull, Seats
from streams.gateway.subscribe.live import LiveReader
from streams.gateway.subscribe.messages import PING, Compression
from streams.gateway.subscribe.options import (
    MAX_OPTIONS_BYTES,
    BadOptions,
    SubscribeOptions,
    read_request,
    read_update,
)
from streams.gateway.subscribe.replays import Replays
from streams.gateway.subscribe.sender import Sender, TooSlow
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.settings import Settings
from streams.tasks import until_one_ends
from streams.views.problems import Problem

log = logging.getLogger(__name__)

_PING_SECONDS = 30
_CLOSE_SECONDS = 60  # for a client to read up to the reason for its end
_PROBLEM_SECONDS = 60  # for which a refusal is reported
_REASON_BYTES = 123  # all that a close frame holds
_UPDATE_REST = 50  # times as long as a message took to read, before that client's next
_INTERRUPTIONS: tuple[type[Exception], ...] = (LogChanged, *KAFKA_ERRORS)
_RETRY_AFTER = {"Retry-After": "5"}


class Closing(Exception):
    """Why a connection ends."""

    def __init__(self, code: WSCloseCode, name: str, reason: object) -> None:
        super().__init__(f"{name}: {reason}")
        self.code, self.name = code, name


class Subscribers:
    """Every client of one replica. With none, it has no task and no connection to Kafka."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reader: LiveReader | None = None
        self._replays = Replays()
        self._stopping = asyncio.Event()
        self._refusals: dict[str, Problem] = {}
        metrics.SUBSCRIBERS.set(0)
        metrics.SUBSCRIBE_EVENTS.add(amount=0)
        metrics.SUBSCRIBERS_CLOSED.add("ConsumerTooSlow", amount=0)

    def handler(self, address_of: Callable[[web.Request], str] | None = None) -> Handler:
        """The route for one port. With `address_of`, one address may have only so many clients."""
        seats = Seats()

        async def serve(request: web.Request) -> web.StreamResponse:
            try:
                options = read_request(request.query, request.headers)
            except BadOptions as error:
                raise HttpError(400, str(error)) from None
            socket = web.WebSocketResponse(
                compress=not options.zstd, max_msg_size=MAX_OPTIONS_BYTES, timeout=_CLOSE_SECONDS
            )
            if not socket.can_prepare(request):
                raise HttpError(400, "/subscribe is a WebSocket: this request asks for no upgrade.")
            address = address_of(request) if address_of else ""
            try:
                with seats.taken(address, len(request.raw_path)) as updated:
                    await self._serve(request, socket, options, updated)
            except AddressFull as error:
                raise HttpError(
                    429, str(error), name="RateLimitExceeded", headers=_RETRY_AFTER
                ) from None
            except PortFull as error:
                self._report_full(error)
                raise HttpError(503, str(error), headers=_RETRY_AFTER) from None
            return socket

        return serve

    async def stop(self, _app: web.Application) -> None:
        self._stopping.set()

    def problems(self, now: float) -> Iterator[Problem]:
        yield from (each for each in self._refusals.values() if now < each.since + _PROBLEM_SECONDS)
        if self._reader:
            yield from self._reader.problems(now)

    async def _serve(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        options: SubscribeOptions,
        updated: Callable[[int], None],
    ) -> None:
        async with self._reading() as reader:
            if not (transport := request.transport):
                raise HttpError(400, "The client has gone.")
            await socket.prepare(request)
            compression = _compression(options, socket)
            sender = Sender(
                options, compression, transport, request.writer.drain, reader, self._replays
            )
            hello = asyncio.Event()
            if not options.require_hello:
                hello.set()
            try:
                await until_one_ends(
                    self._send(sender, hello),
                    self._receive(socket, sender, hello, updated),
                    self._watch(reader, transport),
                )
                closing = None
            except Closing as error:
                closing = error.code, str(error).encode("ascii", "replace")[:_REASON_BYTES]
                metrics.SUBSCRIBERS_CLOSED.add(error.name)
            del sender, reader  # lest a client that lingers hold their memory
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    if closing:
                        await socket.close(code=closing[0], message=closing[1])
        finally:  # a socket that is closed but never read would keep its buffer
            asyncio.get_running_loop().call_later(1, transport.abort)

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[LiveReader]:
        """The live reader, which has all that is committed from now on."""
        if self._reader is None or self._reader.task.done():
            _allow_open_files()
            self._reader = LiveReader(self._settings)
            self._reader.task.add_done_callback(self._reader_ended)
        reader = self._reader
        reader.clients += 1
        metrics.SUBSCRIBERS.set(reader.clients)
        try:
            await until_one_ends(reader.opened.wait(), asyncio.wait([reader.task]))
            if not reader.opened.is_set():
                reader.task.result()
            self._refusals.pop("subscribe-failing", None)
            yield reader
        finally:
            reader.clients -= 1
            metrics.SUBSCRIBERS.set(self._reader.clients if self._reader else 0)
            if not reader.clients:
                reader.task.cancel()
                self._reader = None if self._reader is reader else self._reader

    def _reader_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or not (error := task.exception()):
            return
        if isinstance(error, KAFKA_ERRORS):
            cause = outage(error)
        else:
            log.error("The reader of /subscribe failed", exc_info=error)
            cause = "The gateway's log has the cause."
        remedy = "Clients that reconnect with their cursor miss nothing."
        self._refuse("subscribe-failing", f"/subscribe cannot read `events`. {cause}", remedy)

    def _report_full(self, error: PortFull) -> None:
        self._refuse("subscribe-full", str(error), "Run more gateway replicas.")

    def _refuse(self, kind: str, message: str, remedy: str) -> None:
        self._refusals[kind] = Problem(kind=kind, since=time.time(), message=message, remedy=remedy)

    async def _send(self, sender: Sender, hello: asyncio.Event) -> None:
        await hello.wait()
        try:
            await sender.run()
        except TooSlow as error:
            reason = f"{error}. Reconnect with your cursor."
            raise Closing(WSCloseCode.POLICY_VIOLATION, "ConsumerTooSlow", reason) from None
        except ConnectionError:
            return
        except _INTERRUPTIONS:
            raise _interrupted() from None

    async def _watch(self, reader: LiveReader, transport: asyncio.Transport) -> None:
        """Ping, which keeps proxies from closing a quiet socket, until the stream must end."""

        async def ping() -> None:
            while not transport.is_closing():
                await asyncio.sleep(_PING_SECONDS)
                if not (transport.is_closing() or transport.get_write_buffer_size()):
                    transport.write(PING)

        await until_one_ends(ping(), self._stopping.wait(), asyncio.wait([reader.task]))
        if self._stopping.is_set():
            raise Closing(WSCloseCode.SERVICE_RESTART, "Restart", "reconnect with your cursor.")
        if reader.task.done():
            raise _interrupted()

    async def _receive(
        self,
        socket: web.WebSocketResponse,
        sender: Sender,
        hello: asyncio.Event,
        updated: Callable[[int], None],
    ) -> None:
        with suppress(ConnectionError):
            async for message in socket:
                if message.type is WSMsgType.ERROR:
                    return
                began = time.thread_time()
                try:
                    if wanted := read_update(message.data):
                        updated(len(message.data))
                        sender.wanted = wanted
                        hello.set()
                except BadOptions as error:
                    raise Closing(WSCloseCode.POLICY_VIOLATION, "InvalidOptions", error) from None
                except PortFull as error:
                    self._report_full(error)
                    raise Closing(WSCloseCode.TRY_AGAIN_LATER, "Full", error) from None
                del message
                await asyncio.sleep((time.thread_time() - began) * _UPDATE_REST)


def _interrupted() -> Closing:
    reason = "the events cannot be read on from here. Reconnect with your cursor."
    return Closing(WSCloseCode.TRY_AGAIN_LATER, "Interrupted", reason)


def _compression(options: SubscribeOptions, socket: web.WebSocketResponse) -> Compression:
    if options.zstd:
        return Compression.ZSTD
    # A client that asks for a smaller window gets plain messages, as RFC 7692 allows.
    return Compression.DEFLATE if socket.compress == zlib.MAX_WBITS else Compression.NONE


def _allow_open_files() -> None:
    """The usual limit of 1,024 is less than the clients that are let in."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 4 * MAX_CLIENTS if hard == resource.RLIM_INFINITY else min(4 * MAX_CLIENTS, hard)
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
