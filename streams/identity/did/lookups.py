"""Answers `Lookup`: from the table if that will do, else by a fetch of the DID's document."""

from msgspec.structs import replace

from streams import metrics
from streams.identity.did.operations import answer_from
from streams.identity.handles import watches
from streams.identity.tables import (
    COPIED,
    DID_CACHE,
    REVALIDATION_PRIORITY,
    WATCHES,
    CachedDid,
    PendingFetch,
    drop_pending,
    is_current,
    is_followed,
    pending_fetch,
    queue_fetch,
)
from streams.messages import Identity, Lookup, Resolution
from streams.net.urls import document_url, is_plc
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

EXPIRY = Timer("expiry")


def on_lookup(step: Step, settings: Settings, lookup: Lookup) -> None:
    did = lookup.did
    cached = DID_CACHE.get(step, did)
    if document_url(did, settings.plc) is None:
        step.count(metrics.LOOKUPS, "other", "unsupported")
        unsupported = CachedDid(
            error="only did:plc, and did:web of a public host name, are resolved"
        )
        _keep(step, settings, did, unsupported)
        _answer(step, did, lookup.id, unsupported)
    elif cached and _serves(step, settings, lookup, cached):
        step.count(metrics.LOOKUPS, _method(did), "cached")
        _answer(step, did, lookup.id, cached)
    elif cached is None and (copied := _from_copy(step, settings, lookup)):
        step.count(metrics.LOOKUPS, _method(did), "cached")
        take_answer(step, settings, did, lookup.id, copied)
    elif lookup.id or lookup.fresh or not lookup.watch:
        queue_fetch(step, did, lookup.priority, lookup=lookup.id, fresh=lookup.fresh)
    if lookup.watch:
        watches.on_watch(step, settings, lookup)


def complete_lookup(
    step: Step, settings: Settings, did: str, pending: PendingFetch, found: CachedDid
) -> None:
    """End a look-up with what its fetch found, and tell whoever waits for it."""
    drop_pending(step, did)
    step.count(metrics.LOOKUPS, _method(did), found.resolution)
    take_answer(step, settings, did, pending.lookup, found)


def take_answer(step: Step, settings: Settings, did: str, lookup: int, found: CachedDid) -> None:
    """Store what was found. `repos` hears of it if `lookup` asked, or if it is a change."""
    before = DID_CACHE.get(step, did)
    cached = found
    if found.outage and before:
        cached = replace(before, error=found.error, outage=True)
    _keep(step, settings, did, cached)
    if lookup:
        _send(step, did, lookup, found)
    elif (
        before
        and found.resolution is not Resolution.FAILED
        and _key_and_pds(before) != _key_and_pds(found)
    ):
        _send(step, did, 0, found)
    watches.on_document(step, settings, did, before, cached)


def on_forget(step: Step, settings: Settings, did: str) -> None:
    watches.on_forget(step, did)
    EXPIRY.set(step, did, step.now + settings.identity_ttl)


def on_expiry(step: Step, did: str) -> None:
    """Only watched DIDs are kept for good: anyone may ask the gateway about any DID."""
    if WATCHES.get(step, did) is None:
        DID_CACHE.delete(step, did)


def _keep(step: Step, settings: Settings, did: str, cached: CachedDid) -> None:
    cached.settled_at = step.now
    DID_CACHE.put(step, did, cached)
    if WATCHES.get(step, did) is None:
        EXPIRY.set(step, did, step.now + settings.identity_ttl)


def _serves(step: Step, settings: Settings, lookup: Lookup, cached: CachedDid) -> bool:
    """A fetch that is pending means that somebody doubts what is stored."""
    if lookup.fresh or not is_current(step, settings, lookup.did, cached):
        return False
    pending = pending_fetch(step, lookup.did)
    return pending is None or pending.priority == REVALIDATION_PRIORITY


def _from_copy(step: Step, settings: Settings, lookup: Lookup) -> CachedDid | None:
    did = lookup.did
    if lookup.fresh or not is_followed(step, settings, did) or pending_fetch(step, did):
        return None
    operation = COPIED.get(step, did)
    return answer_from(did, operation, step.now) if operation else None


def _key_and_pds(cached: CachedDid) -> tuple[str, ...]:
    return cached.resolution, cached.key, cached.pds


def _method(did: str) -> str:
    return "plc" if is_plc(did) else "web"


def _answer(step: Step, did: str, lookup: int, cached: CachedDid) -> None:
    if lookup:
        _send(step, did, lookup, cached)


def _send(step: Step, did: str, lookup: int, cached: CachedDid) -> None:
    answer = Identity(did=did, lookup=lookup, resolution=cached.resolution, detail=cached.error)
    if cached.resolution is Resolution.FOUND:
        answer.key, answer.pds = cached.key, cached.pds
    step.send("identities", did, answer.encode())
