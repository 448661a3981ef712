"""Which documents to fetch now, and whose fault it is when a fetch fails.

A did:web stands alone, so its failure is its own. A did:plc is charged only once it has failed
again after the directory answered something else, and a probe sent after that has succeeded.
"""

import math
from typing import NamedTuple

from streams.identity.did import plc_throttle as plc
from streams.identity.did.documents import NO_DOCUMENT, read_answer
from streams.identity.did.lookups import settle
from streams.identity.tables import WANTS, FetchLane, Known, Want, put_want, want_of
from streams.net import throttle as rules
from streams.net.outcomes import Outcome, Reply, Trouble
from streams.net.urls import document_url, is_plc
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

# Nobody's DID. Asking for it takes the same route through the directory as any other.
PROBE_DID = "did:plc:aaaaaaaaaaaaaaaaaaaaaaaa"
_TRIALS_PER_PROBE = 1000


class Fetch(NamedTuple):
    """A request for a document. A probe has no ticket, and decides the look-ups `on_trial`."""

    did: str
    url: str
    timeout: float
    ticket: int = 0
    priority: int = 0
    on_trial: tuple[tuple[str, int], ...] = ()


def due_fetches(
    table: Table, settings: Settings, lane: FetchLane, now: float, limit: int
) -> list[Fetch]:
    """The most urgent requests of the PLC or the WEB lane, whether or not they are under way."""
    directory = plc.directory_of(table, settings)
    least = settings.request_timeout
    if lane is FetchLane.PLC:
        if now < plc.blocked_until(directory, settings):
            return []
        on_trial = WANTS.first(table, FetchLane.TRIAL, _TRIALS_PER_PROBE)
        if on_trial or directory.throttle.banned_until:
            tickets = tuple((entry.subject, entry.item.ticket) for entry in on_trial)
            url = f"{settings.plc}/{PROBE_DID}"
            return [Fetch(PROBE_DID, url, _patience(settings, math.inf), on_trial=tickets)]
        least = rules.timeout(directory.throttle, settings)
    return [
        Fetch(
            did,
            document_url(did, settings.plc) or "",
            max(least, _patience(settings, want.strikes)),
            want.ticket,
            want.priority,
        )
        for did, _, want in WANTS.first(table, lane, limit)
    ]


def on_fetched(
    step: Step, settings: Settings, fetch: Fetch, outcome: Outcome, started: float
) -> None:
    """Take the outcome of a request that began at `started`."""
    if not fetch.ticket:
        _on_probed(step, settings, fetch, outcome, started)
        return
    found = read_answer(fetch.did, outcome, step.now)
    want = want_of(step, fetch.did)
    if want and want.ticket != fetch.ticket:
        want = None
    if not is_plc(fetch.did):
        if want:
            _on_web_answer(step, settings, fetch.did, want, found, outcome)
    elif not found.outage or _is_pause(outcome):
        plc.observe(step, settings, outcome, started)
        if want and not found.outage:
            settle(step, settings, fetch.did, want, found)
    elif want:
        want.error = found.error
        _on_plc_failure(step, settings, fetch.did, want, outcome, started)
    elif rules.host_fault(outcome):
        plc.observe(step, settings, outcome, started)


def _on_web_answer(
    step: Step, settings: Settings, did: str, want: Want, found: Known, outcome: Outcome
) -> None:
    want.strikes += 1
    if _is_timeout(outcome) and want.strikes < settings.timeouts_to_ban:
        want.error, want.since = found.error, step.now
        put_want(step, did, want)
    else:
        settle(step, settings, did, want, found)


def _on_plc_failure(
    step: Step, settings: Settings, did: str, want: Want, outcome: Outcome, started: float
) -> None:
    directory = plc.directory_of(step, settings)
    if started < directory.throttle.banned_until:
        return
    if not want.strikes:
        want.answers_then = directory.answers
    want.strikes += 1
    again = want.strikes >= max(2, settings.timeouts_to_ban if _is_timeout(outcome) else 2)
    bannable = bool(rules.host_fault(outcome))
    # What the throttle would not ban for, such as a 500, is for a probe to judge as well.
    if again and (directory.answers > want.answers_then or not bannable):
        put_want(step, did, want, FetchLane.TRIAL)
        return
    if bannable:
        plc.observe(step, settings, outcome, started)
    put_want(step, did, want)


def _on_probed(
    step: Step, settings: Settings, probe: Fetch, outcome: Outcome, started: float
) -> None:
    answered = isinstance(outcome, Reply) and (
        outcome.status in NO_DOCUMENT or (outcome.ok and outcome.json() is not None)
    )
    if answered or _is_pause(outcome):
        plc.observe(step, settings, outcome, started)
    else:
        plc.ban(step, settings, rules.host_fault(outcome) or "unusable", started)
    for did, ticket in probe.on_trial:
        entry = WANTS.get(step, FetchLane.TRIAL, did)
        if entry is None or entry.item.ticket != ticket:
            continue
        want = entry.item
        if answered:
            settle(step, settings, did, want, Known(error=want.error, outage=True))
        else:
            want.strikes = 0
            put_want(step, did, want)


def _patience(settings: Settings, strikes: float) -> float:
    doublings = int(min(strikes, settings.timeouts_to_ban - 1))
    return rules.doubled(settings.request_timeout, doublings, math.inf)


def _is_timeout(outcome: Outcome) -> bool:
    return rules.host_fault(outcome) == Trouble.TIMEOUT


def _is_pause(outcome: Outcome) -> bool:
    return isinstance(outcome, Reply) and outcome.status == 429
