"""Small repos whose commits have the proofs of large ones.

A proof holds only the nodes on the way to the key that changed, so a repo needs to be deep only
there. Each of these writes at the end of one collection, and has keys of every layer on both sides
of that place, most with a subtree of one key beside them. A key's layer comes from its hash, so
the keys are searched for once, and all repos share them.

The shape is that of 148 commits which Bluesky's relay sent in July 2026. On average they had 8.5
nodes with 39 entries and 37 subtrees, under a root of layer 7.2.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count
from random import Random

from streams.simulator.data.identifiers import random_did, tid
from streams.simulator.data.keys import SigningKey
from streams.simulator.data.mst import layer_of
from streams.simulator.data.records import FOLLOW, LIKE, POST, REPOST, random_record
from streams.simulator.data.repository import Repository
from streams.simulator.model import frames
from streams.simulator.model.frames import Frame

_SHARES = {LIKE: 72, POST: 11, REPOST: 10, FOLLOW: 7}
_NEXT = {LIKE: POST, POST: REPOST, REPOST: FOLLOW, FOLLOW: "app.bsky.graph.list"}
_ROOT_LAYERS = (6, 7, 7, 8, 8, 8)  # a key of layer 9 takes a second to find
_ANOTHER_ENTRY, _MOST_ENTRIES = 0.72, 8  # on one side, in one node
_SUBTREE = 0.87
_DELETES = 0.03
_HISTORY, _SLOT = 1_680_000_000_000_000, 10**11  # microseconds
_OLD_RECORDS = 8192  # of each collection


class DeepRepo:
    def __init__(self, random: Random, key: SigningKey, now: float) -> None:
        self._random = random
        (self._collection,) = random.choices(list(_SHARES), list(_SHARES.values()))
        top = random.choice(_ROOT_LAYERS)
        paths = [*_side(random, self._collection, top, -1)]
        paths += _side(random, _NEXT[self._collection], top, +1)
        records = {
            path: _old_record(path.partition("/")[0], random.randrange(_OLD_RECORDS))
            for path in paths
        }
        self.repo = Repository(random_did(random), key, tid(round(now * 1e6)), records)

    def write(self, now: float) -> Frame:
        """Add a record to the collection, or now and then delete its newest."""
        rev, prefix = tid(round(now * 1e6)), f"{self._collection}/"
        writes: dict[str, bytes | None]
        if self._random.random() < _DELETES and (
            paths := [path for path in self.repo.cids if path.startswith(prefix)]
        ):
            writes = {max(paths): None}
        else:
            writes = {prefix + rev: random_record(self._random, self._collection, now)}
        commit = self.repo.commit(writes, rev)
        return frames.render(frames.commit(self.repo, commit, legacy=False), now)


def _side(random: Random, collection: str, top: int, direction: int) -> Iterator[str]:
    """The keys before (-1) or after (+1) the place of the writes: the further, the higher."""
    for layer in range(top + 1):
        entries = 0
        while entries < _MOST_ENTRIES and random.random() < _ANOTHER_ENTRY:
            entries += 1
        for entry in range(random.randint(1, 2) if layer == top else entries):
            slot = 2 * (layer * _MOST_ENTRIES + entry) + 1
            yield _path(collection, direction * slot, layer)
            if layer and random.random() < _SUBTREE:
                yield _path(collection, direction * (slot + 1), layer - 1)


@cache
def _path(collection: str, slot: int, layer: int) -> str:
    """A key of this layer, which sorts after those of all lower slots."""
    paths = (f"{collection}/{tid(moment)}" for moment in count(_HISTORY + slot * _SLOT, 1009))
    return next(path for path in paths if layer_of(path.encode()) == layer)


@cache
def _old_record(collection: str, number: int) -> bytes:
    return random_record(Random(number), collection, _HISTORY / 1e6 + number)
