"""The keys that a job wants. Verifier processes import this, so it imports little."""

from collections.abc import Collection

from streams.atproto.repo.ranges import KeyRanges
from streams.scope import Filter


def ranges_of(wanted: Filter, paths: Collection[str]) -> KeyRanges:
    """The keys that a job asks for: its paths if it has any, or else its filter's collections."""
    if paths or wanted.nothing:
        return KeyRanges(paths=paths)
    prefixes = [name[:-1] if name.endswith("*") else name + "/" for name in wanted.patterns]
    return KeyRanges(prefixes or [""])
