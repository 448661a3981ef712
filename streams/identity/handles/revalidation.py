"""The counts of the pass over missing and old handles, and the timer that drives it."""

import logging
from typing import Literal, get_args

from pydantic import Field

from streams import metrics
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer

log = logging.getLogger(__name__)

NEXT_BATCH = Timer("handle-batch")
Result = Literal["resolved", "failed", "skipped"]


class Pass(Row):
    batch: int = 0
    left: int = 0  # of that batch
    results: dict[Result, int] = Field(default_factory=dict)  # since the last report


_PASS = Rows("pass", Pass)


def begin_batch(step: Step, size: int) -> int:
    """Return the number of a new batch. Stragglers of the last one no longer hold up the next."""
    state = _PASS.get(step) or Pass()
    state.batch, state.left = state.batch + 1, size
    _PASS.put(step, "", state)
    return state.batch


def leave_batch(step: Step, batch: int, result: Result) -> None:
    """Count one DID of `batch`; the last calls for the next batch."""
    state = _PASS.get(step) or Pass()
    state.results[result] = state.results.get(result, 0) + 1
    if batch == state.batch:
        state.left -= 1
        if not state.left:
            NEXT_BATCH.set(step, "", step.now)
    _PASS.put(step, "", state)


def count(step: Step, batch: int, result: Result) -> None:
    """Count a verdict, which is part of a pass if it has a batch."""
    step.count(metrics.HANDLE_CHECKS, result)
    if batch:
        leave_batch(step, batch, result)


def report(step: Step) -> None:
    """Log what the pass that has just ended did, if anything."""
    state = _PASS.get(step)
    if state is None or not state.results:
        return
    counts = [state.results.get(result, 0) for result in get_args(Result)]
    step.after_commit(lambda: log.info("Handle pass: %d resolved, %d failed, %d skipped", *counts))
    state.results = {}
    _PASS.put(step, "", state)
