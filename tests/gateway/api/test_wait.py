"""Read your own write, on `standpipe run`: whatever the answer promises is there when it comes."""

import sqlite3
import time
from contextlib import closing

import pytest

from streams.simulator.data.identifiers import tid
from streams.simulator.server import Simulator
from tests.support.instance import Instance

NOTE, POST = "com.example.note", "app.bsky.feed.post"
EXCLUDED = "did:plc:" + "x" * 24
MINI_DOC = "/xrpc/blue.microcosm.identity.resolveMiniDoc"


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=15) as sim:
        sim.network.populate(8, 80)
        yield sim


def instance(folder, kafka, prefix, sim, **settings):
    return Instance(folder, kafka, prefix, sim, exclude=EXCLUDED, single_process=True, **settings)


@pytest.fixture(scope="module")
def on_firehose(tmp_path_factory, kafka, module_prefix, sim):
    folder = tmp_path_factory.mktemp("firehose")
    with instance(folder, kafka, module_prefix + "a.", sim, collection=NOTE) as app:
        yield app


@pytest.fixture(scope="module")
def with_database(tmp_path_factory, kafka, module_prefix, sim):
    """And with Jetstream."""
    folder = tmp_path_factory.mktemp("jetstream")
    settings = {"app": NOTE, "jetstream": sim.network.jetstream.url, "database": folder / "app.db"}
    with instance(folder, kafka, module_prefix + "b.", sim, **settings) as app:
        yield app


@pytest.fixture(params=["on_firehose", "with_database"])
def app(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def net(sim):
    return sim.network


def wait(app, did, rev=None, timeout=50):
    answer = app.http.post("/admin/repos/wait", json={"did": did, "rev": rev, "timeout": timeout})
    return answer.status_code, answer.json()


def assert_readable_after_waiting(app, net, did):
    truth = net.truth(did)
    _, answer = wait(app, did, truth.rev)
    has_database = "database" in app.settings
    assert answer == {"did": did, "rev": truth.rev, "database": has_database, "caveats": []}
    wanted = {path: cid for path, cid in truth.cids.items() if path.startswith(NOTE)}
    if has_database and wanted:
        page = app.get("/xrpc/com.atproto.repo.listRecords", repo=did, collection=NOTE)
        assert {each["uri"].split("/", 3)[3]: each["cid"] for each in page["records"]} == wanted
    assert {path: cid for path, (cid, _) in app.fold().records[did].items()} == wanted


def test_a_login_tracks_the_repo_and_each_write_can_be_read(app, net):
    did = net.create_account()
    assert wait(app, did)[0] == 200
    assert app.get(f"/admin/why/{did}")["repo"]["tracked"]
    for _ in range(6):
        path = net.create(did, NOTE)
        assert_readable_after_waiting(app, net, did)
    net.delete(did, path)
    assert_readable_after_waiting(app, net, did)
    own = [e["record"] for e in app.events() if e["type"] == "record" and e["record"]["did"] == did]
    assert [each["live"] for each in own] == [True] * 7


def test_a_rev_that_wrote_nothing_wanted_or_was_never_announced_is_reached(app, net):
    did = net.create_account()
    net.create(did, NOTE)
    assert_readable_after_waiting(app, net, did)
    net.create(did, POST)
    assert_readable_after_waiting(app, net, did)
    with net.frames("lost"), net.hints("lost"):
        net.create(did, NOTE)
    assert_readable_after_waiting(app, net, did)


def test_what_cannot_be_reached_is_answered_with_the_reason(app, net):
    did = net.create_account()
    assert_readable_after_waiting(app, net, did)

    def says(words, *arguments):
        status, answer = wait(app, *arguments, timeout=0.5)
        assert (status, answer["error"]) == (504, "Timeout")
        return words in answer["message"]

    never = tid(int((time.time() + 100) * 1e6))
    app.wait_for(lambda: says(f"has reached rev {net.truth(did).rev}", did, never), 30)
    net.take_down(did)
    app.wait_for(lambda: not app.get(f"/admin/why/{did}")["repo"]["active"])
    assert says("The account is takendown", did, net.truth(did).rev)
    app.wait_for(lambda: says("Its last error was", "did:plc:" + "y" * 24), 30)
    assert wait(app, EXCLUDED)[0] == 409
    assert wait(app, did, "soon")[1]["message"].startswith("rev: ")


def test_an_active_account_s_identity_is_resolved(with_database, net):
    app = with_database
    did = net.create_account()
    assert_readable_after_waiting(app, net, did)
    truth = net.truth(did)

    def resolved(name):
        return app.http.get(MINI_DOC, params={"identifier": name})

    app.wait_for(lambda: resolved(truth.handle).is_success)
    [method], [service] = net.document(did)["verificationMethod"], net.document(did)["service"]
    expected = {"did": did, "handle": truth.handle, "pds": service["serviceEndpoint"]}
    expected["signing_key"] = method["publicKeyMultibase"]
    assert resolved(did).json() == resolved(truth.handle).json() == expected
    net.deactivate(did)
    app.wait_for(lambda: resolved(did).status_code == 400)


def test_a_database_that_is_locked_is_waited_for(with_database, net):
    app = with_database
    did = net.create_account()
    assert_readable_after_waiting(app, net, did)
    with closing(sqlite3.connect(app.settings["database"], timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        net.create(did, NOTE)
        rev = net.truth(did).rev
        app.wait_for(lambda: "not in the database" in wait(app, did, rev, 0.5)[1]["message"], 30)
    assert_readable_after_waiting(app, net, did)
