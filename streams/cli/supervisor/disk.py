"""Saying that the data folder's disk is full, which otherwise shows as any of a dozen errors."""

import asyncio
import logging
import os
import time
from pathlib import Path

from streams.logs import LastingConditions

log = logging.getLogger(__name__)

# A write can fail with a little left: tables and Kafka take their room some megabytes at a time.
FULL_BELOW = 16 << 20
ROOM_ABOVE = 32 << 20
_INTERVAL = 2.0


class DiskWatch:
    def __init__(self, folder: Path) -> None:
        self.sentence = (
            f"The disk of the data folder {folder} is full: free some space there, "
            "and the sync goes on with nothing lost."
        )
        self._folder = folder
        self._conditions = LastingConditions(log)
        self._full = False

    def free_bytes(self) -> float:
        """None are of use without a free inode. A disk that cannot be asked is not called full."""
        try:
            disk = os.statvfs(self._folder)
        except OSError:
            return float("inf")
        if disk.f_files and not disk.f_favail:
            return 0
        return disk.f_bavail * disk.f_frsize if disk.f_blocks else float("inf")

    def is_full(self) -> bool:
        """Look, and log it if that is news."""
        self._full = self.free_bytes() < (ROOM_ABOVE if self._full else FULL_BELOW)
        if self._full:
            self._conditions.holds("full", self.sentence, time.monotonic())
        else:
            self._conditions.ended("full", f"The disk of {self._folder} has room again.")
        return self._full

    async def follow(self) -> None:
        while True:
            self.is_full()
            await asyncio.sleep(_INTERVAL)

    async def until_room(self) -> None:
        while self.is_full():  # noqa: ASYNC110 (nothing announces free space)
            await asyncio.sleep(_INTERVAL)
