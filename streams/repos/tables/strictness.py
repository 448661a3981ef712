"""Which PDSes speak sync 1.1. A host is lenient until it shows that, then strict for good."""

from streams.messages import Strict
from streams.runtime.api.rows import KeySet
from streams.runtime.api.step import Step

_STRICT = KeySet("strict")


def is_strict(step: Step, host: str) -> bool:
    return _STRICT.has(step, host)


def make_strict(step: Step, host: str) -> None:
    """Note a valid `#sync` or sync 1.1 commit from `host`, and tell the other partitions."""
    seen: set[str] = step.memo.setdefault("strict", set())
    if host not in seen:
        seen.add(host)
        if not is_strict(step, host):
            _STRICT.add(step, host)
            step.broadcast("repos-commands", Strict(host=host).encode())


def on_strict(step: Step, news: Strict) -> None:
    if not is_strict(step, news.host):
        _STRICT.add(step, news.host)
