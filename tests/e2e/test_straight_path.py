"""All five roles under `standpipe run`, from the simulator's sockets to `events`."""

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Instance
from tests.support.truth import changes

POST = "app.bsky.feed.post"


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=11, pdses=2) as sim:
        sim.network.populate(20, 1000)
        yield sim


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, sim):
    with Instance(
        tmp_path_factory.mktemp("e2e"), kafka, module_prefix, sim, full_network=True
    ) as app:
        app.wait_for_truth()
        yield app


@pytest.fixture
def net(sim):
    return sim.network


@pytest.fixture
def did(app, net):
    """An account of the test's own, in sync."""
    did = net.create_account(records={f"{POST}/a": {"text": "a"}, f"{POST}/b": {"text": "b"}})
    app.wait_for_truth([did])
    app.wait_for(lambda: app.get(f"/info/{did}")["state"] == "active")
    return did


def letter_about(app, subject):
    return app.wait_for(lambda: [e for e in app.dead_letters() if e["subject"] == subject])[0]


def test_history_is_synced_from_a_source_that_was_dialled_before_it_was_listed(app, net):
    assert app.wait_for(lambda: set(app.fold().synced) >= set(net.dids[:20]))
    methods = [request.method for request in net.relay.requests]
    assert methods.index("subscribeRepos") < methods.index("listRepos")


def test_live_changes_come_in_order_with_no_new_export(app, net, did):
    before, exports = len(changes(app, did)), len(net.requests("getRepo", did=did))
    net.write(did, {f"{POST}/c": {"text": "c"}})
    net.update(did, f"{POST}/a")
    net.delete(did, f"{POST}/b")
    app.wait_for_truth([did])
    live = [("create", "c", True), ("update", "a", True), ("delete", "b", True)]
    assert changes(app, did)[before:] == live
    assert len(net.requests("getRepo", did=did)) == exports


def test_commits_during_a_backfill_are_held_and_follow_the_history(app, net):
    (did,) = net.populate(1, 30, pds=net.pdses[0])
    net.fault(net.pdses[0], "delay", method="getRepo", did=did, seconds=2, count=1)
    app.post("/repos/add", {"dids": [did]})
    app.wait_for(lambda: net.requests("getRepo", did=did))
    net.write(did, {f"{POST}/during": {"text": "meanwhile"}})
    app.wait_for_truth([did])
    assert [live for *_, live in changes(app, did)] == [False] * 30 + [True]
    assert len(net.requests("getRepo", did=did)) == 1


def test_handle_and_status_changes_are_announced(app, net, did):
    for change in (net.change_handle, net.deactivate, net.activate):
        change(did)
        app.wait_for_truth([did])
    bodies = [event["identity"] for event in app.events() if event["type"] == "identity"]
    statuses = [body["status"] for body in bodies if body["did"] == did]
    assert statuses[-2:] == ["deactivated", "active"]


def test_a_deleted_account_is_erased_with_a_tombstone_for_each_record(app, net, did):
    net.delete_account(did)
    app.wait_for_truth([did])
    last = {each.key.decode(): each.value for each in app.read("events")}
    assert [last[f"at://{did}/{POST}/{rkey}"] for rkey in "ab"] == [None, None]


def test_a_broken_chain_is_mended_by_a_resync_with_its_deletes(app, net, did):
    with net.frames("lost"):
        net.delete(did, f"{POST}/a")
    net.create(did)
    app.wait_for_truth([did])
    assert ("delete", "a", False) in changes(app, did)


@pytest.mark.parametrize(
    ("how", "reason"), [("forged", "bad-signature"), ("tampered-block", "bad-hash")]
)
def test_a_false_commit_is_dead_lettered_and_the_repo_goes_on(app, net, did, how, reason):
    path = net.forge(did, how)
    assert letter_about(app, did)["reason"] == reason
    net.create(did)
    assert path not in app.wait_for_truth([did]).records[did]


def test_an_undecodable_frame_is_dead_lettered_and_the_stream_goes_on(app, net, did):
    dials = len(net.requests("subscribeRepos"))
    net.inject(net.relay, b"\xff\x00 not a frame")
    net.create(did)
    assert letter_about(app, net.relay.url)["role"] == "firehose"
    app.wait_for_truth([did])
    assert len(net.requests("subscribeRepos")) == dials


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("incomplete", "incomplete"), ("corrupt", "bad-hash"), ("forged", "bad-signature")],
)
def test_a_bad_export_is_dead_lettered_and_yields_nothing(app, net, fault, reason):
    (did,) = net.populate(1, 30, pds=net.pdses[1])
    # Left sound, a read by ranges would take the export's place.
    ways = {"getRepo": fault, "getRecord": "bad-json", "getBlocks": "bad-json"}
    faults = [net.fault(net.pdses[1], kind, method=way, did=did) for way, kind in ways.items()]
    app.post("/repos/add", {"dids": [did]})
    assert letter_about(app, did)["reason"] == reason
    app.wait_for(lambda: app.get(f"/admin/why/{did}")["repo"]["error"])
    assert changes(app, did) == []
    for each in faults:
        each.clear()
    app.post("/admin/resync", {"dids": [did]})
    app.wait_for_truth([did])


def test_an_unreadable_record_does_not_cost_its_repo(app, net):
    (did,) = net.populate(1, 5)
    with net.frames("lost"):
        in_history = net.write_unreadable(did)
    app.post("/repos/add", {"dids": [did]})
    app.wait_for_truth([did])
    live = net.write_unreadable(did)
    records = app.wait_for_truth([did]).records[did]
    assert {path for path, (_, value) in records.items() if value is None} == {in_history, live}


def test_a_restart_resumes_from_the_cursor_and_fetches_nothing(app, net, did):
    assert app.stop() == 0
    net.forget_requests()
    net.create(did)
    app.start()
    app.wait_for_truth()
    assert "cursor" in net.requests("subscribeRepos")[0].params
    assert changes(app, did)[-1][2], "the change should have come live"
    assert not net.requests("getRepo", did=did)
    assert "Traceback" not in app.log()


def test_a_private_address_from_the_network_gets_no_request(tmp_path, kafka, prefix):
    with Simulator(seed=12) as sim:
        net = sim.network
        (did,) = net.populate(1, 5)
        with Instance(tmp_path, kafka, prefix, sim, did=did, allow_private_hosts=False) as app:
            app.wait_for(lambda: "--allow-private-hosts" in app.http.get(f"/admin/why/{did}").text)
            assert [request for pds in net.pdses for request in pds.requests] == []
