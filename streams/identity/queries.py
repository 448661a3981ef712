"""What `identity` tells the gateway and Prometheus."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from streams import metrics
from streams.identity.did.plc_throttle import blocked_until, directory_of
from streams.identity.tables import (
    CHECKS,
    DID_CACHE,
    HELD_CHECKS,
    PENDING_FETCHES,
    WATCHES,
    FetchLane,
    Stage,
    pending_fetch,
)
from streams.net.urls import is_plc
from streams.runtime.api.role import GaugeSample
from streams.runtime.api.rows import unstamp
from streams.runtime.api.step import Table
from streams.scope import Did
from streams.settings import Settings
from streams.views.identity import DocumentView, LookupView


class _About(BaseModel):
    did: Did


def document(table: Table, parameters: Mapping[str, Any]) -> DocumentView | None:
    did = _About.model_validate(parameters).did
    cached = DID_CACHE.get(table, did)
    if cached is None or not cached.document:
        return None
    return DocumentView(
        did=did, document=orjson.loads(cached.document), fetched_at=cached.fetched_at
    )


def lookup(settings: Settings, table: Table, parameters: Mapping[str, Any]) -> LookupView | None:
    did = _About.model_validate(parameters).did
    cached, pending, watch = (
        DID_CACHE.get(table, did),
        pending_fetch(table, did),
        WATCHES.get(table, did),
    )
    if not (cached or pending or watch):
        return None
    waiting_for, next_attempt = "", None
    if pending:
        waiting_for, next_attempt = _document_wait(table, settings, did, time.time())
    elif watch and watch.stage is Stage.QUEUED:
        waiting_for = "its handle to be verified"
        if watch.held_for:
            waiting_for += f", in its turn among those of {watch.held_for}"
    elif watch and watch.error and (entry := CHECKS.get(table, Stage.RESTING, did)):
        next_attempt = unstamp(entry.rank)
    return LookupView(
        did=did,
        waiting_for=waiting_for,
        next_attempt=next_attempt,
        error=next((row.error for row in (pending, cached, watch) if row and row.error), ""),
        outage=cached is not None and cached.outage,
        settled_at=cached.settled_at if cached else 0,
        watched=watch is not None,
        handle=watch.handle if watch else "",
    )


def _document_wait(
    table: Table, settings: Settings, did: str, now: float
) -> tuple[str, float | None]:
    directory = directory_of(table, settings)
    throttle = directory.throttle
    if is_plc(did) and throttle.banned_until:
        return f"the PLC directory, which is down ({throttle.cause})", throttle.banned_until
    if is_plc(did) and now < throttle.paused_until:
        return "the PLC directory, which asked for a pause", blocked_until(directory, settings)
    return "its DID document", None


def gauges(settings: Settings, table: Table, now: float) -> Iterator[GaugeSample]:
    throttle = directory_of(table, settings).throttle
    blocked = bool(throttle.banned_until) or now < throttle.paused_until
    yield GaugeSample(metrics.DIRECTORY_BLOCKED, blocked)
    yield GaugeSample(
        metrics.QUEUE_DEPTH, sum(PENDING_FETCHES.depths(table).values()), ("lookups",)
    )
    yield GaugeSample(metrics.QUEUE_DEPTH, CHECKS.depth(table, Stage.QUEUED), ("handles",))
    fetches = [entry.rank for lane in FetchLane for entry in PENDING_FETCHES.first(table, lane, 1)]
    handles = [entry.rank for entry in CHECKS.first(table, Stage.QUEUED, 1)]
    for lane in HELD_CHECKS.depths(table):
        handles += [entry.rank for entry in HELD_CHECKS.first(table, lane, 1)]
    for queue, ranks in (("lookups", fetches), ("handles", handles)):
        since = min((unstamp(rank[1:]) for rank in ranks), default=now)
        yield GaugeSample(metrics.QUEUE_AGE, max(0, now - since), (queue,))
