"""The Merkle search tree. Nodes never change, so an old root stays a whole snapshot.

A node with n keys has n + 1 children: child i holds the keys between key i - 1 and key i. None
is the empty subtree. An edit returns new, unsealed nodes; `seal` gives them their bytes and CIDs.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from hashlib import sha256
from random import Random

from streams.simulator.data.cbor import LINK_PREFIX, NULL, head
from streams.simulator.data.identifiers import cid_of


class Node:
    __slots__ = ("block", "children", "cid", "keys", "layer", "values")

    def __init__(
        self, layer: int, keys: list[bytes], values: list[bytes], children: "list[Node | None]"
    ) -> None:
        self.layer = layer
        self.keys = keys
        self.values = values
        self.children = children
        self.block = self.cid = b""


def layer_of(key: bytes) -> int:
    return (256 - int.from_bytes(sha256(key).digest()).bit_length()) // 2


def build(entries: Iterable[tuple[bytes, bytes]]) -> Node:
    """The tree of (key, CID) entries, in one pass over them in key order."""
    edge = [Node(0, [], [], [None])]  # the node that is still open on each layer

    def close_below(layer: int) -> None:
        for below in range(layer):
            if below + 1 == len(edge):
                edge.append(Node(below + 1, [], [], [None]))
            edge[below + 1].children[-1] = _unless_empty(edge[below])
            edge[below] = Node(below, [], [], [None])

    for key, value in sorted(entries):
        layer = layer_of(key)
        close_below(layer)
        node = edge[layer]
        node.keys.append(key)
        node.values.append(value)
        node.children.append(None)
    close_below(len(edge) - 1)
    return edge[-1]


def put(root: Node, key: bytes, value: bytes) -> Node:
    layer = layer_of(key)
    while root.layer < layer:
        root = Node(root.layer + 1, [], [], [_unless_empty(root)])
    return _put(root, key, value, layer)


def _put(node: Node, key: bytes, value: bytes, layer: int) -> Node:
    at = bisect_left(node.keys, key)
    keys, values, children = node.keys[:], node.values[:], node.children[:]
    if node.layer > layer:
        child = children[at] or Node(node.layer - 1, [], [], [None])
        children[at] = _put(child, key, value, layer)
    elif keys[at : at + 1] == [key]:
        values[at] = value
    else:
        keys.insert(at, key)
        values.insert(at, value)
        children[at : at + 1] = _split(children[at], key)
    return Node(node.layer, keys, values, children)


def _split(node: Node | None, key: bytes) -> tuple[Node | None, Node | None]:
    if node is None:
        return None, None
    at = bisect_left(node.keys, key)
    low, high = _split(node.children[at], key)
    left = Node(node.layer, node.keys[:at], node.values[:at], [*node.children[:at], low])
    right = Node(node.layer, node.keys[at:], node.values[at:], [high, *node.children[at + 1 :]])
    return _unless_empty(left), _unless_empty(right)


def remove(root: Node, key: bytes) -> Node:
    """The tree without `key`, which must be in it."""
    node = _remove(root, key)
    while node and not node.keys:
        node = node.children[0]
    return node or Node(0, [], [], [None])


def _remove(node: Node | None, key: bytes) -> Node | None:
    if node is None:
        raise KeyError(key)
    at = bisect_left(node.keys, key)
    keys, values, children = node.keys[:], node.values[:], node.children[:]
    if keys[at : at + 1] == [key]:
        del keys[at], values[at]
        children[at : at + 2] = [_join(children[at], children[at + 1])]
    else:
        children[at] = _remove(children[at], key)
    return _unless_empty(Node(node.layer, keys, values, children))


def _join(left: Node | None, right: Node | None) -> Node | None:
    if left is None or right is None:
        return left or right
    seam = _join(left.children[-1], right.children[0])
    children = [*left.children[:-1], seam, *right.children[1:]]
    return Node(left.layer, left.keys + right.keys, left.values + right.values, children)


def _unless_empty(node: Node) -> Node | None:
    return node if node.keys or node.children[0] else None


def seal(node: Node) -> list[Node]:
    """Encode and hash the nodes that are new, and return them."""
    if node.cid:
        return []
    fresh = [new for child in node.children if child and not child.cid for new in seal(child)]
    links = [LINK_PREFIX + child.cid if child else NULL for child in node.children]
    # Spelled out, because the general encoder would take most of the time of a large network.
    parts = [b"\xa2\x61e", head(4, len(node.keys))]
    previous = b""
    for key, value, link in zip(node.keys, node.values, links[1:], strict=True):
        shared = _shared_prefix(previous, key)
        parts += (b"\xa4\x61k", head(2, len(key) - shared), key[shared:], b"\x61p", head(0, shared))
        parts += (b"\x61t", link, b"\x61v", LINK_PREFIX, value)
        previous = key
    node.block = b"".join([*parts, b"\x61l", links[0]])
    node.cid = cid_of(node.block)
    fresh.append(node)
    return fresh


def _shared_prefix(one: bytes, other: bytes) -> int:
    length = min(len(one), len(other))
    difference = int.from_bytes(one[:length]) ^ int.from_bytes(other[:length])
    return length - (difference.bit_length() + 7) // 8


def proof(node: Node | None, key: bytes) -> Iterator[Node]:
    """The nodes on the way to `key` and to both its neighbours: enough to undo a change of it."""
    while node:
        yield node
        at = bisect_left(node.keys, key)
        if node.keys[at : at + 1] == [key]:
            yield from proof(node.children[at + 1], key)
        node = node.children[at]


def search(root: Node, key: bytes) -> list[Node]:
    """The nodes from the root to the one that holds `key`, or to where it would be."""
    way = [root]
    while key not in way[-1].keys and (child := way[-1].children[bisect_left(way[-1].keys, key)]):
        way.append(child)
    return way


def nodes(root: Node) -> Iterator[Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += filter(None, node.children)


def entries(root: Node) -> Iterator[tuple[bytes, bytes]]:
    """Every (key, CID), in no particular order."""
    for node in nodes(root):
        yield from zip(node.keys, node.values, strict=True)


def random_key(root: Node, random: Random) -> bytes:
    """Some key of a tree that is not empty, mostly from its lower layers, as most keys are."""
    node, key = root, b""
    while True:
        if node.keys:
            key = random.choice(node.keys)
        child = random.choice(node.children)
        if child is None:
            return key
        node = child
