"""Something that goes on beside a test's main thread."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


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
