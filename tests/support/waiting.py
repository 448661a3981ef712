"""Waiting for a condition, with a deadline that fails the test."""

import asyncio
import inspect
import time

PAUSE = 0.05


def wait_until(condition, timeout=60, what=None):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check(deadline, timeout, what or condition)
        time.sleep(PAUSE)
    return result


async def async_wait_until(condition, timeout=60, what=None):
    """Like `wait_until`, without blocking the loop. `condition` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        _check(deadline, timeout, what or condition)
        await asyncio.sleep(PAUSE)


def _check(deadline, timeout, what):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s in vain for {what}")
