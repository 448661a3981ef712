"""Checks of the hosts that Standpipe is pointed at, of DNS, and of the clock against theirs."""

import asyncio
import time
from collections.abc import Awaitable, Collection, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import dns.exception
import dns.resolver

from streams.atproto.limits import MAX_FUTURE_SECONDS
from streams.doctor.findings import Diagnosis, failure, ok, warning
from streams.net.client import Client
from streams.net.handles import HandleResolver, claim_from_service, resolve_handle_url
from streams.net.outcomes import Failure, Outcome, Reply
from streams.net.sockets import dial
from streams.net.urls import stream_url, xrpc
from streams.settings import Settings

_NO_DID = "did:plc:" + "a" * 24
_NO_COLLECTION = "invalid.standpipe.doctor"
_NOTICEABLE_SKEW = 30
_REACH = "and that this machine can reach it (https_proxy names a proxy)."


class Upstreams(NamedTuple):
    """What the configuration names."""

    sources: tuple[str, ...] = ()
    jetstreams: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()  # those that are asked for listReposByCollection
    lists_repos: bool = False


async def check(
    settings: Settings, upstreams: Upstreams, roles: Collection[str]
) -> list[Diagnosis]:
    """Only what these roles talk to. Each host gets a request or two."""
    async with Client(settings) as client:
        client.trust((*upstreams.sources, *upstreams.jetstreams, *upstreams.directories))
        probes = _Probes(client, settings)
        groups = await asyncio.gather(*probes.of(upstreams, roles))
    return [*(each for group in groups for each in group), *clock(probes.skews)]


def clock(skews: list[float]) -> Iterator[Diagnosis]:
    """`skews` are the seconds by which we are ahead of each host. One host may be wrong itself."""
    if not skews:
        yield ok("clock", "Not checked: no host gave its time.")
        return
    skew, remedy = min(skews, key=abs), "Set the clock, and keep it set with NTP."
    off = f"This machine's clock is {abs(skew):,.0f} s {'ahead' if skew > 0 else 'behind'}"
    if skew < -MAX_FUTURE_SECONDS:
        yield failure("clock", f"{off}, so new commits are refused as dated in the future.", remedy)
    elif abs(skew) > _NOTICEABLE_SKEW:
        yield warning("clock", f"{off}, so lags and timers are off by as much.", remedy)
    else:
        yield ok("clock", f"It is within {abs(skew) + 1:.0f} s of the network's.")


class _Probes:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.skews: list[float] = []
        self._client = client
        self._settings = settings
        self._timeout = 2 * settings.request_timeout

    def of(
        self, upstreams: Upstreams, roles: Collection[str]
    ) -> Iterator[Awaitable[list[Diagnosis]]]:
        if "firehose" in roles and upstreams.jetstreams:
            urls = {
                h: f"{h}/subscribe?wantedCollections={_NO_COLLECTION}" for h in upstreams.jetstreams
            }
            yield self._each("jetstream", "--jetstream", "opens a stream", urls, streams=True)
        elif "firehose" in roles:
            urls = {host: stream_url(host, None) for host in upstreams.sources}
            yield self._each("source", "--relay", "opens its stream", urls, streams=True)
        if "hosts" in roles and upstreams.directories:
            method = "com.atproto.sync.listReposByCollection"
            urls = {
                h: xrpc(h, method, collection=_NO_COLLECTION, limit=1)
                for h in upstreams.directories
            }
            yield self._each("directory", "--directory", "lists repos by collection", urls)
        elif "hosts" in roles and upstreams.lists_repos:
            urls = {h: xrpc(h, "com.atproto.sync.listRepos", limit=1) for h in upstreams.sources}
            yield self._each("source", "--relay", "lists its repos", urls)
        if "identity" in roles:
            yield self._plc()
            yield self._handles()

    async def _get(self, url: str) -> Outcome:
        outcome = await self._client.follow(url, timeout=self._timeout)
        if isinstance(outcome, Reply):
            with suppress(KeyError, ValueError, OverflowError):
                sent = parsedate_to_datetime(outcome.headers["date"]).timestamp()
                self.skews.append(time.time() - sent - int(outcome.headers.get("age", 0)))
        return outcome

    async def _trouble(self, url: str, stream: bool) -> Outcome | None:
        if stream:
            async with dial(
                self._client, url, timeout=self._timeout, ping_interval=60, limit=16 << 20
            ) as opened:
                return opened if isinstance(opened, Reply | Failure) else None
        outcome = await self._get(url)
        listed = isinstance(outcome, Reply) and outcome.ok and "repos" in (outcome.json() or {})
        return None if listed else outcome

    async def _each(
        self, name: str, flag: str, does: str, urls: dict[str, str], *, streams: bool = False
    ) -> list[Diagnosis]:
        """Standpipe can work while one of them does."""
        troubles = await asyncio.gather(*(self._trouble(url, streams) for url in urls.values()))
        found = []
        for host, trouble in zip(urls, troubles, strict=True):
            if trouble is None:
                found.append(ok(name, f"{host} {does}."))
                continue
            message, remedy = (
                f"{host} is no host that {does} ({trouble.detail}).",
                f"Check {flag}, {_REACH}",
            )
            if isinstance(trouble, Reply) and trouble.refused:
                remedy = "Give it a token or login in --grants-file."
            if isinstance(trouble, Reply) and trouble.status == 429:
                found.append(warning(name, f"{host} is limiting our requests.", "Try again later."))
            else:
                found.append((failure if all(troubles) else warning)(name, message, remedy))
        return found

    async def _plc(self) -> list[Diagnosis]:
        plc = self._settings.plc
        outcome = await self._get(f"{plc}/{_NO_DID}")
        if isinstance(outcome, Failure) or outcome.status not in (404, 410, 429):
            message = f"{plc} does not answer as a PLC directory ({outcome.detail})."
            return [failure("plc", message, f"Check --plc, {_REACH}")]
        if self._settings.plc_export:
            outcome = await self._get(f"{plc}/export?count=1&after=0")
            if isinstance(outcome, Failure) or not outcome.ok:
                message = f"{plc} does not serve /export ({outcome.detail})."
                return [warning("plc", message, "Name one that does, or drop --plc-export.")]
        return [ok("plc", f"{plc} answers look-ups.")]

    async def _handles(self) -> list[Diagnosis]:
        lost = "so handles cannot be verified"
        if service := self._settings.handle_resolver:
            claim = claim_from_service(
                await self._get(resolve_handle_url(service, "handle.invalid"))
            )
            if claim.outage:
                message = f"{service} does not resolve handles ({claim.detail}), {lost}."
                return [warning("dns", message, f"Check --handle-resolver, {_REACH}")]
            return [ok("dns", f"{service} resolves handles in place of DNS.")]
        # "No such record" shows as well as any other answer that the name servers work.
        name = f"_atproto.{urlsplit(self._settings.plc).hostname}."
        try:
            with suppress(dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
                servers = HandleResolver(self._client, self._settings).nameservers
                await servers.resolve(name, "TXT", lifetime=self._timeout)
        except (dns.exception.DNSException, OSError):
            message = f"DNS does not answer a TXT query, {lost} unless their sites name them."
            return [warning("dns", message, "Check /etc/resolv.conf, or give --handle-resolver.")]
        return [ok("dns", "It answers the TXT queries by which handles are verified.")]
