"""One instance on its embedded broker, which suffers one loss after another."""

import json

import pytest

from streams.broker.ports import is_free
from streams.runtime.api.step import partition_for
from streams.simulator.fold import Fold
from streams.simulator.server import Simulator
from tests.cli.running import sentence, standpipe
from tests.support import damage
from tests.support.instance import Instance, flags
from tests.support.kafka import admin, create_topic, produce, read_topic
from tests.support.waiting import wait_until

POST = "app.bsky.feed.post"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with Simulator(seed=8, pdses=2) as sim:
        for _ in range(8):
            sim.network.create_account(records=60)
        with Instance(folder, None, "f.", sim, full_network=True, single_process=True) as app:
            wait_right(app)
            yield app


@pytest.fixture
def net(app):
    return app.simulator.network


def wait_right(app, *, strict=True):
    """Wait until a consumer that starts from offset 0 would have the truth."""

    def differences():
        fold = Fold(strict=strict)
        for record in read_topic(app.broker, "f.events"):
            fold.add(record.key, record.value)
        assert fold.violations == []
        unsynced = set(network.dids) - fold.synced.keys()
        return [*fold.differences(network), *unsynced]

    network = app.simulator.network
    try:
        app.wait_for(lambda: not differences(), 60)
    except AssertionError as error:
        error.add_note(f"{differences()[:10]}\n{app.log()[-6000:]}")
        raise


def verify(app, *arguments):
    done = app.cli("verify", *arguments, "--settle=0.3", "--json", check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def problems(app):
    return app.get("/admin/status")["problems"]


def delete(app, topic):
    client = admin(app.broker)
    client.delete_topics([topic])[topic].result(60)


def kill(app):
    port = int(app.broker.rpartition(":")[2])
    app.kill()
    wait_until(lambda: is_free(port), what="the broker to die")


def last_offset(app):
    return max(each.offset for each in read_topic(app.broker, "f.events") if each.partition == 0)


def change_every_repo(net, name):
    for did in net.dids:
        first = min(net.truth(did).cids)
        net.write(did, {f"{POST}/{name}": {"text": name}, first: None})


def test_a_power_cut_that_takes_different_tails_is_noticed_and_mended(app, net):
    kafka = app.data_dir / "kafka"
    assert {partition_for(did, 2) for did in net.dids} == {0, 1}
    change_every_repo(net, "kept")
    wait_right(app)
    assert app.metric("standpipe_lost_writes_total") == 0
    events = damage.segment_sizes(kafka, "f.events", 0)
    changelog = damage.segment_sizes(kafka, "f.repos-state-changelog", 1)
    config = damage.segment_sizes(kafka, "f.config")
    change_every_repo(net, "lost")
    net.create_account(records=5)
    assert app.http.patch("/admin/config", json={"excludes": ["did:web:a.example.com"]}).is_success
    version = app.get("/admin/config")["version"]
    wait_right(app)
    consumed = last_offset(app)

    kill(app)
    damage.cut_back(events | changelog, less=damage.MARKER)
    damage.cut_back(config)
    app.start()
    wait_right(app)
    for topic in ("events", "repos-state-changelog"):
        assert app.metric("standpipe_lost_writes_total", topic=topic) == 1
    assert app.get("/admin/config")["version"] == version
    assert app.dead_letters() == []
    # A consumer that had read the lost tail finds what was sent again beyond its offset.
    again = [r for r in read_topic(app.broker, "f.events") if r.key.endswith(b"/lost")]
    assert min(r.offset for r in again if r.partition == 0) > consumed


def test_an_ordinary_restart_finds_no_loss(app, net):
    said = app.log().count("has lost writes")
    kill(app)
    change_every_repo(net, "later")
    app.start()
    wait_right(app)
    assert app.log().count("has lost writes") == said


def test_verify_finds_and_mends_what_someone_else_wrote_or_never_came(app, net):
    app.wait_for(lambda: verify(app, "--all")[0] == 0, 60)
    robbed, silent, named = net.dids[:3]

    def rob(did):
        keys = [f"at://{did}/{min(net.truth(did).cids)}", did]
        produce(app.broker, "f.events", [(key, None) for key in keys], partition_for(did, 2))

    rob(robbed)
    with net.frames("lost"):
        net.write(silent, {f"{POST}/unseen": {"text": "unseen"}})
    requests = app.metric("standpipe_requests_total")
    code, found = verify(app, "--all", "--quick")
    assert (code, [each["did"] for each in found["repos"]]) == (1, [robbed])
    assert app.metric("standpipe_requests_total") == requests

    code, found = verify(app, "--all", "--repair")
    assert (code, found["same"]) == (1, len(net.dids) - 2)
    assert {each["did"]: len(each["differences"]) for each in found["repos"]} == {
        robbed: 2,
        silent: 1,
    }
    rob(named)
    assert verify(app, named, "--repair")[0] == 1
    wait_right(app, strict=False)


def test_events_deleted_while_running_is_named_and_so_is_an_empty_one_in_its_place(app):
    def told(words):
        return any(words in each for each in problems(app))

    delete(app, "f.events")
    app.wait_for(lambda: told("Topic f.events has been deleted"), 60)
    create_topic(app.broker, "f.events", 2)
    app.wait_for(lambda: told("Topic f.events is empty although"), 60)
    assert not app.healthy()
    assert "create f.events" in app.cli("topics", "rebuild").stdout
    wait_right(app)
    app.wait_for(lambda: not told("Topic f.events"))


def test_a_start_without_topics_that_hold_state_is_refused_until_they_are_rebuilt(app, net):
    before = app.get("/admin/config")
    for name in ("events", "config", "identity-state-changelog", "frames"):
        delete(app, f"f.{name}")
    assert app.stop() == 0
    arguments = flags(app.settings | {"data_dir": app.data_dir})
    refusal = sentence(standpipe(app.folder, "run", *arguments))
    assert "f.events, f.config, f.identity-state-changelog have been deleted" in refusal
    assert "`standpipe topics rebuild`" in refusal
    app.cli("topics", "rebuild", "--topic-prefix=f.")
    app.start()
    wait_right(app)
    assert app.get("/admin/config") == before
    net.change_handle(net.dids[0])
    wait_right(app)
