"""The soak's record of what it did."""

from datetime import UTC, datetime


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
