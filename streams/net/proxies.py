"""`HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`: which requests go through a proxy, and how it fares.

No message here holds more of a proxy's address than its host and port.
"""

import asyncio
import os
import time
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from streams.net import guard
from streams.net.outcomes import Failure, Outcome, Trouble
from streams.views.problems import Problem

_PROBE_TIMEOUT = 2
# A failure that no request has met again for this long is no longer reported.
_FAULT_LAPSE = 600


class ProxyFault(aiohttp.ClientError):
    """The proxy itself failed, which says nothing about the host that was wanted."""


class NoTunnel(aiohttp.ClientError):
    """The proxy works, but cannot or will not reach this host."""


def is_proxy_fault(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind is Trouble.PROXY


class Proxies:
    """The proxies that the environment names. This machine itself is always reached directly."""

    def __init__(self) -> None:
        self._variables = getproxies_environment()
        self._fault, self._failed_since, self._failed_at = "", 0.0, 0.0

    def serve(self, url: URL) -> bool:
        """Whether a request for `url` goes through a proxy."""
        if url.scheme not in self._variables or guard.is_loopback(host := url.raw_host or ""):
            return False
        for entry in self._variables.get("no", "").split(","):
            with suppress(ValueError):
                if ip_address(host) in ip_network(entry.strip(), strict=False):
                    return False
        return not proxy_bypass_environment(f"{host}:{url.port}", self._variables)

    def address_for(self, url: URL) -> URL:
        text = self._variables[url.scheme].strip()
        with suppress(ValueError):
            proxy = URL(text if "://" in text else f"http://{text}")
            # With a path, an unescaped password has been taken for the host and port.
            plain = proxy.raw_path_qs == "/" and not proxy.fragment
            if proxy.scheme in ("http", "https") and proxy.host and plain:
                return proxy
        raise self._note(
            f"{url.scheme.upper()}_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT"
        )

    def failed(self, url: URL, cause: str) -> ProxyFault:
        proxy = self.address_for(url)
        return self._note(f"the proxy {proxy.host}:{proxy.port} {cause}")

    def refused_login(self, url: URL) -> ProxyFault:
        return self.failed(url, "wants a login, or refuses the one given (HTTP 407)")

    def worked(self) -> None:
        self._fault = ""

    async def blame_for_timeout(self, url: URL) -> ProxyFault | None:
        """A silent proxy looks like a silent host, until it is tried alone."""
        if not self.serve(url):
            return None
        try:
            proxy = self.address_for(url)
            async with asyncio.timeout(_PROBE_TIMEOUT):
                _, writer = await asyncio.open_connection(proxy.raw_host, proxy.port)
        except ProxyFault as fault:
            return fault
        except OSError:
            return self.failed(url, "does not answer")
        writer.close()
        return None

    def problems(self) -> list[Problem]:
        if not self._fault or time.time() > self._failed_at + _FAULT_LAPSE:
            return []
        return [
            Problem(
                kind="proxy-down",
                since=self._failed_since,
                message=f"The network cannot be reached: {self._fault}.",
                remedy="Check the proxy, and HTTPS_PROXY and HTTP_PROXY where the workers run.",
            )
        ]

    def _note(self, fault: str) -> ProxyFault:
        if not self.problems():
            self._failed_since = time.time()
        self._fault, self._failed_at = fault, time.time()
        return ProxyFault(fault)


class Connector(aiohttp.TCPConnector):
    """Connects directly or through a proxy, so that requests and streams take the same way.

    A proxy is the operator's own and may be private: `unguarded` makes the connections to it.
    """

    def __init__(
        self, resolver: guard.Resolver, proxies: Proxies, unguarded: "Connector | None" = None
    ) -> None:
        super().__init__(
            limit=0,
            resolver=resolver,
            ttl_dns_cache=60,
            socket_factory=guard.public_socket if unguarded else None,
        )
        self._names = guard.NameGuard(resolver)
        self._proxies = proxies
        self._unguarded = unguarded

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Trace], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        proxies, url = self._proxies, req.url
        if not proxies.serve(url):
            return await super().connect(req, traces, timeout)
        if self._unguarded:
            await self._names.check(url.raw_host or "")
            return await self._unguarded.connect(req, traces, timeout)
        proxy = proxies.address_for(url)
        req.update_proxy(proxy, None, None)
        # aiohttp's own errors may hold the proxy's password, so none is chained.
        try:
            connection = await super().connect(req, traces, timeout)
        except aiohttp.ClientHttpProxyError as error:
            if error.status == 407:
                raise proxies.refused_login(url) from None
            proxies.worked()
            raise NoTunnel(f"the proxy did not connect to it: HTTP {error.status}") from None
        except (aiohttp.ClientResponseError, aiohttp.ServerDisconnectedError):
            raise proxies.failed(url, "gave no HTTP answer") from None
        except aiohttp.ClientConnectorError as error:
            if (error.host, error.port) != (proxy.raw_host, proxy.port):
                raise
            raise proxies.failed(url, f"cannot be reached: {_reason(error)}") from None
        if req.is_ssl():  # over plain HTTP, only the answer shows whether the login was taken
            proxies.worked()
        return connection


def _reason(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    return os.strerror(error.errno) if error.errno else "no address answered"
