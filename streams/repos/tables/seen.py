"""The exact collections that fit a signal's prefix: a directory can be asked only for those."""

from collections.abc import Iterable

from streams.messages import CollectionSeen
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import Counters, KeySet
from streams.runtime.api.step import Step
from streams.scope import Discovery, matches

MAX_SEEN = 1000  # anyone can make up a collection under any prefix

_SEEN = KeySet("collection-seen")
_COUNT = Counters("collections-seen")


def signal_prefixes(step: Step) -> list[str]:
    config = config_of(step)
    signals = config.scope.signals if config.discovery is Discovery.DIRECTORY else ()
    return [signal for signal in signals if signal.endswith("*")]


def note_seen(step: Step, collections: Iterable[str]) -> None:
    """Tell `hosts` of those that this partition has not seen before."""
    prefixes = signal_prefixes(step)
    for name in sorted(collections) if prefixes else ():
        if matches(prefixes, name) and not _SEEN.has(step, name) and _COUNT.get(step) < MAX_SEEN:
            _SEEN.add(step, name)
            _COUNT.add(step, "", 1)
            step.broadcast("hosts-commands", CollectionSeen(collection=name).encode())


def forget_seen(step: Step) -> None:
    for name in _SEEN.names(step, limit=MAX_SEEN):
        _SEEN.delete(step, name)
        _COUNT.add(step, "", -1)
