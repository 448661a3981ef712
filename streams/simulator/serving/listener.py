"""One host on one port: carries the model's answers and frames over real connections."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import WSMsgType, web
from aiohttp.abc import AbstractStreamWriter

from streams.simulator.model.exchange import CAR, Answer
from streams.simulator.model.frame_log import Subscription
from streams.simulator.model.hosts import Host
from streams.simulator.network import Network, stream_paths

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

CONTROL_PREFIX = "/_sim/"

_BACKLOG = 1024
_CHUNK_BYTES = 1 << 18
_FRAMES_PER_WRITE = 128
_LONGEST_URL = 1 << 20
_LONGEST_MESSAGE = 10_000_000
_LONGEST_REASON = 123


def reserve(address: str, port: int) -> socket.socket:
    """Bind a port without listening: it is ours, and connections to it are refused."""
    reserved = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((address, port))
    except OSError:
        reserved.close()
        raise
    return reserved


class HostListener:
    """Lives on the server's event loop."""

    def __init__(
        self,
        network: Network,
        host: Host,
        reserved: socket.socket,
        ping_interval: float,
        control: Handler | None,
    ) -> None:
        self._network = network
        self._host = host
        self._socket = reserved
        self._address = reserved.getsockname()[:2]
        self._ping_interval = ping_interval
        self._control = control
        self._http = web.Server(
            self._handle, handler_cancellation=True, access_log=None, max_line_size=_LONGEST_URL
        )
        self._server: asyncio.Server | None = None
        self._in_flight: set[asyncio.Transport] = set()

    async def set_down(self, down: bool) -> None:
        if down and self._server:
            self.close()
            self._socket = reserve(*self._address)
        elif not down and not self._server:
            loop = asyncio.get_running_loop()
            self._server = await loop.create_server(self._http, sock=self._socket, backlog=_BACKLOG)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
        self._socket.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        transport = request.transport
        if transport is None:
            return web.Response()
        if self._control and request.path.startswith(CONTROL_PREFIX):
            return await self._control(request)
        if request.method != "GET":
            return web.json_response({"error": "MethodNotAllowed"}, status=405)
        with suppress(ConnectionError):
            upgrade = request.headers.get("upgrade", "").lower() == "websocket"
            if upgrade and request.path in stream_paths(self._host):
                return await self._subscribe(request, transport)
            return await self._get(request, transport)
        return web.Response()  # the client has gone

    async def _get(self, request: web.BaseRequest, via: asyncio.Transport) -> web.StreamResponse:
        self._in_flight.add(via)
        try:
            # A request that its client gave up is over, though its task is not yet cancelled.
            in_flight = sum(not transport.is_closing() for transport in self._in_flight)
            self._host.peak_in_flight = max(self._host.peak_in_flight, in_flight)
            answer = self._network.answer(self._host.url + request.raw_path, request.headers)
            return await _deliver(answer, request, via)
        finally:
            self._in_flight.discard(via)

    async def _subscribe(
        self, request: web.BaseRequest, via: asyncio.Transport
    ) -> web.StreamResponse:
        url = self._host.url + request.raw_path
        subscription = self._network.subscribe(url, headers=request.headers)
        if subscription.refusal:
            return await _deliver(subscription.refusal, request, via)
        try:
            await asyncio.sleep(subscription.delay)
            stream = web.WebSocketResponse(
                autoping=False,
                autoclose=False,
                compress=subscription.deflate,
                protocols=subscription.protocols,
                max_msg_size=_LONGEST_MESSAGE,
            )
            writer = await stream.prepare(request)
            sender = asyncio.create_task(self._send(subscription, stream, writer, via))
            try:
                await _listen(subscription, stream)
                if subscription.error:
                    await sender  # it is sending the close frame
            finally:
                sender.cancel()
            return stream
        finally:
            subscription.close()

    async def _send(
        self,
        subscription: Subscription,
        stream: web.WebSocketResponse,
        writer: AbstractStreamWriter,
        via: asyncio.Transport,
    ) -> None:
        loop, news = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            if subscription.closed and not subscription.error:
                loop.call_soon_threadsafe(via.abort)  # even if a slow reader is holding us up
            elif not news.is_set():
                loop.call_soon_threadsafe(news.set)

        subscription.wake = wake
        with suppress(ConnectionError):
            while not subscription.closed:
                news.clear()
                if messages := subscription.read(_FRAMES_PER_WRITE):
                    if subscription.text:
                        for message in messages:
                            await stream.send_frame(message, WSMsgType.TEXT)
                    else:
                        # One write for many: a write each would cost more than all the rest.
                        via.write(b"".join(map(binary_message, messages)))
                    await writer.drain()
                    await asyncio.sleep(0)
                    continue
                try:
                    await asyncio.wait_for(news.wait(), self._ping_interval)
                except TimeoutError:
                    if subscription.pings and not subscription.silent:
                        await stream.ping()
            if subscription.error:
                reason = subscription.error.encode()[:_LONGEST_REASON]
                await stream.close(code=subscription.close_code, message=reason)
            else:
                via.abort()


async def _listen(subscription: Subscription, stream: web.WebSocketResponse) -> None:
    async for message in stream:
        if message.type is WSMsgType.PING and not subscription.silent:
            await stream.pong(message.data)
        elif message.type is WSMsgType.TEXT:
            subscription.send(message.data)
    if subscription.silent:
        await asyncio.Event().wait()  # a dead peer does not answer a close frame either


def binary_message(data: bytes) -> bytes:
    """A whole, unmasked WebSocket frame (RFC 6455, section 5.2)."""
    if len(data) < 126:
        return bytes((0x82, len(data))) + data
    if len(data) < 1 << 16:
        return b"\x82\x7e" + len(data).to_bytes(2) + data
    return b"\x82\x7f" + len(data).to_bytes(8) + data


async def _deliver(
    answer: Answer, request: web.BaseRequest, via: asyncio.Transport
) -> web.StreamResponse:
    if answer.delay:
        await asyncio.sleep(answer.delay)
    if answer.delivery == "whole" and answer.headers.get("content-type") != CAR:
        return web.Response(status=answer.status, headers=answer.headers, body=answer.body)
    # Like the reference PDS, give an export no length: only its end shows that it is whole.
    response = web.StreamResponse(status=answer.status or 500, headers=answer.headers)
    if answer.status:
        await response.prepare(request)
        size = 1 if answer.delivery == "drip" else _CHUNK_BYTES
        for start in range(0, len(answer.body), size):
            await response.write(answer.body[start : start + size])
            if answer.interval:
                await asyncio.sleep(answer.interval)
    if answer.delivery in ("whole", "drip"):
        await response.write_eof()
        return response
    if answer.delivery in ("cut", "refused"):
        via.close()
    await asyncio.Event().wait()  # until the connection ends, which cancels this task
    return response
