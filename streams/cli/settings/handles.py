"""Turning the handles that a user names into DIDs."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from streams.cli.errors import CommandError
from streams.settings import Settings

log = logging.getLogger(__name__)

# Seconds that a start waits to confirm handles whose DIDs it already knows.
RECHECK_TIMEOUT = 10
_ATTEMPTS = 3


async def dids_of(
    accounts: Mapping[str, str], settings: Settings, known: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The DID of each account, given with the place that names it.

    A handle that does not resolve keeps its DID in `known`; with none there, the command fails.
    """
    known = known or {}
    handles = [name for name in accounts if not name.startswith("did:")]
    dids, problems = await _resolve(handles, settings, known) if handles else ({}, {})
    lost = [handle for handle in handles if handle not in dids and handle not in known]
    if lost:
        others = f", like {len(lost) - 1} more ({', '.join(lost[1:6])})" if lost[1:] else ""
        raise CommandError(
            f"{accounts[lost[0]]} names {lost[0]}, which does not resolve ({problems[lost[0]]})"
            f"{others}: check the handle, or give its DID."
        )
    if kept := [handle for handle in handles if handle not in dids]:
        log.warning(
            "%d of the handles did not resolve now, so their DIDs stay as before: %s",
            len(kept),
            ", ".join(f"{handle} ({known[handle]})" for handle in kept[:5]),
        )
    return {name: dids.get(name) or known.get(name, name) for name in accounts}


async def _resolve(
    handles: list[str], settings: Settings, known: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    # An HTTP client and a DNS resolver are much to load for a start that names only DIDs.
    from streams.net.client import Client
    from streams.net.handles import HandleResolver

    dids: dict[str, str] = {}
    problems: dict[str, str] = {}

    async def resolve_all(wanted: list[str]) -> None:
        remaining = iter(wanted)

        async def work() -> None:
            for handle in remaining:
                # After one has failed for good the command fails anyway: do not make it wait.
                for _ in range(1 if handle in known or problems else _ATTEMPTS):
                    if not (claim := await resolver.resolve(handle)).outage:
                        break
                if claim.did:
                    dids[handle] = claim.did
                else:
                    problems[handle] = claim.detail

        await asyncio.gather(*(work() for _ in range(settings.handle_concurrency)))

    async with Client(settings) as client:
        resolver = HandleResolver(client, settings)
        await resolve_all([handle for handle in handles if handle not in known])
        with suppress(TimeoutError):
            async with asyncio.timeout(RECHECK_TIMEOUT):
                await resolve_all([handle for handle in handles if handle in known])
    return dids, problems
