from random import Random

import pytest

from streams.atproto.errors import Fault
from streams.atproto.repo.mst import walk
from streams.atproto.repo.ranges import (
    CollectionEdges,
    KeyRanges,
    Leaf,
    RangeFetch,
    Subtree,
    walk_ranges,
)
from tests.atproto.building import NOTES, Tree, keys_at, node, refused, store

COLLECTIONS = ("a.b.c", "a.b.cd", "a.b.c.d", "a.bc.d", NOTES, "z.y.x")


class Case:
    """A random tree and random ranges, with what an export holds of them."""

    def __init__(self, seed):
        random = Random(seed)
        self.blocks = {}
        paths = [
            f"{random.choice(COLLECTIONS)}/{random.randrange(10 ** random.randint(1, 4))}"
            for _ in range(random.choice((0, 1, 5, 60, 300)))
        ]
        self.tree = Tree({p: store(self.blocks, {"n": random.randrange(200)}) for p in paths})
        self.blocks |= self.tree.nodes
        choices = [*(name + "/" for name in COLLECTIONS), "a.b.", "com.", "absent.", ""]
        prefixes = tuple(random.sample(choices, random.randint(0, 2)))
        points = random.sample([*paths, *(p + "0" for p in paths), "m.m.m/1", "0.0.a/-"], 2)
        self.ranges = KeyRanges(prefixes, points)
        self.expected = [
            Leaf(key, cid)
            for run in walk(self.blocks.get, self.tree.root)
            for key, cid in zip(*run, strict=True)
            if key.decode().startswith(prefixes) or key.decode() in points
        ]

    def fetched(self, lost=None):
        have, given_up = {}, set()
        fetch = RangeFetch(have.get, self.tree.root, self.ranges, given_up)
        while cids := fetch.missing(7):
            assert len(cids) <= 7
            assert not have.keys() & cids
            have |= {cid: self.blocks[cid] for cid in cids if cid != lost}
            if lost in cids:
                given_up.add(lost)
        return have

    def walked(self, have):
        return list(walk_ranges(have.get, self.tree.root, self.ranges))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_any_range_of_any_tree_equals_that_part_of_its_export(first):
    for seed in range(first, first + 50):
        case = Case(seed)
        have = case.fetched()
        assert case.walked(have) == case.expected, seed
        assert have.keys() - case.tree.nodes.keys() == {leaf.cid for leaf in case.expected}, seed


def test_any_withheld_node_is_noticed_and_spoils_only_its_own_keys():
    withheld = 0
    for seed in range(40):
        case = Case(seed)
        for lost in sorted(case.fetched().keys() & case.tree.nodes.keys())[:12]:
            found = case.walked(case.fetched(lost))
            [gap] = [item for item in found if isinstance(item, Subtree)]
            found.remove(gap)
            assert gap.cid == lost, seed
            assert found == [e for e in case.expected if not gap.low <= e.key < gap.high], seed
            withheld += 1
    assert withheld > 100


def test_a_few_records_of_a_large_repo_take_a_few_nodes():
    paths = [f"{name}/{n}" for name in ("a.b.c", "z.y.x") for n in range(1500)]
    blocks = {}
    tree = Tree(dict.fromkeys([*paths, f"{NOTES}/1", f"{NOTES}/2"], store(blocks, {})))
    blocks |= tree.nodes
    have = {}
    fetch = RangeFetch(have.get, tree.root, KeyRanges([f"{NOTES}/"]))
    while cids := fetch.missing(100):
        have |= {cid: blocks[cid] for cid in cids}
    assert len(have) < 16 < 700 < len(tree.nodes)
    assert fetch.wanted_estimate() == 0
    assert 750 < fetch.total_estimate < 12_000


def test_a_node_with_keys_that_belong_elsewhere_proves_nothing():
    blocks = {}
    value = store(blocks, {})
    [high] = keys_at(1, 1)
    [stray] = keys_at(0, 1, "z.y.x/")
    broken = store(blocks, node([(stray, value, None)]))
    root = store(blocks, node([(high, value, None)], broken))
    hole, leaf = walk_ranges(blocks.get, root, KeyRanges([""]))
    assert (type(hole), hole.cid, leaf.cid) == (Subtree, broken, value)
    with refused(Fault.BAD_TREE):
        RangeFetch(blocks.get, value, KeyRanges([""])).missing(10)


def test_the_edges_of_collections_name_them_all():
    for seed in range(60):
        case = Case(seed)
        case.ranges = CollectionEdges()
        have = case.fetched()
        everything = walk_ranges(case.blocks.get, case.tree.root, KeyRanges([""]))
        assert have.keys() <= case.tree.nodes.keys()
        names = [
            {leaf.key.split(b"/")[0] for leaf in each} for each in (case.walked(have), everything)
        ]
        assert names[0] == names[1], seed
