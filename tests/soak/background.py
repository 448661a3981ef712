"""What goes on beside the soak's main thread, and the record of it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime


@contextmanager
def repeating(action, interval):
    """Call `action` in a thread until the block ends, and then raise whatever it raised.

    Gives a future, which is done early only if `action` has raised.
    """
    ended = threading.Event()

    def repeat():
        due = time.monotonic()
        while not ended.wait(max(due - time.monotonic(), 0)):
            due = time.monotonic() + interval
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield running
        finally:
            ended.set()
        running.result()


class Journal:
    """All that was done, with times that line up with the workers' log."""

    def __init__(self, path):
        self._file = path.open("w", buffering=1)

    def note(self, text):
        line = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {text}"
        self._file.write(f"{line}\n")
        return line

    def say(self, text):
        print(self.note(text), flush=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
