"""Dials WebSockets under the same guard and grants as requests."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Literal

import aiohttp

from streams.net.client import MAX_REDIRECTS, NETWORK_ERRORS, Client, failure_of
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.urls import host_of

if TYPE_CHECKING:
    Socket = aiohttp.ClientWebSocketResponse[Literal[False]]
else:
    Socket = aiohttp.ClientWebSocketResponse

_ERROR_BYTES = 4096


class _NotUpgraded(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


async def _only_upgrades(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from following a redirect past the guard, and from dropping an error's body."""
    response = await send(request)
    if response.status == 101:
        return response
    try:
        body = await response.content.read(_ERROR_BYTES)
    finally:
        response.close()
    headers = {name.lower(): value for name, value in response.headers.items()}
    raise _NotUpgraded(Reply(str(request.url), response.status, headers, body))


@asynccontextmanager
async def dial(
    client: Client,
    url: str,
    *,
    timeout: float,
    ping_interval: float,
    limit: int,
    deflate: bool = False,
) -> AsyncIterator[Socket | Outcome]:
    """Give an open socket, or the outcome that stood in its way.

    The socket is pinged after `ping_interval` of silence, and fails if nothing comes in half as
    long again, or if a message passes `limit`. Its reader must answer the other side's pings.
    Text comes as bytes too. With `deflate`, the other side may compress its messages.
    """

    async def attempt(target: str, via: str) -> Socket | Outcome:
        host = host_of(target)
        if host is None:
            return Failure(target, Trouble.BAD_URL, "the address is not a plain HTTP or HTTPS URL")
        session = aiohttp.ClientSession(
            connector=client.connector_for(host),
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            middlewares=[_only_upgrades],
        )
        await stack.enter_async_context(session)
        try:
            async with asyncio.timeout(timeout):
                socket = await session.ws_connect(
                    target,
                    headers=client.headers_for(host, via),
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    autoping=False,
                    heartbeat=ping_interval,
                    max_msg_size=limit,
                    decode_text=False,
                    compress=15 if deflate else 0,
                )
        except _NotUpgraded as answer:
            return answer.reply
        except TimeoutError:
            return Failure(target, Trouble.TIMEOUT, f"no answer within {timeout:g} s")
        except NETWORK_ERRORS as error:
            return failure_of(target, error)
        return await stack.enter_async_context(socket)

    async with AsyncExitStack() as stack:
        result = await attempt(url, "")
        for _ in range(MAX_REDIRECTS):
            if not (isinstance(result, Reply) and result.redirect):
                break
            target = re.sub("^ws", "http", result.redirect)
            if result.url.startswith("https:") and not target.startswith("https:"):
                result = Failure(url, Trouble.REDIRECTS, "it redirects away from HTTPS")
            else:
                result = await attempt(target, url)
        yield result
