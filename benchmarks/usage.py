"""The CPU and memory of a process and all that it has started."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import psutil

_INTERVAL = 0.25


class Meter:
    """Processes are grouped by what they are: a role, the broker, the verifiers, or `name`.

    Memory is the sum of resident sets in MB, so a library that processes share counts in each.
    """

    def __init__(self, pid: int, name: str) -> None:
        self.peak = 0.0
        self.peaks: dict[str, float] = {}  # of each group
        self.largest = 0.0  # of any one process
        self._root = psutil.Process(pid)
        self._name = name

    def cpu(self) -> Counter[str]:
        """Seconds so far, of user and system time, processes that have ended included."""
        seconds: Counter[str] = Counter()
        for group, process in self._processes():
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds[group] += times.user + times.system
                ended = "verifiers" if group == "hosts" else group
                seconds[ended] += times.children_user + times.children_system
        return seconds

    def memory(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for group, process in self._processes():
            with suppress(psutil.NoSuchProcess):
                size = process.memory_info().rss / 1e6
                sizes[group] += size
                self.largest = max(self.largest, size)
        self.peak = max(self.peak, sum(sizes.values()))
        for group, size in sizes.items():
            self.peaks[group] = max(self.peaks.get(group, 0), size)
        return sizes

    async def watch(self) -> None:
        """Keep the peaks up to date until cancelled."""
        while True:
            await asyncio.to_thread(self.memory)
            await asyncio.sleep(_INTERVAL)

    def _processes(self) -> Iterator[tuple[str, psutil.Process]]:
        with suppress(psutil.NoSuchProcess):
            for process in (self._root, *self._root.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    yield self._group(process.cmdline()), process

    def _group(self, command: list[str]) -> str:
        if command and command[0].endswith("java"):
            return "broker"
        if any(word.endswith(".verifier_process") for word in command):
            return "verifiers"
        return command[command.index("worker") + 1] if "worker" in command else self._name
