"""Work done at a steady rate in the background."""

import time
from collections.abc import Callable
from threading import Event, Lock, Thread

from streams.simulator.chaos import Chaos
from streams.simulator.network import Network

_SHORTEST_PAUSE = 0.002
_LONGEST_CATCH_UP = 1.0


class Ticker:
    """Calls `step` so many times a second on a thread of its own, until it returns False."""

    def __init__(self) -> None:
        self.rate = 0.0
        self._changing = Lock()
        self._stopping = Event()
        self._thread: Thread | None = None

    def start(self, rate: float, step: Callable[[], bool]) -> None:
        """Replace whatever is running."""
        with self._changing:
            self._join()
            self.rate = rate
            self._thread = Thread(target=self._run, args=(rate, step), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """No step is taken after this returns."""
        with self._changing:
            self._join()

    def _join(self) -> None:
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._stopping.clear()
            self._thread = None

    def _run(self, rate: float, step: Callable[[], bool]) -> None:
        due = time.monotonic()
        try:
            while not self._stopping.is_set() and step():
                now = time.monotonic()
                due = max(due + 1 / rate, now - _LONGEST_CATCH_UP)
                if due > now:
                    self._stopping.wait(min(max(due - now, _SHORTEST_PAUSE), 86_400))
        finally:
            self.rate = 0.0


class Traffic:
    """Random activity, and the paced release of held frames."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.chaos = Chaos(network, network.seed, fault_rate=0.0, lifecycle_rate=0.0)
        """What is done at each step: only writes, until its rates are raised."""
        self._activity = Ticker()
        self._releases = Ticker()

    @property
    def rate(self) -> float:
        return self._activity.rate

    def set_rate(self, rate: float) -> None:
        """Take this many steps a second. At 0 the network settles and its truth stands still."""
        if rate > 0:
            self._activity.start(rate, lambda: bool(self.chaos.step()))
        else:
            self._activity.stop()
            self.chaos.settle()

    def prepare(self, commits: int) -> None:
        """Make one-operation commits now, and hold their frames."""
        with self.network.held():
            for _ in range(commits):
                self.network.random_write()

    def release(self, count: int | None = None, rate: float | None = None) -> None:
        """Send held frames, by default all: at once, or in the background at `rate` a second."""
        if not rate:
            self.network.release(count)
            return
        turns = iter(range(self.network.frames_held if count is None else count))
        self._releases.start(
            rate, lambda: next(turns, None) is not None and self.network.release(1) > 0
        )

    def stop(self) -> None:
        self._activity.stop()
        self._releases.stop()
