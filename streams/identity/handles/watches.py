"""Keeps the handles of watched DIDs verified.

    a look-up, or a pass --> (DOCUMENT) --> QUEUED --> verdict --> RESTING --> a pass

Each move takes a new ticket, so the answer to a check that was under way counts for nothing.
"""

from typing import Literal

from pydantic import FiniteFloat

from streams.identity.handles import operators, revalidation
from streams.identity.tables import (
    CHECKS,
    DID_CACHE,
    HELD,
    HELD_CHECKS,
    REVALIDATION_PRIORITY,
    WATCHES,
    CachedDid,
    Stage,
    Watch,
    is_current,
    is_followed,
    new_ticket,
    pending_fetch,
    queue_fetch,
    rank,
)
from streams.messages import INVALID_HANDLE, Handle, Lookup, Message
from streams.net.handles import HandleResolution
from streams.net.throttle import doubled
from streams.net.urls import document_url
from streams.runtime.api.rows import SEP, KeySet, Row, stamp, unstamp
from streams.runtime.api.step import Step
from streams.settings import Settings

# An outage that lasts this long is not a passing one.
_LONGEST_OUTAGE = 7 * 86400
_MAX_PER_STEP = 500  # DIDs of one batch, or holders of one handle
_HOLDERS = KeySet("holder")  # a verified handle, and its DID


class HandleTaken(Message):
    """To every partition of `identity`: a check begun at `at` gave this handle to this DID."""

    type: Literal["handle-taken"] = "handle-taken"
    handle: str
    did: str
    at: FiniteFloat


def on_watch(step: Step, settings: Settings, lookup: Lookup) -> None:
    did = lookup.did
    watch = WATCHES.get(step, did) or Watch()
    if watch.handle and not (lookup.fresh or watch.owed):
        step.send("identities", did, Handle(did=did, handle=watch.handle).encode())
        return
    watch.owed, watch.priority, watch.failures = True, min(watch.priority, lookup.priority), 0
    _begin(step, settings, did, watch, refresh=not _has_current_document(step, settings, did))


def on_forget(step: Step, did: str) -> None:
    if watch := WATCHES.get(step, did):
        _unqueue(step, did, watch)
        _HOLDERS.delete(step, watch.handle + SEP + did)
        WATCHES.delete(step, did)
        if watch.batch:
            revalidation.leave_batch(step, watch.batch, "skipped")


def on_document(
    step: Step, settings: Settings, did: str, before: CachedDid | None, cached: CachedDid
) -> None:
    """A fetch has ended, perhaps one that was made for the key alone."""
    watch = WATCHES.get(step, did)
    if watch is None:
        return
    if watch.refresh or (before and before.handle != cached.handle):
        _begin(step, settings, did, watch, refresh=False)


def on_next_batch(settings: Settings, step: Step, _: str) -> None:
    """Take the DIDs that have rested long enough, longest overdue first."""
    resting = CHECKS.first(step, Stage.RESTING, min(settings.handle_batch, _MAX_PER_STEP))
    due = [entry.subject for entry in resting if unstamp(entry.rank) <= step.now]
    revalidation.NEXT_BATCH.set(step, "", step.now + settings.handle_interval)
    operators.forget_old(step, settings)
    if not due:
        revalidation.report(step)
        return
    batch = revalidation.begin_batch(step, len(due))
    for did in due:
        watch = WATCHES.get(step, did) or Watch(stage=Stage.RESTING)
        watch.batch = batch
        stored_will_do = watch.unsure or is_followed(step, settings, did)
        refresh = not (stored_will_do and _has_current_document(step, settings, did))
        _begin(step, settings, did, watch, refresh=refresh)


def on_taken(step: Step, settings: Settings, taken: HandleTaken) -> None:
    """A handle names one DID: any other that holds it here loses it, unless its check is newer."""
    holders, newest = _HOLDERS.names(step, taken.handle + SEP, limit=_MAX_PER_STEP), taken
    for name in holders:
        did = name.partition(SEP)[2]
        watch = WATCHES.get(step, did)
        if did == taken.did or watch is None:
            continue
        if watch.verified_at > taken.at:
            if watch.verified_at > newest.at:
                newest = HandleTaken(handle=taken.handle, did=did, at=watch.verified_at)
            continue
        watch.error = "its handle now names another DID"
        _set_handle(step, did, watch, INVALID_HANDLE)
        if watch.stage is Stage.RESTING:
            # Not at once: a name that answers with each DID in turn would never let them rest.
            _rest(step, did, watch, settings.handle_interval)
        else:
            _begin(step, settings, did, watch, refresh=watch.refresh)
    if newest is not taken or len(holders) == _MAX_PER_STEP:  # it comes back here for the rest
        step.broadcast("identity-commands", newest.encode())


def await_document(step: Step, settings: Settings, did: str, watch: Watch) -> None:
    """Have the document fetched, since nothing else says which handle the DID claims."""
    if document_url(did, settings.plc) is None:
        watch.error = "DIDs of its kind are not resolved"
        _set_handle(step, did, watch, INVALID_HANDLE)
        _finish(step, did, watch, "skipped", settings.handle_rest)
        return
    queue_fetch(step, did, watch.priority)
    _move(step, did, watch, Stage.DOCUMENT, "")


def hold(step: Step, did: str, watch: Watch, operator: str) -> None:
    """Have a queued check wait in its operator's lane. In `CHECKS` it goes behind all others."""
    entry = CHECKS.get(step, Stage.QUEUED, did)
    since = unstamp(entry.rank[1:]) if entry else step.now
    _unqueue(step, did, watch)
    CHECKS.put(step, Stage.QUEUED, did, rank(HELD, since), Row())
    HELD_CHECKS.put(step, operator, did, rank(watch.priority, since), Row())
    watch.held_for = operator
    WATCHES.put(step, did, watch)


def conclude(
    step: Step,
    settings: Settings,
    did: str,
    watch: Watch,
    handle: str,
    claim: HandleResolution,
    at: float,
) -> None:
    """Give the verdict on `handle`, which the DID claims and which itself answered `claim`."""
    if claim.outage != watch.unsure:
        watch.unsure, watch.failures = claim.outage, 0
    if claim.did == did:
        if handle != watch.handle:
            step.broadcast("identity-commands", HandleTaken(handle=handle, did=did, at=at).encode())
        watch.verified_at, watch.failures, watch.outage_since, watch.error = at, 0, 0, ""
        _set_handle(step, did, watch, handle)
        _finish(step, did, watch, "resolved", settings.identity_ttl)
        return
    if claim.outage:
        delay = doubled(settings.handle_interval, watch.failures, settings.handle_rest)
    else:
        delay = doubled(settings.handle_rest, watch.failures, settings.identity_ttl)
    watch.error = f"{handle} does not verify: {claim.detail or 'it names another DID'}"
    _fail(step, did, watch, delay, outage=claim.outage and handle == watch.handle)


def conclude_unclaimed(step: Step, settings: Settings, did: str, watch: Watch) -> None:
    """Give the verdict on a DID whose latest fetch yielded no handle to check."""
    cached = DID_CACHE.get(step, did) or CachedDid()
    watch.error = cached.error or "its document claims no handle"
    if cached.error:
        _fail(step, did, watch, settings.handle_rest, outage=cached.outage)
        return
    _set_handle(step, did, watch, INVALID_HANDLE)
    _finish(step, did, watch, "skipped", settings.identity_ttl)


def claimed_handle(cached: CachedDid | None) -> str:
    return cached.handle if cached and not cached.outage else ""


def _has_current_document(step: Step, settings: Settings, did: str) -> bool:
    cached = DID_CACHE.get(step, did)
    if cached is None or pending_fetch(step, did):
        return False
    return is_current(step, settings, did, cached)


def _begin(step: Step, settings: Settings, did: str, watch: Watch, *, refresh: bool) -> None:
    watch.refresh = refresh
    if settings.local_pds or (not refresh and claimed_handle(DID_CACHE.get(step, did))):
        _move(step, did, watch, Stage.QUEUED, rank(watch.priority, step.now))
    elif refresh:
        await_document(step, settings, did, watch)
    else:
        conclude_unclaimed(step, settings, did, watch)


def _fail(step: Step, did: str, watch: Watch, delay: float, *, outage: bool) -> None:
    """With `outage`, a handle that was good stays so."""
    watch.failures += 1
    watch.outage_since = (watch.outage_since or step.now) if outage else 0
    keep = outage and watch.handle and step.now < watch.outage_since + _LONGEST_OUTAGE
    _set_handle(step, did, watch, watch.handle if keep else INVALID_HANDLE)
    _finish(step, did, watch, "failed", delay)


def _set_handle(step: Step, did: str, watch: Watch, handle: str) -> None:
    if handle != watch.handle or watch.owed:
        step.send("identities", did, Handle(did=did, handle=handle).encode())
    if handle != watch.handle:
        if watch.handle not in ("", INVALID_HANDLE):
            _HOLDERS.delete(step, watch.handle + SEP + did)
        if handle != INVALID_HANDLE:
            _HOLDERS.add(step, handle + SEP + did)
    watch.handle = handle


def _finish(step: Step, did: str, watch: Watch, result: revalidation.Result, delay: float) -> None:
    revalidation.count(step, watch.batch, result)
    watch.owed, watch.batch, watch.priority = False, 0, REVALIDATION_PRIORITY
    _rest(step, did, watch, delay)


def _rest(step: Step, did: str, watch: Watch, delay: float) -> None:
    watch.refresh = False
    _move(step, did, watch, Stage.RESTING, stamp(step.now + delay))


def _unqueue(step: Step, did: str, watch: Watch) -> None:
    CHECKS.remove(step, watch.stage, did)
    if watch.held_for:
        HELD_CHECKS.remove(step, watch.held_for, did)
        watch.held_for = ""


def _move(step: Step, did: str, watch: Watch, stage: Stage, position: str) -> None:
    _unqueue(step, did, watch)
    watch.stage, watch.ticket = stage, new_ticket(step)
    if stage is not Stage.DOCUMENT:
        CHECKS.put(step, stage, did, position, Row())
    WATCHES.put(step, did, watch)
