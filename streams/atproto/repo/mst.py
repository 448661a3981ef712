"""Whole trees, walked in key order, and the partial trees that commits carry."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from streams.atproto.data.car import Blocks
from streams.atproto.data.cid import cid_of, cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.repo.nodes import (
    EMPTY_ROOT,
    broken_node,
    encode_node,
    key_height,
    read_node,
    relink,
)

Lookup: TypeAlias = Callable[[bytes], bytes | None]
Run: TypeAlias = tuple[list[bytes], list[bytes]]  # neighbouring keys, and their values


def walk(lookup: Lookup, root: bytes) -> Iterator[Run]:
    """Yield all of a tree in key order, raising `Invalid` at the first defect or absent node.

    A subtree that is linked twice repeats a key, so no node with entries is accepted twice.
    """
    last = b""
    for run in () if root == EMPTY_ROOT else _runs(lookup, root, None):
        if run[0][0] <= last:
            raise Invalid(Fault.BAD_TREE, "The tree's keys are out of order.")
        last = run[0][-1]
        yield run


def _runs(lookup: Lookup, cid: bytes, height: int | None) -> Iterator[Run]:
    block = lookup(cid)
    if block is None:
        raise _absent(cid)
    height, keys, values, children = read_node(cid, block, height)
    start = 0
    if height:
        for index, child in enumerate(children):
            if child is not None:
                if start < index:
                    yield keys[start:index], values[start:index]
                    start = index
                yield from _runs(lookup, child, height - 1)
    if start < len(keys):
        yield keys[start:], values[start:]


@dataclass(slots=True)
class _Node:
    """Never changed once made, so that an inversion leaves the tree it started from intact."""

    keys: list[bytes]
    values: list[bytes]
    children: list["_Subtree"]  # children[i] holds the keys just below keys[i]
    cid: bytes | None = None  # known only if it was read from a block
    # The block of a node with these keys and values, and the children that it names.
    block: bytes = b""
    links: Sequence[bytes | None] = ()


_Subtree: TypeAlias = _Node | bytes | None  # bytes: the CID of a node that is not at hand


class PartialTree:
    """The nodes under `root` that are among `blocks`, checked against every invariant.

    A question that needs an absent node raises `Invalid` with `Fault.INCOMPLETE`.
    """

    __slots__ = ("_height", "_root")

    def __init__(self, blocks: Blocks, root: bytes) -> None:
        self._height = 0
        self._root: _Subtree = None if root == EMPTY_ROOT else root
        if self._root is not None and root in blocks:
            self._height, self._root = _load(blocks, set(), root, None, b"", None)

    def get(self, key: bytes) -> bytes | None:
        """The value of `key`, or None if the tree proves that it has none."""
        subtree = self._root
        while subtree is not None:
            node = _opened(subtree)
            index = bisect_left(node.keys, key)
            if index < len(node.keys) and node.keys[index] == key:
                return node.values[index]
            subtree = node.children[index]
        return None

    def has_prefix(self, prefix: bytes) -> bool | None:
        """Whether any key begins with `prefix`; None if only an absent node could tell."""
        subtree = self._root
        while isinstance(subtree, _Node):
            index = bisect_left(subtree.keys, prefix)
            if index < len(subtree.keys) and subtree.keys[index].startswith(prefix):
                return True
            subtree = subtree.children[index]
        return False if subtree is None else None

    def root_with(self, edits: dict[bytes, bytes | None]) -> bytes:
        """The root that the tree would have with these values set, and the Nones removed.

        The order of edits decides which nodes are needed. Setting needs only the path to its
        key. Removing joins the subtrees on both sides of the key, so it comes last and from
        the leaves up: then two nodes are joined only if they are one in the result as well.
        """
        root, height = self._root, self._height
        removals = []
        for key, value in edits.items():
            if value is None:
                removals.append(key)
                continue
            level = key_height(key)
            while height < level:
                root, height = _node([], [], [root]), height + 1
            root = _put(root, height - level, key, value)
        if len(removals) > 1:
            removals.sort(key=key_height)
        for key in removals:
            root = _remove(root, key)
        while isinstance(root, _Node) and not root.keys:
            root = root.children[0]
        return _cid(root) or EMPTY_ROOT


def _load(
    blocks: Blocks, seen: set[bytes], cid: bytes, height: int | None, low: bytes, high: bytes | None
) -> tuple[int, _Node]:
    """Load a node whose keys must lie between `low` and `high`, and all at hand below it."""
    if cid in seen:
        raise broken_node(cid, "is linked twice")
    seen.add(cid)
    block = blocks[cid]
    height, keys, values, links = read_node(cid, block, height)
    if keys and (keys[0] <= low or (high is not None and keys[-1] >= high)):
        raise broken_node(cid, "has keys outside the range that its parent gives it")
    children: list[_Subtree] = [*links]
    if height:
        for index, link in enumerate(links):
            if link in blocks:
                above = keys[index - 1] if index else low
                below = keys[index] if index < len(keys) else high
                children[index] = _load(blocks, seen, link, height - 1, above, below)[1]
    return height, _Node(keys, values, children, cid, block, links)


def _put(subtree: _Subtree, depth: int, key: bytes, value: bytes) -> _Node:
    """Set `key`, which belongs `depth` levels below the top of `subtree`."""
    node = _Node([], [], [None]) if subtree is None else _opened(subtree)
    index = bisect_left(node.keys, key)
    if depth:
        return _with_child(node, index, _put(node.children[index], depth - 1, key, value))
    keys, values, children = node.keys[:], node.values[:], node.children[:]
    if index < len(keys) and keys[index] == key:
        values[index] = value
    else:
        keys.insert(index, key)
        values.insert(index, value)
        children[index : index + 1] = _split(children[index], key)
    return _Node(keys, values, children)


def _split(subtree: _Subtree, key: bytes) -> tuple[_Subtree, _Subtree]:
    if subtree is None:
        return None, None
    node = _opened(subtree)
    index = bisect_left(node.keys, key)
    left, right = _split(node.children[index], key)
    return (
        _node(node.keys[:index], node.values[:index], [*node.children[:index], left]),
        _node(node.keys[index:], node.values[index:], [right, *node.children[index + 1 :]]),
    )


def _remove(subtree: _Subtree, key: bytes) -> _Subtree:
    if subtree is None:
        return None
    node = _opened(subtree)
    index = bisect_left(node.keys, key)
    if index == len(node.keys) or node.keys[index] != key:
        child = _remove(node.children[index], key)
        return _with_child(node, index, child) if node.keys or child is not None else None
    keys, values, children = node.keys[:], node.values[:], node.children[:]
    del keys[index], values[index]
    children[index : index + 2] = [_join(children[index], children[index + 1])]
    return _node(keys, values, children)


def _with_child(node: _Node, index: int, child: _Subtree) -> _Node:
    children = node.children[:]
    children[index] = child
    return _Node(node.keys, node.values, children, None, node.block, node.links)


def _join(left: _Subtree, right: _Subtree) -> _Subtree:
    if left is None or right is None:
        return left or right
    left, right = _opened(left), _opened(right)
    seam = _join(left.children[-1], right.children[0])
    children = [*left.children[:-1], seam, *right.children[1:]]
    return _Node(left.keys + right.keys, left.values + right.values, children)


def _node(keys: list[bytes], values: list[bytes], children: list[_Subtree]) -> _Node | None:
    return _Node(keys, values, children) if keys or children[0] is not None else None


def _cid(subtree: _Subtree) -> bytes | None:
    if not isinstance(subtree, _Node):
        return subtree
    if subtree.cid is not None:
        return subtree.cid
    links = [_cid(child) if isinstance(child, _Node) else child for child in subtree.children]
    block = subtree.block and relink(subtree.block, subtree.links, links)
    return cid_of(block or encode_node(subtree.keys, subtree.values, links))


def _opened(subtree: _Node | bytes) -> _Node:
    if isinstance(subtree, bytes):
        raise _absent(subtree)
    return subtree


def _absent(cid: bytes) -> Invalid:
    return Invalid(Fault.INCOMPLETE, f"Tree node {cid_text(cid)} is missing.")
