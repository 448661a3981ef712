import pytest

from streams.simulator.chaos import Chaos
from streams.simulator.network import Network
from tests.simulator.reading import heard, xrpc


def history(seed):
    net = Network(seed, clock=lambda: 1_800_000_000)
    net.populate(8, 50)
    chaos = Chaos(net, seed, fault_rate=0.3, host_fault_rate=0.1, lifecycle_rate=0.5)
    return [chaos.step() for _ in range(400)], net.relay.log.frames


def test_a_seed_fixes_every_byte():
    assert history(1) == history(1)
    assert history(1) != history(2)


def test_chaos_reaches_every_kind_of_event():
    story = " ".join(step for seed in range(3) for step in history(seed)[0])
    for word in "migrate", "restore", "tombstone", "activate", "(lost)", "commit of", "will":
        assert word in story


def test_chaos_starts_an_empty_network():
    net = Network(pdses=1)
    chaos = Chaos(net, lifecycle_rate=1)
    assert chaos.step() == f"create_account {net.dids[0]}"
    assert not any(chaos.step().startswith("migrate") for _ in range(200))


def test_plain_traffic_leaves_an_inactive_account_alone(net):
    idle, gone, busy = net.populate(3)
    net.deactivate(idle)
    net.tombstone(gone)
    chaos = Chaos(net, fault_rate=0, lifecycle_rate=0)
    assert {chaos.step() for _ in range(20)} == {f"write {busy}"}


def test_populate_shares_out_exactly_the_records_and_sends_nothing(net):
    sizes = [len(net.truth(did).cids) for did in net.populate(40, 1000)]
    assert sum(sizes) == 1000
    assert max(sizes) > 5 * sorted(sizes)[20]
    assert [len(pds.dids) for pds in net.pdses] == [20, 20]
    assert net.relay.log.frames == []


def test_populate_can_be_even_plain_and_nameless(net):
    for did in net.populate(4, 12, skew=False, collections=["a.b.c"], handles=False, pds=1):
        truth = net.truth(did)
        assert (len(truth.cids), truth.collections, truth.pds) == (3, ["a.b.c"], net.pdses[1].url)
        assert (truth.handle, net.document(did)["alsoKnownAs"]) == ("handle.invalid", [])


def test_truth_is_a_snapshot_and_the_past_stays_real(net, did):
    path = net.create(did, value={"text": "first", "data": {"$bytes": "AAE"}})
    before = net.truth(did)
    net.delete(did, path)

    cid, value = before.records[path]
    assert value == {"$type": "app.bsky.feed.post", "text": "first", "data": {"$bytes": "AAE"}}
    assert path not in net.truth(did).cids
    assert net.was_real(did, path, cid)
    assert not net.was_real(did, path + "x", cid)
    assert not net.was_real(did, path, "no CID")


def test_a_handle_counts_only_when_it_points_back(net):
    first, second = net.populate(2)
    handle = net.truth(first).handle
    net.change_handle(second, handle, verifies=False)
    assert (net.truth(first).handle, net.truth(second).handle) == (handle, "handle.invalid")

    net.change_handle(second, handle)
    assert (net.truth(first).handle, net.truth(second).handle) == ("handle.invalid", handle)
    resolved = net.answer(xrpc(net.resolver, "identity.resolveHandle", handle=handle))
    assert resolved.json() == {"did": second}
    assert net.answer(f"https://{handle}/.well-known/atproto-did").body == second.encode()


def test_after_a_migration_only_the_old_pds_says_deactivated(net, did):
    old, new = net.pdses
    document, root = net.document(did), net.truth(did).root
    streams = [net.subscribe(host) for host in (old, new, net.relay)]
    net.migrate(did)

    arrival = ["#account", "#identity", "#sync"]
    assert [[kind for kind, _ in heard(each)] for each in streams] == [
        ["#account"],
        arrival,
        arrival,
    ]
    assert net.answer(xrpc(old, "sync.getRepo", did=did)).json()["error"] == "RepoDeactivated"
    assert net.answer(xrpc(old, "sync.listRepos")).json()["repos"][0]["active"] is False
    assert (net.truth(did).pds, net.truth(did).root) == (new.url, root)
    assert net.document(did)["verificationMethod"] != document["verificationMethod"]

    net.migrate(did)
    assert [r["active"] for r in net.answer(xrpc(old, "sync.listRepos")).json()["repos"]] == [True]


def test_a_deleted_account_loses_its_frames_and_can_return(net, did):
    net.create(did)
    before = net.truth(did)
    net.delete_account(did)
    assert net.truth(did).cids == {}
    assert [kind for kind, _ in heard(net.subscribe("pds0", 0))] == ["#account"]

    net.activate(did)
    assert (net.truth(did).cids, net.truth(did).handle) == (before.cids, before.handle)


def test_a_legacy_host_sends_no_inversion_data_and_no_sync(net, did):
    net.pdses[0].legacy = True
    net.update(did, min(net.truth(did).cids))
    net.rotate_key(did)
    net.sync(did)

    kinds, (update, _, rotation) = zip(*heard(net.subscribe(net.relay, 0)), strict=True)
    assert kinds == ("#commit", "#identity", "#commit")
    assert "prevData" not in update
    assert "prev" not in update["ops"][0]
    assert rotation["since"] == update["rev"]


def test_an_unlisted_account_is_known_only_to_its_pds(net):
    did = net.create_account(listed=False, records=2)
    assert net.relay.log.frames == []
    assert net.answer(xrpc(net.relay, "sync.listRepos")).json() == {"repos": []}
    assert net.answer(xrpc(net.pdses[0], "sync.listRepos")).json()["repos"][0]["did"] == did


def test_a_web_did_is_not_in_the_plc_directory(net):
    did = net.create_account(method="web")
    assert net.answer(f"https://{did[8:]}/.well-known/did.json").json()["id"] == did
    assert net.answer(f"{net.plc.url}/{did}").status == 404


def test_impossible_actions_are_refused_and_change_nothing(net, did):
    rev = net.truth(did).rev
    with pytest.raises(ValueError, match="no record"):
        net.write(did, {"a.b.c/new": {}, "a.b.c/absent": None})
    with pytest.raises(ValueError, match="no account"):
        net.create("did:plc:nobody")
    with pytest.raises(ValueError, match="not one of"):
        net.fault("pds0", "explode")
    with pytest.raises(ValueError, match="not one of"), net.frames("mislaid"):
        net.create(did)
    net.tombstone(did)
    with pytest.raises(ValueError, match="is deleted"):
        net.create(did)
    with pytest.raises(ValueError, match="tombstoned"):
        net.activate(did)
    assert net.truth(did).rev == rev
