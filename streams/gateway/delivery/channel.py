"""`/channel`: Tap's WebSocket."""

import asyncio
from contextlib import suppress

import orjson
from aiohttp import WSCloseCode, WSMsgType, web

from streams.gateway.delivery.dispatcher import Delivery
from streams.gateway.delivery.encoder import text_frame
from streams.gateway.http.errors import HttpError
from streams.tasks import until_one_ends

_MAX_ACK_BYTES = 4096
_WRITE_EVENTS = 500
_WRITE_BYTES = 256 * 1024
_REBUILD = b"Too far behind: empty your copy, then run `standpipe replay channel`."


class Channel:
    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._acks = delivery.mode == "channel"
        self._transports: set[asyncio.Transport] = set()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        if self._delivery.mode == "webhook":
            raise HttpError(400, "Events go to --webhook-url, so /channel is off.")
        socket = web.WebSocketResponse(compress=False, max_msg_size=_MAX_ACK_BYTES, timeout=1)
        if not socket.can_prepare(request) or not (transport := request.transport):
            raise HttpError(400, "/channel is a WebSocket: this request asks for no upgrade.")
        await socket.prepare(request)
        self._transports.add(transport)
        try:
            with self._delivery.subscribe() as subscriber:
                await until_one_ends(
                    self._send(request, socket, transport, subscriber),
                    self._receive(socket, subscriber),
                    self._delivery.halted.wait(),
                )
                halted = self._delivery.halted.is_set()
        finally:
            self._transports.discard(transport)
        if halted:
            await socket.close(code=WSCloseCode.POLICY_VIOLATION, message=_REBUILD)
        elif not socket.closed:
            transport.abort()
        return socket

    async def drop_all(self, _app: web.Application) -> None:
        """Cut every socket with no close frame: Tap's client reconnects only after that."""
        for transport in tuple(self._transports):
            transport.abort()

    async def _send(
        self,
        request: web.Request,
        socket: web.WebSocketResponse,
        transport: asyncio.Transport,
        subscriber: object,
    ) -> None:
        with suppress(ConnectionError):
            while True:
                count = _WRITE_EVENTS if self._acks else 1
                envelopes = await self._delivery.take(subscriber, count, _WRITE_BYTES)
                if socket.closed or transport.is_closing():
                    return
                if self._acks:
                    transport.write(b"".join([text_frame(envelope.data) for envelope in envelopes]))
                else:
                    transport.write(envelopes[0].data)
                await request.writer.drain()
                if not self._acks and not transport.is_closing():
                    self._delivery.ack(envelopes[0].id, subscriber)
                await asyncio.sleep(0)  # `drain` waits only if the socket is full

    async def _receive(self, socket: web.WebSocketResponse, subscriber: object) -> None:
        with suppress(ConnectionError):
            async for message in socket:
                if message.type is WSMsgType.ERROR:
                    return
                try:
                    reply = orjson.loads(message.data)
                except orjson.JSONDecodeError:
                    reason = b'Expected JSON, such as {"type":"ack","id":7}.'
                    await socket.close(code=WSCloseCode.INVALID_TEXT, message=reason)
                    return
                is_ack = isinstance(reply, dict) and reply.get("type") == "ack"
                if self._acks and is_ack and type(reply.get("id")) is int:
                    self._delivery.ack(reply["id"], subscriber)
