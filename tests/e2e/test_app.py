"""`standpipe run --app`: a directory, ranges and hints in one process, on real Kafka."""

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Instance
from tests.support.truth import changes

NOTE = "com.example.note"


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=21) as sim:
        yield sim


@pytest.fixture(scope="module")
def users(sim):
    """Three large repos with two notes each, among others that have none."""
    net = sim.network
    net.populate(10, 100)
    users = net.populate(3, 6000, skew=False)
    with net.frames("lost"):
        for did in users:
            net.write(did, {f"{NOTE}/a": {"text": "a"}, f"{NOTE}/b": {"text": "b"}})
    return users


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, sim, users):
    settings = {"app": NOTE, "jetstream": sim.network.jetstream.url, "sweep_interval": 4}
    with Instance(tmp_path_factory.mktemp("app"), kafka, module_prefix, sim, **settings) as app:
        app.wait_for_truth(users, [NOTE])
        yield app


def test_nobody_but_the_users_is_asked_about_and_nothing_is_downloaded_whole(app, sim, users):
    requests = sim.network.requests()
    assert {each.did for each in requests if each.did} == set(users)
    assert not {each.method for each in requests} & {"getRepo", "subscribeRepos", "listRepos"}


def test_hinted_changes_come_live_and_a_new_user_is_found(app, sim, users):
    net, newcomer = sim.network, sim.network.dids[0]
    net.write(users[0], {f"{NOTE}/a": None, f"{NOTE}/b": {"text": "edited"}})
    net.create(newcomer, NOTE)
    app.wait_for_truth([*users, newcomer], [NOTE])
    assert sorted(changes(app, users[0])[2:]) == [("delete", "a", True), ("update", "b", True)]


def test_forged_hints_yield_nothing(app, sim, users):
    net, did = sim.network, users[1]
    for how, rkey in (("create", "forged"), ("update", "a"), ("delete", "b")):
        net.forge_hint(did, how, f"{NOTE}/{rkey}")
    net.forge_hint(did, "identity")
    with net.hints("altered"):
        path = net.create(did, NOTE)
    app.wait_for_truth([did], [NOTE])
    assert changes(app, did)[2:] == [("create", path.partition("/")[2], True)]


def test_lost_hints_are_repaired_by_the_sweep(app, sim, users):
    net, unknown = sim.network, sim.network.dids[1]
    with net.hints("lost"):
        net.write(users[2], {f"{NOTE}/a": None, f"{NOTE}/c": {"text": "c"}})
        net.create(unknown, NOTE)
    app.wait_for_truth([*users, unknown], [NOTE])
    assert app.dead_letters() == []
