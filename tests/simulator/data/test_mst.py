from random import Random

import pytest

from streams.simulator.data import mst
from streams.simulator.data.identifiers import cid_of


def root_cid(root):
    mst.seal(root)
    return root.cid


@pytest.mark.parametrize("seed", range(10))
def test_edits_give_the_tree_that_a_fresh_build_gives(seed):
    random, held, root = Random(seed), {}, mst.build([])
    for step in range(300):
        key = f"a.b.c/{random.randrange(10 + 20 * seed)}".encode()
        if key in held and random.random() < 0.7:
            del held[key]
            root = mst.remove(root, key)
        else:
            held[key] = cid_of(str(step).encode())
            root = mst.put(root, key, held[key])
        assert root_cid(root) == root_cid(mst.build(held.items()))
    assert dict(mst.entries(root)) == held


def test_an_edit_leaves_the_old_tree_alone():
    held = {f"a.b.c/{number}".encode(): cid_of(b"") for number in range(50)}
    root = old = mst.build(held.items())
    for key in held:
        root = mst.remove(root, key)
    assert list(mst.entries(root)) == []
    assert dict(mst.entries(old)) == held
