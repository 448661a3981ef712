"""Which documents to fetch now, and whose fault it is when a fetch fails.

A did:web stands alone, so its failure is its own. A did:plc is charged only once it has failed
again after the directory answered something else, and a probe sent after that has succeeded.
"""

from collections.abc import Container
from typing import NamedTuple

from streams.identity.did import plc_throttle as plc
from streams.identity.did.documents import NO_DOCUMENT, read_answer
from streams.identity.did.lookups import complete_lookup
from streams.identity.tables import (
    PENDING_FETCHES,
    CachedDid,
    FetchLane,
    PendingFetch,
    pending_fetch,
    put_pending,
)
from streams.net import throttle as rules
from streams.net.outcomes import Outcome, Reply, Trouble
from streams.net.rate_limits import is_429
from streams.net.urls import document_url, is_plc
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

# Nobody's DID. Asking for it takes the same route through the directory as any other.
PROBE_DID = "did:plc:aaaaaaaaaaaaaaaaaaaaaaaa"
_FETCHES_PER_PROBE = 1000


class Fetch(NamedTuple):
    """A request for a document. A probe has no ticket, and decides the look-ups `awaiting` it."""

    did: str
    url: str
    timeout: float
    ticket: int = 0
    priority: int = 0
    awaiting: tuple[tuple[str, int], ...] = ()


def due_fetches(
    table: Table,
    settings: Settings,
    lane: FetchLane,
    now: float,
    limit: int,
    but: Container[str] = (),
) -> list[Fetch]:
    """The most urgent requests of the PLC or the WEB lane, less those for the DIDs in `but`."""
    directory = plc.directory_of(table, settings)
    throttle = directory.throttle if lane is FetchLane.PLC else rules.Throttle()
    if lane is FetchLane.PLC:
        if now < plc.blocked_until(directory, settings):
            return []
        awaiting = PENDING_FETCHES.first(table, FetchLane.AWAITING_PROBE, _FETCHES_PER_PROBE)
        if awaiting or throttle.banned_until:
            tickets = tuple((entry.subject, entry.item.ticket) for entry in awaiting)
            url = f"{settings.plc}/{PROBE_DID}"
            longest = rules.timeout(throttle, settings, settings.timeouts_to_ban)
            return [Fetch(PROBE_DID, url, longest, awaiting=tickets)]
    return [
        Fetch(
            did,
            document_url(did, settings.plc) or "",
            rules.timeout(throttle, settings, pending.strikes),
            pending.ticket,
            pending.priority,
        )
        for did, _, pending in PENDING_FETCHES.first(table, lane, limit, but)
    ]


def on_fetched(
    step: Step, settings: Settings, fetch: Fetch, outcome: Outcome, started: float
) -> None:
    """Take the outcome of a request that began at `started`."""
    if not fetch.ticket:
        _on_probed(step, settings, fetch, outcome, started)
        return
    found = read_answer(fetch.did, outcome, step.now)
    pending = pending_fetch(step, fetch.did)
    if pending and pending.ticket != fetch.ticket:
        pending = None
    if not is_plc(fetch.did):
        if pending:
            _on_web_answer(step, settings, fetch.did, pending, found, outcome)
    elif not found.outage or is_429(outcome):
        plc.observe(step, settings, outcome, started)
        if pending and not found.outage:
            complete_lookup(step, settings, fetch.did, pending, found)
    elif pending:
        pending.error = found.error
        _on_plc_failure(step, settings, fetch.did, pending, outcome, started)
    elif rules.host_fault(outcome):
        plc.observe(step, settings, outcome, started)


def _on_web_answer(
    step: Step,
    settings: Settings,
    did: str,
    pending: PendingFetch,
    found: CachedDid,
    outcome: Outcome,
) -> None:
    pending.strikes += 1
    if _is_timeout(outcome) and pending.strikes < settings.timeouts_to_ban:
        pending.error, pending.since = found.error, step.now
        put_pending(step, did, pending)
    else:
        complete_lookup(step, settings, did, pending, found)


def _on_plc_failure(
    step: Step,
    settings: Settings,
    did: str,
    pending: PendingFetch,
    outcome: Outcome,
    started: float,
) -> None:
    directory = plc.directory_of(step, settings)
    if started < directory.throttle.banned_until:
        return
    if not pending.strikes:
        pending.answers_then = directory.answers
    pending.strikes += 1
    again = pending.strikes >= max(2, settings.timeouts_to_ban if _is_timeout(outcome) else 2)
    bannable = bool(rules.host_fault(outcome))
    # What the throttle would not ban for, such as a 500, is for a probe to judge as well.
    if again and (directory.answers > pending.answers_then or not bannable):
        put_pending(step, did, pending, FetchLane.AWAITING_PROBE)
        return
    if bannable:
        plc.observe(step, settings, outcome, started)
    put_pending(step, did, pending)


def _on_probed(
    step: Step, settings: Settings, probe: Fetch, outcome: Outcome, started: float
) -> None:
    answered = isinstance(outcome, Reply) and (
        outcome.status in NO_DOCUMENT or (outcome.ok and outcome.json() is not None)
    )
    if answered or is_429(outcome):
        plc.observe(step, settings, outcome, started)
    else:
        plc.ban(step, settings, rules.host_fault(outcome) or "unusable", started)
    for did, ticket in probe.awaiting:
        if step.full:
            return  # the rest await the next probe
        entry = PENDING_FETCHES.get(step, FetchLane.AWAITING_PROBE, did)
        if entry is None or entry.item.ticket != ticket:
            continue
        pending = entry.item
        if answered:
            complete_lookup(
                step, settings, did, pending, CachedDid(error=pending.error, outage=True)
            )
        else:
            pending.strikes = 0
            put_pending(step, did, pending)


def _is_timeout(outcome: Outcome) -> bool:
    return rules.host_fault(outcome) == Trouble.TIMEOUT
