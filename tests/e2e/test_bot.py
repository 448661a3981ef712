"""`--backfill none` with `--where`, as a bot has them, on real Kafka. The tests go in order."""

import json

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Instance

POST = "app.bsky.feed.post"
WHERE = f"{POST}=contains(text, 'heron, grey')"
YES, NO = {"text": "a heron, grey and still"}, {"text": "a crow"}


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=33) as sim:
        yield sim


@pytest.fixture(scope="module")
def author(sim):
    """A DID with history: three posts that match, and one that does not."""
    net = sim.network
    net.populate(4, 40)
    did = net.create_account()
    return did, [net.create(did, POST, value) for value in (YES, YES, YES, NO)]


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, sim, author):
    settings = {"full_network": True, "collection": POST, "backfill": "none", "where": WHERE}
    settings |= {"single_process": True, "sweep_interval": 1}
    with Instance(tmp_path_factory.mktemp("bot"), kafka, module_prefix, sim, **settings) as app:
        yield app


def changes(app, count):
    def read():
        bodies = [event["record"] for event in app.events() if event["type"] == "record"]
        return len(bodies) >= count and [(b["action"], b["uri"].split("/", 3)[3]) for b in bodies]

    return app.wait_for(read, what=f"{count} changes")


def verified(app, *arguments):
    return app.cli("verify", *arguments, "--settle=0.2s", check=False)


def test_matching_changes_come_with_no_listing_and_no_request_to_a_pds(app, sim, author):
    net, (did, (deleted, _, _, edited_in)) = sim.network, author
    new, never = net.create(did, POST, YES), net.create(did, POST, NO)
    net.create(did, POST, {"text": 7})
    net.forge(did, "future-rev")
    for writes in ({never: None}, {deleted: None}, {edited_in: YES}, {new: NO}):
        net.write(did, writes)
    expected = [("create", new), ("delete", deleted), ("create", edited_in), ("delete", new)]
    assert changes(app, 4) == expected
    assert [each for pds in net.pdses for each in net.requests(host=pds)] == []
    assert {each.method for each in net.requests(host=net.relay)} <= {
        "describeServer",
        "subscribeRepos",
    }
    assert app.metric("standpipe_where_records_total", outcome="failed") == 1
    assert dict(app.read("events")[0].headers) == {
        "type": b"record",
        "collection": POST.encode(),
        "action": b"create",
    }
    status = app.cli("status").stdout
    assert "heron, grey" in status
    assert "no history" in status
    assert "--where" in app.cli("why", f"at://{did}/{new}").stdout


def test_a_gap_is_repaired_and_verify_agrees(app, sim, author):
    net, did = sim.network, author[0]
    with net.frames("lost"):
        hidden = net.create(did, POST, YES)
    missed = verified(app, did)
    assert (missed.returncode, f"{hidden}: missing" in missed.stdout) == (1, True)
    net.create(did, POST, NO)
    assert changes(app, 5)[4:] == [("create", hidden)]
    for arguments in ([did], ["--all"], ["--all", "--quick"]):
        done = verified(app, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr


def test_turning_backfill_on_brings_the_history_once(app, author):
    app.cli("config", "set", "backfill", "auto")
    assert changes(app, 7)[5:] == [("create", path) for path in author[1][1:3]]


def test_a_condition_changes_while_running(app, sim, author):
    crows = f"{POST}=contains(text, 'crow')"
    refused = app.cli("config", "set", "where", crows, check=False)
    assert "--allow-narrowing" in refused.stderr
    assert (
        "character 10" in app.cli("config", "add", "where", f"{POST}=contains(", check=False).stderr
    )
    shown = app.cli("config", "set", "where", crows, "--allow-narrowing", "--json")
    assert json.loads(shown.stdout)["scope"]["where"] == [crows]
    assert sorted(action for action, _ in changes(app, 13)[7:]) == ["create"] * 2 + ["delete"] * 4
    app.cli("config", "remove", "where", crows)

    def differences():
        return app.fold().differences(sim.network, None, [POST])

    app.wait_for(lambda: not differences(), what="every post")
    assert app.fold().violations == [f"at://{author[0]}/{author[1][0]}: delete of an absent record"]
