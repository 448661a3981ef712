"""Brings commits to the size of real ones, whose repos are far deeper than a test's."""

from dataclasses import replace
from math import log
from random import Random

from streams.simulator.data import mst
from streams.simulator.data.identifiers import cid_of, tid
from streams.simulator.data.records import random_collection
from streams.simulator.model.frames import FrameBody

# Real commits: a median of 5.2 KB and a 99th percentile of 10 KB, so a mean of 5.4 KB.
_MEDIAN_BYTES, _SPREAD = 5200, 0.28
_ENVELOPE_BYTES = 600  # a frame's fields and its signed commit
_SECTION_BYTES = 38  # a block's length and CID
_HALF_A_NODE = 350
_BRANCHING = 0.9  # chosen so that lz4 leaves two thirds of a batch


def padded(message: FrameBody) -> FrameBody:
    """The same commit with further tree nodes, which its root does not reach."""
    if message.kind != "#commit" or message.head is None:
        return message
    random, blocks = Random(message.head.cid), dict(message.blocks or {})
    room = random.lognormvariate(log(_MEDIAN_BYTES), _SPREAD) - _ENVELOPE_BYTES
    room -= sum(_SECTION_BYTES + len(block) for block in blocks.values())
    nodes: dict[bytes, bytes] = {}
    node = None
    while room > _HALF_A_NODE:
        node = _node_above(node, random)
        nodes[node.cid] = node.block
        room -= _SECTION_BYTES + len(node.block)
    return replace(message, blocks=nodes | blocks)


def _node_above(below: mst.Node | None, random: Random) -> mst.Node:
    collection, moment = random_collection(random), random.randrange(1 << 50, 1 << 51)
    moments = sorted(moment + random.randrange(1 << 44) for _ in range(random.randint(1, 7)))
    keys = [f"{collection}/{tid(each)}".encode() for each in moments]
    values = [cid_of(random.randbytes(8)) for _ in keys]
    children = [_elsewhere(random) if random.random() < _BRANCHING else None for _ in keys]
    node = mst.Node(0, keys, values, [*children, below])
    mst.seal(node)
    return node


def _elsewhere(random: Random) -> mst.Node:
    """A subtree of which only the CID is known."""
    node = mst.Node(0, [], [], [None])
    node.cid = cid_of(random.randbytes(8))
    return node
