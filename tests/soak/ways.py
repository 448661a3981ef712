"""The ways of syncing that the soak takes in turn."""

from typing import NamedTuple

from streams.simulator.data.records import FOLLOW, LIKE, POST

FILTERS = ([], [], [POST], [LIKE, FOLLOW], ["app.bsky.feed.*"], ["app.bsky.graph.*", POST])

_BACKFILLS = ("auto", "export", "ranges")


class Wanted(NamedTuple):
    """What the topic must hold. With None for `collections`, that is all of them."""

    dids: list[str]
    collections: list[str] | None


class Way(NamedTuple):
    by_hints: bool
    by_directory: bool
    backfill: str
    collections: list[str]

    @classmethod
    def of_round(cls, number, seed, random):
        """Any twelve rounds in a row have every combination, and the first two differ in all."""
        backfill = _BACKFILLS[(number + seed) % len(_BACKFILLS)]
        return cls(number % 2 == 1, number % 4 in (1, 2), backfill, random.choice(FILTERS))

    def __str__(self):
        return (
            f"{'hints' if self.by_hints else 'frames'}, --backfill {self.backfill}, "
            f"{'a signal by directory' if self.by_directory else 'the whole network'}"
        )

    def settings(self, network):
        return {
            "jetstream": [each.url for each in network.jetstreams if self.by_hints],
            "discovery": "directory" if self.by_directory else "crawl",
            "full_network": None if self.by_directory else True,
            "signal": [POST] if self.by_directory else None,
            "allow_narrowing": True,
            "backfill": self.backfill,
        }

    def scope(self):
        mode, signals = ("signal", [POST]) if self.by_directory else ("full", [])
        return {"mode": mode, "signals": signals, "excludes": [], "collections": self.collections}

    def wanted(self, network):
        dids = network.dids
        if self.by_directory:  # which names no inactive account
            truths = map(network.truth, dids)
            dids = [each.did for each in truths if each.active and POST in each.collections]
        return Wanted(dids, self.collections or None)
