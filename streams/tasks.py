"""Running several things at once."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any


def usable_cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    """Then cancel the others and wait for them. If the first raised, so does this."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
