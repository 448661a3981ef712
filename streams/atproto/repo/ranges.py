"""Part of a repo: the records in some ranges of keys, proven by the nodes that overlap them.

A node's parent gives it the keys that it may hold, so a range is proven whole once every subtree
that overlaps it has been read. Absence needs no proof of its own.
"""

from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from streams.atproto.data.car import Blocks
from streams.atproto.limits import MAX_KEY_BYTES
from streams.atproto.repo.mst import Lookup
from streams.atproto.repo.nodes import EMPTY_ROOT, broken_node, read_node

_ABOVE_ALL: Final = b"\xff" * (MAX_KEY_BYTES + 1)
_FANOUT: Final = 4


class KeyRanges:
    """The keys that begin with one of `prefixes` or are one of `paths`. Both are ASCII."""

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

    Nothing is proven about the keys that an absent subtree may hold. Raises `Invalid` at a defect.
    """
    stack: list[Leaf | Subtree] = [] if root == EMPTY_ROOT else [Subtree(root)]
    while stack:
        item = stack.pop()
        if isinstance(item, Subtree) and (block := lookup(item.cid)) is not None:
            stack += reversed(_open(item, block, ranges))
        else:
            yield item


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
    """Says which blocks of one tree are still to be fetched, as the caller adds them to `blocks`.

    After a write, begin another with the new root and the same `blocks`: most still serve.
    """

    def __init__(self, blocks: Blocks, root: bytes, ranges: KeyRanges) -> None:
        self._blocks = blocks
        self._root = root
        self._ranges = ranges
        self._nodes = deque([] if root == EMPTY_ROOT else [Subtree(root)])
        self._records: OrderedDict[bytes, None] = OrderedDict()
        self._leaves = 0
        self._lost: set[bytes] = set()

    def missing(self, limit: int) -> list[bytes]:
        """The next CIDs to ask for; none when all is there. Raises `Invalid` at a defect.

        Nodes come first, since it is those that a write removes from the host.
        """
        absent: list[Subtree] = []
        while self._nodes and len(absent) < limit:
            subtree = self._nodes.popleft()
            if (block := self._blocks.get(subtree.cid)) is not None:
                self._descend(_open(subtree, block, self._ranges))
            elif subtree.cid not in self._lost:
                absent.append(subtree)
        self._nodes.extendleft(reversed(absent))
        wanted, settled = dict.fromkeys(subtree.cid for subtree in absent), []
        for cid in self._records:
            if len(wanted) == limit:
                break
            if cid in self._blocks or cid in self._lost:
                settled.append(cid)
            else:
                wanted[cid] = None
        for cid in settled:
            del self._records[cid]
        return list(wanted)

    def give_up(self, cid: bytes) -> None:
        """The host has lost this block: go on without it."""
        self._lost.add(cid)

    def wanted_estimate(self) -> int:
        """About how many records the ranges hold at least, by the nodes read so far."""
        whole = (each for each in self._nodes if self._ranges.cover(each.low, each.high))
        return self._leaves + sum(_FANOUT ** ((each.height or 0) + 1) - 1 for each in whole)

    def total_estimate(self) -> int:
        """About how many records the repo holds, by its root; 0 until that is at hand."""
        if self._root == EMPTY_ROOT or (block := self._blocks.get(self._root)) is None:
            return 0
        height, keys, _, _ = read_node(self._root, block, None)
        return int((len(keys) + 1) * _FANOUT**height - 1)

    def _descend(self, items: list[Leaf | Subtree]) -> None:
        for item in items:
            if isinstance(item, Subtree):
                self._nodes.append(item)
            else:
                self._records[item.cid] = None
                self._leaves += 1
