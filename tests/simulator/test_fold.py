import orjson
import pytest

from streams.simulator.fold import Fold
from streams.simulator.network import Network

PATH = "a.b.c/one"


@pytest.fixture
def did(net):
    return net.create_account(records={PATH: {"n": 1}, "x.y.z/two": {"n": 2}})


def change(net, did, path=PATH, action="create", **overrides):
    truth = net.truth(did)
    collection, rkey = path.split("/")
    body = {"live": True, "did": did, "rev": truth.rev, "collection": collection, "rkey": rkey}
    if action != "delete":
        body["cid"], body["record"] = truth.records[path]
    return {"type": "record", "record": body | {"action": action} | overrides}


def identity(net, did):
    truth = net.truth(did)
    body = {"did": did, "handle": truth.handle, "is_active": truth.active, "status": truth.status}
    return {"type": "identity", "identity": body}


@pytest.fixture
def fold(net, did):
    """A right copy."""
    fold = Fold()
    fold.apply(identity(net, did))
    for path in net.truth(did).cids:
        fold.add(f"at://{did}/{path}".encode(), orjson.dumps(change(net, did, path)))
    assert fold.differences(net) == fold.violations == []
    return fold


def test_missing_stale_and_surplus_records_are_named(net, did, fold):
    net.write(did, {PATH: {"n": 3}, "x.y.z/two": None, "x.y.z/three": {}})
    stale, missing, surplus = fold.differences(net)
    assert f"{PATH}: the CID is" in stale
    assert missing.endswith("three: missing")
    assert surplus.endswith("two: should not be there")


def test_only_the_given_dids_and_collections_are_wanted(net, did, fold):
    net.create_account(records=1)
    assert fold.differences(net, [did], ["a.b.*", "x.y.z"]) == []
    assert fold.differences(net, [did], ["a.*"]) == [f"at://{did}/x.y.z/two: should not be there"]


def test_a_record_that_never_was_real_is_reported_even_once_deleted(net, did, fold):
    fold.apply(change(net, did, rkey="invented"))
    fold.apply(change(net, did, "a.b.c/invented", "delete"))
    for _ in range(2):
        [difference] = fold.differences(net)
        assert difference.endswith("never was real")


def test_a_wrong_value_under_the_right_cid_is_reported(net, did, fold):
    fold.apply(change(net, did, record={"n": 9}))
    [difference] = fold.differences(net)
    assert "the value is {'n': 9}" in difference


def test_an_inactive_account_may_be_stale_but_a_deleted_one_must_be_gone(net, did, fold):
    net.create(did)
    net.deactivate(did)
    assert fold.differences(net) == [f"{did}: the status is active, not deactivated"]
    fold.apply(identity(net, did))
    assert fold.differences(net) == []
    net.delete_account(did)
    fold.apply(identity(net, did))
    assert len(fold.differences(net)) == 2


def test_handles_are_compared_unless_left_out(net, did, fold):
    net.change_handle(did, "new.test")
    assert fold.differences(net) == [f"{did}: the handle is user0.sim.test, not new.test"]
    assert fold.differences(net, handles=False) == []


@pytest.mark.parametrize(
    ("overrides", "violation"),
    [
        ({"action": "create"}, "create of a present record"),
        ({"action": "update"}, "update to the same CID"),
        ({"action": "update", "rkey": "other"}, "update of an absent record"),
        ({"action": "delete", "rkey": "other"}, "delete of an absent record"),
        ({"action": "delete", "rev": "2222222222222"}, "live rev 2222222222222 after"),
    ],
)
def test_a_change_twice_or_out_of_order_is_a_violation(net, did, fold, overrides, violation):
    fold.apply(change(net, did, **overrides))
    [found] = fold.violations
    assert violation in found


def test_history_may_go_back_and_live_changes_follow_from_there(net, did, fold):
    fold.apply({"type": "synced", "synced": {"did": did, "rev": "2222222222222"}})
    fold.apply(change(net, did, action="delete", rev="2222222222223"))
    fold.add(f"at://{did}/{PATH}", None)
    assert (fold.violations, fold.synced) == ([], {did: "2222222222222"})


@pytest.mark.parametrize("strict", [True, False])
def test_a_bare_tombstone_deletes_but_only_compaction_excuses_it(net, did, strict):
    fold = Fold(strict=strict)
    fold.apply(change(net, did))
    fold.add(f"at://{did}/{PATH}", None)
    assert (fold.records[did], bool(fold.violations)) == ({}, strict)


def test_a_move_to_a_pds_that_counts_its_revs_is_no_violation(net, did):
    net.set_profile(1, "arroba")
    fold = Fold()
    for rkey in "ab":
        rev = net.write(did, {f"a.b.c/{rkey}": {}})
        change = {"did": did, "collection": "a.b.c", "rkey": rkey, "action": "create", "rev": rev}
        fold.apply({"type": "record", "record": change | {"live": True, "cid": "bafy"}})
        net.migrate(did)
    assert rev.startswith("2222")
    assert fold.violations == []


def test_a_record_may_lack_its_value_only_if_its_block_was_lost_and_get_it_once():
    network, path = Network(), "app.bsky.feed.post/a"
    did = network.create_account(records={path: {"text": "a"}})
    cid, value = network.truth(did).records[path]

    def objections(*values):
        fold = Fold()
        for number, each in enumerate(values):
            change = {"did": did, "collection": "app.bsky.feed.post", "rkey": "a", "cid": cid}
            change |= {"action": "update" if number else "create", "live": False, "rev": "r"}
            fold.apply({"type": "record", "record": change | {"record": each}})
        return fold.violations + fold.differences(network, dids=())

    assert objections(None)
    network.lose_block(did, path)
    assert objections(None, value) == []
    assert objections(None, None)
    assert objections(None, value, value)
