"""What holds look-ups and handles up, in a user's words."""

from collections.abc import Iterator

from streams.identity.did import plc_copy
from streams.identity.did.plc_throttle import directory_of
from streams.identity.handles import operators
from streams.identity.tables import (
    CHECKS,
    HELD_CHECKS,
    PENDING_FETCHES,
    REVALIDATION_PRIORITY,
    FetchLane,
    Stage,
)
from streams.runtime.api.rows import unstamp
from streams.runtime.api.step import Table
from streams.settings import Settings
from streams.views.problems import Problem

_FAILURES = 3  # in a row, before a failure is more than a hiccup
_LONG_WAIT = 900
_PAUSE_GAP = 10  # for the request that shows whether a pause goes on


def problems(settings: Settings, table: Table, now: float) -> list[Problem]:
    return [
        *_of_directory(settings, table, now),
        *_of_export(settings, table),
        *_of_handles(settings, table, now),
    ]


def _of_directory(settings: Settings, table: Table, now: float) -> Iterator[Problem]:
    directory = directory_of(table, settings)
    throttle, depths = directory.throttle, PENDING_FETCHES.depths(table)
    waiting = depths.get(FetchLane.PLC, 0) + depths.get(FetchLane.AWAITING_PROBE, 0)
    if throttle.banned_until:
        since, state = throttle.banned_since, f"is down ({throttle.cause})"
        remedy = "Check that the workers can reach it, or name a mirror with --plc."
    elif directory.paused_since and now < throttle.paused_until + _PAUSE_GAP:
        since, state = directory.paused_since, "asks for a pause (HTTP 429)"
        remedy = "Wait. If this recurs, lower its --host-rate or use --plc-export."
    else:
        return
    yield Problem(
        kind="directory-blocked",
        subject=settings.plc,
        since=since,
        message=f"The PLC directory {settings.plc} {state}, so new repos and changed keys wait.",
        remedy=remedy,
        count=waiting,
    )


def _of_export(settings: Settings, table: Table) -> Iterator[Problem]:
    cursor = plc_copy.cursor_of(table, settings)
    if not (settings.plc_export and (cursor.unsupported or cursor.failures >= _FAILURES)):
        return
    if cursor.unsupported:
        state = "has no export that can be copied"
        remedy = "Name a directory that serves /export by `seq` with --plc, or drop --plc-export."
    else:
        state = f"cannot be copied past operation {cursor.seq:,}"
        remedy = "It is tried again by itself. Check that the workers can reach its /export."
    yield Problem(
        kind="plc-export-stuck",
        subject=settings.plc,
        since=cursor.failing_since,
        message=f"The PLC directory {settings.plc} {state} ({cursor.error}), "
        "so DIDs are looked up one by one.",
        remedy=remedy,
    )


def _of_handles(settings: Settings, table: Table, now: float) -> Iterator[Problem]:
    waiting = HELD_CHECKS.depths(table)
    if settings.handle_resolver:
        waiting = {operators.RESOLVER: CHECKS.depth(table, Stage.QUEUED)}
    troubled = dict(operators.troubled(table))
    for operator, count in waiting.items():
        name, throttle = operator or settings.handle_resolver or "", troubled.get(operator)
        if throttle and count and now < throttle.paused_until:
            since, cause = throttle.since or now, f"{name} asks for a pause (HTTP 429)"
            remedy = f"Checks resume by themselves. If this recurs, lower --host-rate {name}=RATE."
        elif throttle and throttle.failures >= _FAILURES:
            since, cause = throttle.since, throttle.error
            remedy = f"Check {name}, or name another service with --handle-resolver."
        elif (since := _waiting_since(table, operator, now)) < now - _LONG_WAIT:
            cause = f"more wait for {name} than its rate lets through"
            remedy = f"Wait, or raise --host-rate {name}=RATE if its operator allows that."
        else:
            continue
        yield Problem(
            kind="handles-held",
            subject=name,
            since=since,
            message=f"Handles cannot be verified in time: {cause}. Records are not held up.",
            remedy=remedy,
            count=count,
        )


def _waiting_since(table: Table, operator: str, now: float) -> float:
    """Of the next check that somebody waits for. The pass over old handles may take its time."""
    first = (
        HELD_CHECKS.first(table, operator, 1) if operator else CHECKS.first(table, Stage.QUEUED, 1)
    )
    ranks = (entry.rank for entry in first if int(entry.rank[0]) < REVALIDATION_PRIORITY)
    return next((unstamp(rank[1:]) for rank in ranks), now)
