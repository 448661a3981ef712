"""Settings that change from one start to the next need no resync by hand."""

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Instance, Workers

pytestmark = pytest.mark.slow

POST, LIKE, SIGNAL = "app.bsky.feed.post", "app.bsky.feed.like", "com.example.status"


@pytest.fixture
def sim():
    with Simulator(seed=21, relays=2) as sim:
        yield sim


def account(net, *collections):
    return net.create_account(records={f"{name}/a": {"n": 1} for name in collections})


def test_run_widens_keeps_what_changed_while_running_and_narrows_only_when_allowed(
    tmp_path, kafka, prefix, sim
):
    net = sim.network
    named, added, later = (account(net, POST, LIKE, SIGNAL) for _ in range(3))
    with Instance(tmp_path, kafka, prefix, sim, did=[named], collection=[POST]) as app:
        app.wait_for_truth([named], [POST])
        app.post("/admin/repos/add", {"dids": [added]})
        app.http.patch("/admin/config", json={"collections": {"add": [LIKE]}}).raise_for_status()

        app.restart(did=[named, later])
        app.wait_for_truth(collections=[POST, LIKE])

        app.stop()
        app.start(wait=False, collection=[LIKE, SIGNAL])
        assert app.process.wait(120) == 2
        assert f"would delete the records of {POST} from" in app.log().splitlines()[-1]

        app.restart(allow_narrowing=True)
        app.wait_for_truth(collections=[LIKE, SIGNAL])


def test_apply_changes_mode_excludes_sources_and_dids_under_running_workers(
    tmp_path, kafka, prefix, sim
):
    net = sim.network
    named, plain, shunned = (account(net, POST) for _ in range(3))
    signalling = account(net, POST, SIGNAL)

    def tracked():
        return {repo["did"] for repo in site.get("/admin/repos")["items"]}

    with Workers(tmp_path, kafka, prefix, sim, did=[named]) as site:
        site.wait_for_truth([named])

        site.apply(did=None, signal=SIGNAL)
        site.wait_for_truth([signalling])
        site.wait_for(lambda: tracked() == {signalling})
        assert site.fold().records[named], "untracking deletes nothing"

        # A worker's own settings are not the deployment's.
        site.worker("repos").stop()
        site.settings |= {"signal": None, "full_network": True, "exclude": [shunned]}
        site.worker("repos").start()
        site.wait_healthy()
        assert site.get("/admin/config")["scope"]["mode"] == "signal"

        net.create(named)
        site.apply(relay=net.relays[1].url)
        site.wait_for(lambda: (net.relay.subscribers, net.relays[1].subscribers) == (0, 1))
        net.create(signalling)
        site.wait_for_truth([named, plain, signalling])
        assert not site.fold().records[shunned]

        site.apply(exclude=None)
        site.wait_for_truth()
        assert site.stop() == 0
