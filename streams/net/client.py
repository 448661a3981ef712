"""The one HTTP client. Whatever a host does, a request ends in an `Outcome`, never an exception."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from yarl import URL

from streams import __version__
from streams.net import guard
from streams.net.bodies import ACCEPTED_ENCODINGS, BadBody, Body
from streams.net.grants import Grants
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.proxies import Connector, NoTunnel, Proxies, ProxyFault
from streams.net.urls import host_of
from streams.settings import NetworkSettings

MAX_ANSWER_BYTES = 4 << 20
MAX_REDIRECTS = 5
MIN_DOWNLOAD_RATE = 2000  # bytes a second on average, or a drip could hold a connection for ever
_SLOW_START = 4  # stall timeouts that a download has on top of that
_MAX_ERROR_BYTES = 64 << 10
# The transport turns only some of aiohttp's exceptions into httpx's.
NETWORK_ERRORS = (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, OSError, ValueError)

# What may follow the origin in a URL that has nothing to normalize or to escape.
_is_plain = re.compile(r"(/\w[\w.:-]{0,300}){0,4}(\?[\w.%=&-]{1,2000})?", re.ASCII).fullmatch


class _Response(NamedTuple):
    """An answer whose body has yet to be read. Header names are in lower case."""

    status: int
    headers: dict[str, str]
    chunks: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]]


_Reader = Callable[[str, _Response, asyncio.Timeout], Awaitable[Outcome]]


class _Pool(NamedTuple):
    session: aiohttp.ClientSession
    transport: httpx.AsyncBaseTransport

    async def send(self, url: str, headers: dict[str, str]) -> _Response:
        # Straight to the transport: httpx's client would add only cookies and redirects.
        request = httpx.Request("GET", url, headers=headers)
        response = await self.transport.handle_async_request(request)
        found = dict(response.headers.items())
        return _Response(response.status_code, found, response.aiter_raw(), response.aclose)

    async def send_plain(self, url: str, headers: dict[str, str]) -> _Response:
        """Over the same connections, for a URL that httpx would leave as it is."""
        response = await self.session.get(
            URL(url, encoded=True), headers=headers, allow_redirects=False, auto_decompress=False
        )

        async def close() -> None:
            response.release()  # which closes the connection unless the body has been read

        found = dict(httpx.Headers(response.raw_headers).items())
        return _Response(response.status, found, response.content.iter_any(), close)


class Client:
    """Sends GET requests while it is entered. It limits neither their number nor their rate.

    Origins that the operator named may be private. All others go through the guard. A host's
    grant is added to its requests, unless another host redirected to it: `via` is the URL that a
    chain of redirects began with.

    Requests go through httpx, except the `bulk` ones, which every repo costs: their URLs are
    nearly always of our own making, and parsing and wrapping them is a third of their CPU.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        self.grants = Grants(settings.grants_file)
        self.proxies = Proxies()
        self._allow_private = settings.allow_private_hosts
        self._named = {*settings.relay, settings.plc, settings.handle_resolver, settings.local_pds}
        self._sources: frozenset[str] = frozenset()
        contact = f" ({settings.contact})" if settings.contact else ""
        self._user_agent = f"standpipe/{__version__}{contact}"
        self._pools: dict[bool, _Pool] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        resolver = guard.Resolver()
        self._stack.push_async_callback(resolver.close)
        unguarded = Connector(resolver, self.proxies)
        connectors = {False: unguarded, True: Connector(resolver, self.proxies, unguarded)}
        for guarded, connector in connectors.items():
            session = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
            )
            await self._stack.enter_async_context(session)
            # TLS is the session's business, and it verifies. The transport ignores `verify` when
            # it is given a session, but by default would load every authority again.
            unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[guarded] = _Pool(session, AiohttpTransport(verify=unused, client=session))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def trust(self, sources: Iterable[str]) -> None:
        """Count the configuration's sources, in place of the last ones, as the operator's own."""
        self._sources = frozenset(sources)

    def connector_for(self, host: str) -> aiohttp.BaseConnector | None:
        """The connections that may be used to reach `host`."""
        return self._pool(host).session.connector

    def headers_for(self, host: str, via: str = "") -> dict[str, str]:
        headers = {"User-Agent": self._user_agent}
        if (not via or host_of(via) == host) and (grant := self.grants.authorization(host)):
            headers["Authorization"] = grant
        return headers

    async def get(
        self,
        url: str,
        *,
        timeout: float,
        limit: int = MAX_ANSWER_BYTES,
        via: str = "",
        bulk: bool = False,
    ) -> Outcome:
        """Make a small request, all within `timeout`. A redirect is returned, not followed."""

        async def read(url: str, response: _Response, _: asyncio.Timeout) -> Outcome:
            return await _read_whole(url, response, limit)

        return await self._request(url, via, timeout, read, bulk=bulk)

    async def follow(
        self, url: str, *, timeout: float, limit: int = MAX_ANSWER_BYTES, bulk: bool = False
    ) -> Outcome:
        """`get`, following redirects, for hosts that have no throttle to charge them to."""
        target, via = url, ""
        for _ in range(MAX_REDIRECTS + 1):
            outcome = await self.get(target, timeout=timeout, limit=limit, via=via, bulk=bulk)
            if isinstance(outcome, Failure) or outcome.redirect is None:
                return outcome
            target, via = outcome.redirect, url
            if url.startswith("https:") and not target.startswith("https:"):
                return Failure(url, Trouble.REDIRECTS, "it redirects away from HTTPS")
        return Failure(url, Trouble.REDIRECTS, f"it redirects more than {MAX_REDIRECTS} times")

    async def download(
        self, url: str, path: Path, *, stall: float, limit: int, via: str = "", memory: int = 0
    ) -> Outcome:
        """Write the body of a 200 to `path`, unless it stalls for `stall` seconds, or drips.

        The file is left only if it is whole. A body of less than `memory` bytes gets no file, and
        is in the reply. Any other answer is returned as `get` would.
        """

        async def read(url: str, response: _Response, deadline: asyncio.Timeout) -> Outcome:
            if response.status != 200:
                return await _read_whole(url, response, _MAX_ERROR_BYTES)
            deadline.reschedule(None)
            try:
                return await _read_to_file(url, response, path, stall, limit, memory)
            except BaseException:
                with suppress(OSError):
                    path.unlink()  # noqa: ASYNC240
                raise

        return await self._request(url, via, stall, read, bulk=True)

    def _pool(self, host: str) -> _Pool:
        return self._pools[
            not (self._allow_private or host in self._named or host in self._sources)
        ]

    async def _request(
        self, url: str, via: str, timeout: float, read: _Reader, *, bulk: bool
    ) -> Outcome:
        host = host_of(url)
        if host is None:
            return Failure(url, Trouble.BAD_URL, "the address is not a plain HTTP or HTTPS URL")
        headers = self.headers_for(host, via) | {"Accept-Encoding": ACCEPTED_ENCODINGS}
        pool, response = self._pool(host), None
        plain = bulk and url.startswith(host) and _is_plain(url, len(host))
        try:
            async with asyncio.timeout(timeout) as deadline:
                response = await (pool.send_plain if plain else pool.send)(url, headers)
                if host.startswith("http:") and self.proxies.serve(URL(host)):
                    if response.status == 407:
                        return failure_of(url, self.proxies.refused_login(URL(host)))
                    self.proxies.worked()
                return await read(url, response, deadline)
        except TimeoutError:
            if response is None and (fault := await self.proxies.blame_for_timeout(URL(host))):
                return failure_of(url, fault)
            return Failure(url, Trouble.TIMEOUT, f"no answer within {timeout:g} s")
        except BadBody as error:
            return Failure(url, error.kind, str(error))
        except NETWORK_ERRORS as error:
            if response is not None:
                return Failure(url, Trouble.CUT, "the answer was cut short")
            return failure_of(url, error)
        finally:
            if response is not None:
                with suppress(*NETWORK_ERRORS):
                    await response.close()


def failure_of(url: str, error: BaseException) -> Failure:
    """Name an exception raised before any answer came, in words that hold nothing of the host's."""
    if isinstance(error, httpx.HTTPError):
        error = error.__cause__ or error
    if isinstance(error, ProxyFault):
        return Failure(url, Trouble.PROXY, str(error))
    if isinstance(error, NoTunnel):
        return Failure(url, Trouble.CONNECT, str(error))
    if isinstance(error, guard.PrivateName):
        return Failure(url, Trouble.PRIVATE, guard.REFUSAL)
    if isinstance(error, aiohttp.ClientSSLError):
        cause = getattr(error, "certificate_error", None) or error.os_error
        reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", "no handshake")
        return Failure(url, Trouble.TLS, f"TLS failed: {reason}")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure(url, Trouble.CONNECT, f"its name does not resolve: {error.strerror}")
    if isinstance(error, aiohttp.ClientConnectorError):
        if guard.REFUSAL in str(error.os_error):
            return Failure(url, Trouble.PRIVATE, guard.REFUSAL)
        reason = os.strerror(error.errno) if error.errno else "no address answered"
        return Failure(url, Trouble.CONNECT, f"no connection: {reason}")
    if isinstance(error, httpx.InvalidURL | ValueError):
        return Failure(url, Trouble.BAD_URL, "the address is not a valid URL")
    if isinstance(error, aiohttp.ClientResponseError):
        return Failure(url, Trouble.UNREADABLE, "the answer is not HTTP")
    return Failure(url, Trouble.CONNECT, "the connection closed before any answer")


async def _read_whole(url: str, response: _Response, limit: int) -> Reply:
    status, headers = response.status, response.headers
    pieces: list[bytes] = []
    try:
        body = Body(headers.get("content-encoding", ""), limit)
        async for chunk in response.chunks:
            pieces += body.feed(chunk)
        body.finish()
    except BadBody:
        if 200 <= status < 300:
            raise
        pieces = []  # an error's status still counts when its page is too long or garbled
    return Reply(url, status, headers, b"".join(pieces))


async def _read_to_file(
    url: str, response: _Response, path: Path, stall: float, limit: int, memory: int
) -> Reply:
    headers = response.headers
    body = Body(headers.get("content-encoding", ""), limit)
    loop = asyncio.get_running_loop()
    held: list[bytes] = []
    began, slow = loop.time(), False
    try:
        with ExitStack() as stack:
            # Writes go to the page cache, which costs less than handing each one to a thread.
            file = None if memory else stack.enter_context(path.open("wb"))
            async with asyncio.timeout(stall) as deadline:
                async for chunk in response.chunks:
                    for piece in body.feed(chunk):
                        held.append(piece)
                        if body.size >= memory:
                            file = file or stack.enter_context(path.open("wb"))
                            file.writelines(held)
                            held.clear()
                    earned = began + _SLOW_START * stall + body.size / MIN_DOWNLOAD_RATE
                    slow = earned < loop.time() + stall
                    deadline.reschedule(earned if slow else loop.time() + stall)
                    if body.size > MAX_ANSWER_BYTES:
                        await asyncio.sleep(0)  # buffered chunks come without a turn of the loop
    except TimeoutError:
        how = f"came at under {MIN_DOWNLOAD_RATE:,} B/s" if slow else f"stalled for {stall:g} s"
        raise BadBody(Trouble.STALLED, f"the download {how}") from None
    except aiohttp.ClientError:
        raise  # some of these are an OSError too
    except OSError as error:
        raise BadBody(Trouble.DISK, f"{path.parent} cannot be written: {error.strerror}") from None
    body.finish()
    return Reply(url, response.status, headers, b"".join(held), size=body.size)
