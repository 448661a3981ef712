"""Answers `Lookup`: from the table if that will do, else by a fetch of the DID's document."""

from streams import metrics
from streams.identity.handles import watches
from streams.identity.tables import (
    KNOWN,
    UPKEEP,
    WATCHES,
    Known,
    Want,
    drop_want,
    want_document,
    want_of,
)
from streams.messages import Identity, Lookup, Resolution
from streams.net.urls import document_url, is_plc
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

EXPIRY = Timer("expiry")


def on_lookup(step: Step, settings: Settings, lookup: Lookup) -> None:
    did = lookup.did
    known = KNOWN.get(step, did)
    if document_url(did, settings.plc) is None:
        step.count(metrics.LOOKUPS, "other", "unsupported")
        unsupported = Known(error="only did:plc, and did:web of a public host name, are resolved")
        _keep(step, settings, did, unsupported)
        _answer(step, did, lookup.id, unsupported)
    elif known and _serves(step, settings, lookup, known):
        step.count(metrics.LOOKUPS, _method(did), "cached")
        _answer(step, did, lookup.id, known)
    elif lookup.id or lookup.fresh or not lookup.watch:
        want_document(step, did, lookup.priority, lookup=lookup.id, fresh=lookup.fresh)
    if lookup.watch:
        watches.on_watch(step, settings, lookup)


def settle(step: Step, settings: Settings, did: str, want: Want, found: Known) -> None:
    """End a look-up with what its fetch found, and tell whoever waits for it."""
    drop_want(step, did)
    before = KNOWN.get(step, did)
    known = found
    if found.outage and before:
        known = before.model_copy(update={"error": found.error, "outage": True})
    _keep(step, settings, did, known)
    step.count(metrics.LOOKUPS, _method(did), found.resolution)
    if want.lookup:
        _answer(step, did, want.lookup, found)
    elif before and found.resolution is not Resolution.FAILED and _gist(before) != _gist(found):
        _send(step, did, 0, found)
    watches.on_document(step, settings, did, before, known)


def on_forget(step: Step, settings: Settings, did: str) -> None:
    watches.on_forget(step, did)
    EXPIRY.set(step, did, step.now + settings.identity_ttl)


def on_expiry(step: Step, did: str) -> None:
    """Only watched DIDs are kept for good: anyone may ask the gateway about any DID."""
    if WATCHES.get(step, did) is None:
        KNOWN.delete(step, did)


def _keep(step: Step, settings: Settings, did: str, known: Known) -> None:
    known.settled_at = step.now
    KNOWN.put(step, did, known)
    if WATCHES.get(step, did) is None:
        EXPIRY.set(step, did, step.now + settings.identity_ttl)


def _serves(step: Step, settings: Settings, lookup: Lookup, known: Known) -> bool:
    """A fetch that is pending means that somebody doubts what is stored."""
    if lookup.fresh or not known.is_current(step.now, settings.identity_ttl):
        return False
    pending = want_of(step, lookup.did)
    return pending is None or pending.priority == UPKEEP


def _gist(known: Known) -> tuple[str, ...]:
    return known.resolution, known.key, known.pds


def _method(did: str) -> str:
    return "plc" if is_plc(did) else "web"


def _answer(step: Step, did: str, lookup: int, known: Known) -> None:
    if lookup:
        _send(step, did, lookup, known)


def _send(step: Step, did: str, lookup: int, known: Known) -> None:
    answer = Identity(did=did, lookup=lookup, resolution=known.resolution, detail=known.error)
    if known.resolution is Resolution.FOUND:
        answer.key, answer.pds = known.key, known.pds
    step.send("identities", did, answer.encode())
