"""Keeping other processes out of a folder. The kernel drops a lock however its holder ends."""

import fcntl
import time
from pathlib import Path
from typing import TextIO


def lock(path: Path, patience: float = 0) -> TextIO:
    """Lock a file until it is closed, making it and its folder if need be.

    Raises `BlockingIOError` if another process has it for `patience` seconds, or another `OSError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file, deadline = path.open("a+"), time.monotonic() + patience
    while not _take(file, fcntl.LOCK_EX):
        if time.monotonic() >= deadline:
            file.close()
            raise BlockingIOError
        time.sleep(0.02)
    return file


def is_locked(path: Path) -> bool:
    """Asking holds the lock for a moment, so whoever may want it meanwhile needs some patience."""
    with path.open() as file:
        return not _take(file, fcntl.LOCK_SH)


def _take(file: TextIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
