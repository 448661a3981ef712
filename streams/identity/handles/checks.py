"""Which handles to check now, and what their answers mean."""

from typing import NamedTuple

from streams import metrics
from streams.atproto.syntax import is_handle
from streams.identity.handles import watches
from streams.identity.tables import CHECKS, DID_CACHE, WATCHES, Stage
from streams.messages import INVALID_HANDLE
from streams.net.handles import HandleResolution
from streams.net.outcomes import Outcome, Reply
from streams.net.rate_limits import pause_end
from streams.net.throttle import Throttle
from streams.net.urls import xrpc
from streams.runtime.api.rows import Rows
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

_RESOLVER = Rows("resolver", Throttle)


class Check(NamedTuple):
    """A DID whose handle is to be verified: the local PDS's if it names one, or else `handle`."""

    did: str
    ticket: int
    handle: str  # empty if no current document claims one


def paused_until(table: Table) -> float:
    """Until when `--handle-resolver` has asked to be left alone."""
    return (_RESOLVER.get(table) or Throttle()).paused_until


def due_checks(table: Table, now: float, limit: int) -> list[Check]:
    """The most urgent checks, whether or not they are under way."""
    if now < paused_until(table):
        return []
    checks = []
    for did, _, _ in CHECKS.first(table, Stage.QUEUED, limit):
        if watch := WATCHES.get(table, did):
            handle = "" if watch.refresh else watches.claimed_handle(DID_CACHE.get(table, did))
            checks.append(Check(did, watch.ticket, handle))
    return checks


def local_url(local_pds: str, did: str) -> str:
    return xrpc(local_pds, "com.atproto.repo.describeRepo", repo=did)


def local_handle(did: str, described: Outcome) -> str:
    """The handle that the operator's PDS has for `did`; nothing in an outage or for a stranger."""
    account = described.json() if isinstance(described, Reply) and described.ok else None
    if not account or account.get("did") != did or account.get("handleIsCorrect") is False:
        return ""
    handle = account.get("handle")
    return handle.lower() if is_handle(handle) and handle != INVALID_HANDLE else ""


def on_checked(
    step: Step,
    settings: Settings,
    check: Check,
    handle: str,
    claim: HandleResolution,
    started: float,
) -> None:
    """Take what `handle` resolved to, in a check that began at `started`. It may be empty."""
    if claim.slow_down:
        until = max(paused_until(step), pause_end(claim.slow_down, settings, step.now))
        _RESOLVER.put(step, "", Throttle(paused_until=until))
        step.count(metrics.RATE_LIMITS, step.role)
        return
    watch = WATCHES.get(step, check.did)
    if watch is None or watch.ticket != check.ticket:
        return
    if handle:
        watches.conclude(step, settings, check.did, watch, handle, claim, started)
    elif watch.refresh:
        watches.await_document(step, settings, check.did, watch)
    else:
        watches.conclude_unclaimed(step, settings, check.did, watch)
