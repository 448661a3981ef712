"""Trees that are truly hashed, and break a rule."""

import pytest

from streams.atproto.errors import Fault
from streams.atproto.limits import MAX_KEY_BYTES, MAX_NODE_ENTRIES
from streams.atproto.repo.mst import PartialTree, walk
from tests.atproto.building import (
    Tree,
    commit_body,
    encode,
    exported,
    keys_at,
    node,
    refused,
    signed_car,
    store,
    verified,
)

BLOCKS = {}
VALUE = store(BLOCKS, {})
A, B = keys_at(0, 2, "a.b.c/")
(Z,) = keys_at(0, 1, "z.b.c/")
(MIDDLE,), (HIGH,) = keys_at(1, 1, "m.b.c/"), keys_at(2, 1, "m.b.c/")


def flat(*keys):
    return node([(key, VALUE, None) for key in keys])


def above(key, left=None, right=None):
    return node([(key, VALUE, right and store(BLOCKS, right))], left and store(BLOCKS, left))


def with_last_entry(value, **fields):
    value["e"][-1] |= fields
    return value


def shared_subtrees():
    """Five levels, each linking the next nine times."""
    below = store(BLOCKS, flat(A))
    for level in range(1, 6):
        top = node([(key, VALUE, below) for key in keys_at(level, 8, f"m{level}.b.c/")], below)
        below = store(BLOCKS, top)
    return top


BROKEN = {
    "unsorted": lambda: flat(B, A),
    "repeated-key": lambda: flat(A, A),
    "mixed-heights": lambda: flat(A, MIDDLE),
    "short-prefix": lambda: with_last_entry(flat(A, B), p=0, k=B.encode()),
    "prefix-on-first": lambda: with_last_entry(flat(A), p=1),
    "bytes-for-link": lambda: with_last_entry(flat(A), v=VALUE),
    "text-key": lambda: with_last_entry(flat(A), k=A),
    "extra-field": lambda: flat(A) | {"x": 1},
    "no-left": lambda: {"e": flat(A)["e"]},
    "count-too-low": lambda: encode(flat(A, B)).replace(b"e\x82", b"e\x81", 1),
    "count-too-high": lambda: encode(flat(A, B)).replace(b"e\x82", b"e\x84", 1),
    "left-too-high": lambda: above(MIDDLE, left=flat(Z)),
    "right-too-low": lambda: above(MIDDLE, right=flat(A)),
    "skipped-level": lambda: above(HIGH, left=flat(A)),
    "child-of-leaf": lambda: above(Z, left=flat(A)),
    "empty-leaf": lambda: above(MIDDLE, left=flat()),
    "empty-root": lambda: node([], store(BLOCKS, flat(A))),
    "too-wide": lambda: flat(*keys_at(0, MAX_NODE_ENTRIES + 1)),
    "long-key": lambda: flat(*keys_at(0, 1, "a" * MAX_KEY_BYTES)),
    "shared-subtrees": shared_subtrees,
    "nested-giant-arrays": lambda: b"\x9a\x00\x0f\xff\xff" * 500 + bytes(2**20),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_tree_is_refused_whole_or_partial(name):
    root = store(BLOCKS, BROKEN[name]())
    with refused(Fault.BAD_TREE):
        list(walk(BLOCKS.get, root))
    with refused(Fault.BAD_TREE):
        PartialTree(BLOCKS, root)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_tree_is_refused_in_an_export_or_a_commit(name, either_core):
    root = store(BLOCKS, BROKEN[name]())
    with refused(Fault.BAD_TREE):
        exported(signed_car(root, BLOCKS))
    with refused(Fault.BAD_TREE):
        verified(commit_body(root, BLOCKS, [], root))


def test_a_node_without_entries_cannot_be_linked_twice(either_core):
    passage = node([], store({}, b"absent"))
    root = store(BLOCKS, above(HIGH, passage, passage))
    with refused(Fault.BAD_TREE):
        verified(commit_body(root, BLOCKS, [], root))


@pytest.mark.parametrize(
    "keys",
    [keys_at(0, MAX_NODE_ENTRIES), [A, "k" * MAX_KEY_BYTES, "k" * 300], [A, "\x01U\0\0"]],
    ids=["widest", "longest", "like-a-cid"],
)
def test_a_tree_at_the_limits_is_read_and_rebuilt(keys):
    tree = Tree(dict.fromkeys(keys, VALUE))
    assert [key.decode() for run, _ in walk(tree.nodes.get, tree.root) for key in run] == sorted(
        keys
    )
    edits = {key.encode(): VALUE for key in keys}
    assert PartialTree({}, Tree({}).root).root_with(edits) == tree.root
