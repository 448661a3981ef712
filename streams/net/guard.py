"""Keeps names from the network away from private addresses.

The check is made on the very address that a socket is about to connect to, so no spelling of an
address, and no DNS answer that changes between two look-ups, gets round it. Behind a
proxy, which resolves names itself, only `NameGuard` is left.
"""

import asyncio
import errno
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from streams.net.urls import is_public_name

REFUSAL = "its address is not public, and --allow-private-hosts was not given"

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_RESOLVER_THREADS = 64
_NAME_TIMEOUT = 1
_VERDICT_LIFE = 60


def is_public(address: str) -> bool:
    """Whether an IP address is one of the public Internet, whatever it is wrapped in."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None:
            return ip in _GLOBAL_UNICAST and ip.is_global
        ip = inner
    return ip.is_global and not ip.is_multicast


def is_loopback(host: str) -> bool:
    """Whether a URL's host plainly names this machine."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def public_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, address = target
    if not is_public(str(address[0])):
        raise OSError(errno.EACCES, REFUSAL)
    return socket.socket(family, kind, protocol)


class Resolver(AbstractResolver):
    """The system's resolver on threads of its own: a few dead names would fill the loop's."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_RESOLVER_THREADS, "resolver")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await asyncio.get_running_loop().run_in_executor(
            self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM
        )
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=int(address[1]),
                family=found_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for found_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class PrivateName(aiohttp.ClientError):
    """A name that is known to lead to a private address."""


class NameGuard:
    """Refuses what can be known to be private of the names that a proxy is to resolve.

    Where there is a proxy there is often no DNS for the outside, so a name that does not resolve
    here passes, if it is of a kind that the public DNS could hold.
    """

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._verdicts: dict[str, bool] = {}
        self._forget_at = 0.0

    async def check(self, name: str) -> None:
        if (now := time.monotonic()) > self._forget_at:
            self._verdicts, self._forget_at = {}, now + _VERDICT_LIFE
        if (public := self._verdicts.get(name)) is None:
            public = self._verdicts[name] = await self._seems_public(name)
        if not public:
            raise PrivateName(REFUSAL)

    async def _seems_public(self, name: str) -> bool:
        if not is_public_name(name.removesuffix(".")):
            return is_public(name)
        try:
            async with asyncio.timeout(_NAME_TIMEOUT):
                found = await self._resolver.resolve(name)
        except OSError:
            return True
        return all(is_public(each["host"]) for each in found)
