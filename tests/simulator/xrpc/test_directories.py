import pytest

from tests.simulator.reading import xrpc


def page(net, **params):
    url = xrpc(net.relay, "sync.listReposByCollection", **{"collection": "a.b.c"} | params)
    body = net.answer(url).json()
    return [repo["did"] for repo in body["repos"]], body.get("cursor")


@pytest.fixture
def dids(net):
    """In the order in which they wrote, which is not that of their creation."""
    dids = net.populate(5)[::-1]
    for did in dids:
        net.update(did, "a.b.c/self")
    net.delete(dids[0], "a.b.c/self")
    net.delete_account(dids[1])
    return dids


def test_collectiondir_lists_by_first_write_and_forgets_nobody(net, dids):
    net.relay.directory = "collectiondir"
    first, cursor = page(net, limit=3)
    assert (first, page(net, limit=3, cursor=cursor)) == (dids[:3], (dids[3:], None))


def test_lightrail_lists_by_did_and_removes(net, dids):
    net.relay.directory = "lightrail"
    first, cursor = page(net, limit=2)
    assert first + page(net, limit=2, cursor=cursor)[0] == sorted(dids[2:])
    net.update(dids[0], "d.e.f/self")
    assert page(net, collection=["a.b.c", "d.e.f"])[0] == sorted([dids[0], *dids[2:]])


@pytest.mark.parametrize("kind", ["exact", "collectiondir", "lightrail"])
def test_a_directory_can_miss_a_repo(net, dids, kind):
    net.relay.directory = kind
    net.miss_repo(dids[4])
    assert dids[4] not in page(net)[0]
    net.miss_repo(dids[4], missed=False)
    assert dids[4] in page(net)[0]


@pytest.mark.parametrize("kind", ["exact", "collectiondir", "lightrail"])
def test_a_listing_can_go_on_for_ever(net, dids, kind):
    net.relay.directory = kind
    net.fault(net.relay, "endless")
    cursors = ["0"]
    for _ in range(8):
        cursors.append(page(net, limit=2, cursor=cursors[-1])[1])
    assert len(set(cursors) - {None}) == 9
