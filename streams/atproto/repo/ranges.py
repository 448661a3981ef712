"""Part of a repo: the records in some ranges of keys, proven by the nodes that overlap them.

A node's parent gives it the keys that it may hold, so a range is proven whole once every subtree
that overlaps it has been read. Absence needs no proof of its own.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from typing import Final, NamedTuple

from streams.atproto.errors import Invalid
from streams.atproto.limits import MAX_KEY_BYTES
from streams.atproto.repo.mst import Lookup
from streams.atproto.repo.nodes import EMPTY_ROOT, broken_node, read_node

MAX_LOST_BLOCKS: Final = 200  # a repo that lacks more is refused

_ABOVE_ALL: Final = b"\xff" * (MAX_KEY_BYTES + 1)
_FANOUT: Final = 4


class KeyRanges:
    """The keys that begin with one of `prefixes` or are one of `paths`. Both are ASCII."""

    has_records = True  # the leaves' blocks are wanted too

    def __init__(self, prefixes: Iterable[str] = (), paths: Iterable[str] = ()) -> None:
        spans = [(prefix.encode(), prefix.encode() + _ABOVE_ALL) for prefix in prefixes]
        spans += [(path.encode(), path.encode() + b"\0") for path in paths]
        # Each range runs from a low key up to, and without, a high one.
        self._lows: list[bytes] = []
        self._highs: list[bytes] = []
        for low, high in sorted(spans):
            if self._highs and low <= self._highs[-1]:
                self._highs[-1] = max(self._highs[-1], high)
            else:
                self._lows.append(low)
                self._highs.append(high)

    def __contains__(self, key: bytes) -> bool:
        return self.overlap(key, key + b"\0")

    def overlap(self, low: bytes, high: bytes) -> bool:
        at = bisect_right(self._highs, low)
        return low < high and at < len(self._lows) and self._lows[at] < high

    def cover(self, low: bytes, high: bytes) -> bool:
        at = bisect_right(self._highs, low)
        return at < len(self._lows) and self._lows[at] <= low and high <= self._highs[at]


class CollectionEdges(KeyRanges):
    """Wherever one collection may end and the next begin, so a walk meets a key of each."""

    has_records = False

    def __contains__(self, key: bytes) -> bool:
        return True

    def overlap(self, low: bytes, high: bytes) -> bool:
        collection, slash, _ = low.partition(b"/")
        return not (slash and high.startswith(collection + slash))


class Leaf(NamedTuple):
    key: bytes
    cid: bytes


class Subtree(NamedTuple):
    """A link to a node, whose keys must lie from `low` up to, and without, `high`."""

    cid: bytes
    height: int | None = None  # a root's is not known until it is read
    low: bytes = b""
    high: bytes = _ABOVE_ALL


def walk_ranges(lookup: Lookup, root: bytes, ranges: KeyRanges) -> Iterator[Leaf | Subtree]:
    """Yield the leaves in `ranges` in key order, and in its place each subtree that is absent.

    Nothing is proven about the keys that an absent subtree may hold. A node that breaks the tree's
    rules counts as absent, unless it is the root: then this raises `Invalid`.
    """
    stack: list[Leaf | Subtree] = [] if root == EMPTY_ROOT else [Subtree(root)]
    while stack:
        item = stack.pop()
        block = lookup(item.cid) if isinstance(item, Subtree) else None
        if (
            isinstance(item, Leaf)
            or block is None
            or (below := _sound(item, block, ranges)) is None
        ):
            yield item
        else:
            stack += reversed(below)


def _sound(subtree: Subtree, block: bytes, ranges: KeyRanges) -> list[Leaf | Subtree] | None:
    try:
        return _open(subtree, block, ranges)
    except Invalid:
        if subtree.height is None:
            raise
        return None


def _open(subtree: Subtree, block: bytes, ranges: KeyRanges) -> list[Leaf | Subtree]:
    """A node's own leaves and subtrees that touch `ranges`, in order."""
    height, keys, values, children = read_node(subtree.cid, block, subtree.height)
    if keys and (keys[0] < subtree.low or keys[-1] >= subtree.high):
        raise broken_node(subtree.cid, "has keys outside the range that its parent gives it")
    found: list[Leaf | Subtree] = []
    low = subtree.low
    for index, high in enumerate([*keys, subtree.high]):
        if (child := children[index]) and ranges.overlap(low, high):
            found.append(Subtree(child, height - 1, low, high))
        if index < len(keys) and high in ranges:
            found.append(Leaf(high, values[index]))
        low = high + b"\0"
    return found


class RangeFetch:
    """Says which blocks of one tree are still to be fetched, as the caller adds them to `lookup`.

    It goes on without those that the caller adds to `lost`. After a write, begin another with the
    new root and the same blocks: most still serve. It goes depth first, so it holds little.
    """

    def __init__(
        self, lookup: Lookup, root: bytes, ranges: KeyRanges, lost: Collection[bytes] = ()
    ) -> None:
        self.total_estimate = 0  # of the repo's records: it gets better with each node read
        self._lookup = lookup
        self._ranges = ranges
        self._lost = lost
        self._stack: list[Leaf | Subtree] = [] if root == EMPTY_ROOT else [Subtree(root)]
        self._broken = 0

    def missing(self, limit: int) -> list[bytes]:
        """The next CIDs to ask for; none when all is there. Raises `Invalid` at a broken root."""
        stack, absent = self._stack, list[Leaf | Subtree]()
        wanted: dict[bytes, None] = {}
        while stack and len(absent) < limit * _FANOUT and len(wanted) < limit:
            item = stack.pop()
            if (block := self._lookup(item.cid)) is None:
                if item.cid not in self._lost:
                    absent.append(item)
                    wanted[item.cid] = None
            elif isinstance(item, Subtree):
                self._descend(item, block)
        stack += reversed(absent)
        return list(wanted)

    def wanted_estimate(self) -> int:
        """About how many records are still to be fetched at least, by the nodes read so far."""
        return sum(
            1 if isinstance(each, Leaf) else _usual_size(each.height)
            for each in self._stack
            if isinstance(each, Leaf) or self._ranges.cover(each.low, each.high)
        )

    def _descend(self, subtree: Subtree, block: bytes) -> None:
        below = _sound(subtree, block, self._ranges)
        if below is None:
            self._broken += 1
            if self._broken > MAX_LOST_BLOCKS:
                raise broken_node(subtree.cid, f"is one of over {MAX_LOST_BLOCKS} that are broken")
            return
        height, keys, _, children = read_node(subtree.cid, block, subtree.height)
        size = len(keys) + sum(map(bool, children)) * _usual_size(height - 1)
        self.total_estimate += size - _usual_size(subtree.height)
        for item in reversed(below):
            if self._ranges.has_records or isinstance(item, Subtree):
                self._stack.append(item)


def _usual_size(height: int | None) -> int:
    """How many keys a subtree holds on average. Nothing is known of one that may be the root."""
    return 0 if height is None else int(_FANOUT ** (height + 1)) - 1
