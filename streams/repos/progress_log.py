"""Logs what this worker has checked, matched, synced, retried and given up on, with rates."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streams import metrics
from streams.logs import log_progress, rates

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


@asynccontextmanager
async def reporting(interval: float) -> AsyncIterator[None]:
    totals = _totals()

    def line() -> str:
        done = {name: total - totals[name] for name, total in _totals().items()}
        totals.update(_totals())
        return f"Repos in the last {interval:g} s: {rates(done, interval)}"

    task = asyncio.create_task(log_progress(log, interval, line))
    try:
        yield
    finally:
        task.cancel()
