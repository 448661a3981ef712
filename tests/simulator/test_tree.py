from random import Random

import pytest

from streams.simulator import tree
from streams.simulator.identifiers import cid_of


def root_cid(root):
    tree.seal(root)
    return root.cid


@pytest.mark.parametrize("seed", range(10))
def test_edits_give_the_tree_that_a_fresh_build_gives(seed):
    random, held, root = Random(seed), {}, tree.build([])
    for step in range(300):
        key = f"a.b.c/{random.randrange(10 + 20 * seed)}".encode()
        if key in held and random.random() < 0.7:
            del held[key]
            root = tree.remove(root, key)
        else:
            held[key] = cid_of(str(step).encode())
            root = tree.put(root, key, held[key])
        assert root_cid(root) == root_cid(tree.build(held.items()))
    assert dict(tree.entries(root)) == held


def test_an_edit_leaves_the_old_tree_alone():
    held = {f"a.b.c/{number}".encode(): cid_of(b"") for number in range(50)}
    root = old = tree.build(held.items())
    for key in held:
        root = tree.remove(root, key)
    assert list(tree.entries(root)) == []
    assert dict(tree.entries(old)) == held
