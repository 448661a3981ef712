"""Which handles to check now, and what their answers mean."""

from collections import Counter
from typing import NamedTuple

from streams.atproto.syntax import is_handle
from streams.identity.handles import operators, watches
from streams.identity.tables import CHECKS, DID_CACHE, HELD, HELD_CHECKS, WATCHES, Stage, Watch
from streams.messages import INVALID_HANDLE
from streams.net.handles import HandleResolution
from streams.net.outcomes import Outcome, Reply
from streams.net.urls import xrpc
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

# More checks of one operator than this, at the head of the queue, wait in a lane of their own.
_CROWD = 30
# Some sites answer every robot with 429. After this long with nothing else, it is an outage.
_LONGEST_429S = 600


class Check(NamedTuple):
    """A DID whose handle is to be verified: the local PDS's if it names one, or else `handle`."""

    did: str
    ticket: int
    handle: str  # empty if no current document claims one
    operator: str = operators.RESOLVER
    misplaced: bool = False  # it is not to be made yet, but given to `on_misplaced`


def due_checks(table: Table, settings: Settings, now: float, limit: int) -> list[Check]:
    """The most urgent checks of operators that are not paused, whether or not under way."""
    if settings.handle_resolver and now < operators.paused_until(table, operators.RESOLVER):
        return []
    lanes = HELD_CHECKS.depths(table)
    paused = {name for name, each in operators.troubled(table) if now < each.paused_until}
    ranked: list[tuple[str, Check]] = []
    seen: Counter[str] = Counter()
    for did, rank, _ in CHECKS.first(table, Stage.QUEUED, limit):
        if rank.startswith(str(HELD)):
            break
        if watch := WATCHES.get(table, did):
            handle = _handle_of(table, did, watch)
            operator = operators.operator_of(settings, handle)
            seen[operator] += 1
            waits = operator in lanes or operator in paused or seen[operator] > _CROWD
            ranked.append(
                (rank, Check(did, watch.ticket, handle, operator, bool(operator) and waits))
            )
    for lane in lanes.keys() - paused:
        for did, rank, _ in HELD_CHECKS.first(table, lane, _CROWD):
            watch = WATCHES.get(table, did)
            if watch and watch.held_for == lane:
                operator = operators.RESOLVER if settings.handle_resolver else lane
                check = Check(did, watch.ticket, _handle_of(table, did, watch), operator)
            else:  # a worker that knows of no lanes has dealt with it
                check = Check(did, 0, "", lane, misplaced=True)
            ranked.append((rank, check))
    # One that is in two places is first taken out of the wrong one.
    unique = {check.did: check for _, check in sorted(ranked)}
    return list((unique | {check.did: check for _, check in ranked if not check.ticket}).values())


def _handle_of(table: Table, did: str, watch: Watch) -> str:
    return "" if watch.refresh else watches.claimed_handle(DID_CACHE.get(table, did))


def on_misplaced(step: Step, check: Check) -> None:
    """Put a check in its operator's lane, or take out one that is over."""
    watch = WATCHES.get(step, check.did)
    if watch and watch.ticket == check.ticket:
        watches.hold(step, check.did, watch, check.operator)
    elif watch is None or watch.held_for != check.operator:
        HELD_CHECKS.remove(step, check.operator, check.did)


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
    operator, waits = operators.operator_of(settings, handle), False
    if claim.slow_down and operator != handle:  # a site that has one handle needs no throttle
        lasted = operators.on_429(step, settings, operator, claim.slow_down)
        waits = operator == operators.RESOLVER or lasted < _LONGEST_429S
    elif claim.outage and settings.handle_resolver:
        operators.on_resolver_outage(step, claim.detail)
    elif handle and not claim.outage:
        operators.on_answer(step, operator, started)
    watch = WATCHES.get(step, check.did)
    if watch is None or watch.ticket != check.ticket:
        return
    if waits:
        if operator:
            watches.hold(step, check.did, watch, operator)
    elif handle:
        watches.conclude(step, settings, check.did, watch, handle, claim, started)
    elif watch.refresh:
        watches.await_document(step, settings, check.did, watch)
    else:
        watches.conclude_unclaimed(step, settings, check.did, watch)
