"""Logs what this worker has checked, matched, synced, retried and given up on, with rates."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streams import metrics

log = logging.getLogger(__name__)


def _totals() -> dict[str, float]:
    matched = metrics.SIGNAL_CHECKS.total("matched")
    return {
        "checked": matched + metrics.SIGNAL_CHECKS.total("no-signal"),
        "matched": matched,
        "synced": metrics.EVENTS.total("synced"),
        "retried": metrics.RETRIES.total(),
        "failed": metrics.GIVEN_UP.total(),
    }


async def _report(interval: float) -> None:
    before = _totals()
    while True:
        await asyncio.sleep(interval)
        now = _totals()
        done = {name: now[name] - before[name] for name in now}
        parts = (f"{name} {count:.0f} ({count / interval:.1f}/s)" for name, count in done.items())
        log.info("Repos in the last %g s: %s", interval, ", ".join(parts))
        before = now


@asynccontextmanager
async def reporting(interval: float) -> AsyncIterator[None]:
    task = asyncio.create_task(_report(interval))
    try:
        yield
    finally:
        task.cancel()
