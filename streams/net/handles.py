"""From a handle to the DID that it claims, telling "there is none" from "cannot tell now"."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import dns.exception
from yarl import URL

from streams.atproto.syntax import is_did
from streams.net.client import Client
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.proxies import is_proxy_fault
from streams.net.urls import is_public_name, xrpc
from streams.settings import Settings

if TYPE_CHECKING:
    from dns.asyncresolver import Resolver
    from dns.resolver import Answer

MAX_CLAIM_BYTES = 4096
_PASSING = frozenset({Trouble.TIMEOUT, Trouble.CONNECT, Trouble.TLS, Trouble.CUT})


class HandleResolution(NamedTuple):
    """The DID that a handle names. With none, `detail` says why and `outage` if it may pass."""

    did: str = ""
    outage: bool = False
    detail: str = ""
    slow_down: Reply | None = None  # a 429
    proxy_fault: bool = False


def is_outage(outcome: Outcome) -> bool:
    """Whether an outcome says nothing about the name that was asked for."""
    if isinstance(outcome, Failure):
        return outcome.kind in _PASSING
    return outcome.status >= 500 or outcome.status in (408, 429)


def resolve_handle_url(service: str, handle: str) -> str:
    return xrpc(service, "com.atproto.identity.resolveHandle", handle=handle)


def claim_from_service(outcome: Outcome) -> HandleResolution:
    """Read an answer to `resolveHandle`. Only 400 and 404 mean that there is no such handle."""
    if isinstance(outcome, Failure):
        detail = f"the handle resolver failed: {outcome.detail}"
        return HandleResolution(outage=True, detail=detail, proxy_fault=is_proxy_fault(outcome))
    did = (outcome.json() or {}).get("did") if outcome.ok else None
    if isinstance(did, str) and is_did(did):
        return HandleResolution(did)
    unknown = outcome.status in (400, 404) and not outcome.refused
    detail = f"the handle resolver gave no DID: {outcome.detail}"
    return HandleResolution("", not unknown, detail, outcome if outcome.status == 429 else None)


def claim_from_site(outcome: Outcome) -> HandleResolution:
    """Read an answer from `/.well-known/atproto-did`."""
    if isinstance(outcome, Failure) or not outcome.ok:
        slow_down = outcome if isinstance(outcome, Reply) and outcome.status == 429 else None
        detail = f"HTTPS gave no DID: {outcome.detail}"
        proxy_fault = is_proxy_fault(outcome)
        return HandleResolution(
            "", is_outage(outcome) or proxy_fault, detail, slow_down, proxy_fault
        )
    did = outcome.body.decode("utf-8-sig", errors="replace").strip()
    return (
        HandleResolution(did)
        if is_did(did)
        else HandleResolution(detail="HTTPS gave something that is not a DID")
    )


class HandleResolver:
    """Asks DNS and then HTTPS, or only `--handle-resolver` when that is set."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._service = settings.handle_resolver
        self._timeout = 2 * settings.request_timeout

    @cached_property
    def nameservers(self) -> "Resolver":
        """The system's, unless others are assigned."""
        # It takes 4 MB, and most processes that import this module never ask DNS.
        from dns.asyncresolver import Resolver

        return Resolver()

    async def resolve(self, handle: str) -> HandleResolution:
        handle = handle.lower()
        if not is_public_name(handle):
            return HandleResolution(detail="it is not a name that a handle may have")
        if self._service:
            return claim_from_service(await self._get(resolve_handle_url(self._service, handle)))
        try:
            dids, dns_failed = await self._dids_in_dns(handle), False
        except (dns.exception.DNSException, OSError):
            dids, dns_failed = set(), True
        if len(dids) > 1:
            return HandleResolution(detail="its TXT records name more than one DID")
        if dids:
            return HandleResolution(dids.pop())
        outcome = await self._get(f"https://{handle}/.well-known/atproto-did")
        claim = claim_from_site(outcome)
        if claim.did or claim.slow_down or claim.proxy_fault:
            return claim
        if dns_failed:
            return HandleResolution(outage=True, detail=f"DNS did not answer, and {claim.detail}")
        # A site that is down may come back; a name that has no address has no site.
        # Behind a proxy, the DNS of this machine may know no outside name at all.
        direct = not self._client.proxies.serve(URL(f"https://{handle}"))
        gone = direct and isinstance(outcome, Failure) and await self._has_no_address(handle)
        return HandleResolution(
            "", claim.outage and not gone, f"it has no TXT record, and {claim.detail}"
        )

    async def _get(self, url: str) -> Outcome:
        return await self._client.follow(url, timeout=self._timeout, limit=MAX_CLAIM_BYTES)

    async def _dids_in_dns(self, handle: str) -> set[str]:
        answer = await self._records(f"_atproto.{handle}", "TXT")
        texts = (b"".join(record.strings).decode(errors="replace") for record in answer or ())
        named = (text.removeprefix("did=").strip() for text in texts if text.startswith("did="))
        return set(filter(is_did, named))

    async def _has_no_address(self, name: str) -> bool:
        try:
            return not (await self._records(name, "A") or await self._records(name, "AAAA"))
        except (dns.exception.DNSException, OSError):
            return False

    async def _records(self, name: str, kind: str) -> "Answer | None":
        from dns.name import NameTooLong
        from dns.resolver import NXDOMAIN, NoAnswer

        try:
            # The final dot keeps the machine's search domains out of it.
            return await self.nameservers.resolve(f"{name}.", kind, lifetime=self._timeout)
        except (NXDOMAIN, NoAnswer, NameTooLong):
            return None
