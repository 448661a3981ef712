"""When handler errors are too many to be the bad luck of a few repos.

Each input topic and each kind of timer is judged alone, by its latest keys. Keys are counted, not
messages, so one busy repo cannot stop the others; and they are counted however slowly they come,
so a quiet deployment is covered too. Bad input is not counted at all, nor is a message that was
dropped with nothing written.
"""

from collections import defaultdict

# A partition stops once more than this share of the latest keys have failed...
WINDOW_KEYS = 100
MAX_FAILING_SHARE = 0.5
# ...with this many errors between them, none older than this many seconds.
MIN_ERRORS = 10
MAX_ERROR_AGE = 86_400
# A key counts for one error, except on a partition with so few keys that it would never stop.
FEW_KEYS = 20
MAX_ERRORS_OF_A_KEY = 5

Key = bytes | str | None


class TooManyErrors(Exception):
    """The step must not be committed, and no other begun. The message says what failed, and how."""


class ErrorLimit:
    """Follows the handlers of one partition. A `source` is named as in "a message of frames"."""

    def __init__(self) -> None:
        # By source, the times of each key's errors. The latest key is last.
        self._windows: defaultdict[str, dict[Key, tuple[float, ...]]] = defaultdict(dict)
        self._unjudged: dict[str, Exception] = {}

    def handled(self, source: str, key: Key) -> None:
        window = self._windows[source]
        window[key] = window.pop(key, ())

    def failed(self, source: str, key: Key, error: Exception, now: float) -> None:
        window = self._windows[source]
        window[key] = (*window.pop(key, ()), now)[-MAX_ERRORS_OF_A_KEY:]
        self._unjudged[source] = error

    def check(self, now: float) -> None:
        """Raise `TooManyErrors` if a source that has just failed is over the limit."""
        for source, window in self._windows.items():
            if len(window) > WINDOW_KEYS:
                self._windows[source] = dict(list(window.items())[-WINDOW_KEYS:])
        while self._unjudged:
            source, error = self._unjudged.popitem()
            window = self._windows[source]
            counts = (sum(now - at < MAX_ERROR_AGE for at in times) for times in window.values())
            failing = [count for count in counts if count]
            few = all(len(each) < FEW_KEYS for each in self._windows.values())
            errors = sum(failing) if few else len(failing)
            if errors >= MIN_ERRORS and len(failing) > MAX_FAILING_SHARE * len(window):
                raise TooManyErrors(
                    f"handling {source} failed for {len(failing)} of the last {len(window)} keys, "
                    f"most recently with {error!r:.200}"
                ) from error
