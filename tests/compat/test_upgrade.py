"""A release runs for real, and this code takes over from it: at a restart, and worker by worker."""

import asyncio

import pytest

from streams.client import RecordEvent, subscribe
from streams.simulator.server import Simulator
from tests.support.instance import ROLES, Instance, Workers, flags

# Both know these spellings.
SETTINGS = {"full_network": True, "commit_interval": None, "pace": 0.02}


@pytest.fixture
def simulator():
    with Simulator(seed=17, pdses=2) as simulator:
        simulator.network.populate(repos=12, records=600)
        yield simulator


def shape(value, path=""):
    """The path of every field in some JSON."""
    if isinstance(value, dict):
        return {path}.union(*(shape(inner, f"{path}.{name}") for name, inner in value.items()))
    return {path}


def routes(deployment):
    paths = deployment.get("/openapi.json")["paths"]
    return {(method, path) for path, methods in paths.items() for method in methods}


def unread(deployment):
    """The record events that one consumer group has yet to handle, which it then has."""

    async def read():
        options = {"group": "app", "follow": False, "topic_prefix": deployment.prefix}
        async with subscribe(deployment.broker, **options) as events:
            return [event async for event in events if isinstance(event, RecordEvent)]

    return asyncio.run(read())


def test_a_data_folder_opens_whole_and_goes_on(release, simulator, tmp_path):
    network = simulator.network
    with Instance(tmp_path, None, "kept.", simulator, env=release, **SETTINGS) as instance:
        instance.wait_for_truth()
        settled, (waiting, removed) = network.dids[2:], network.dids[:2]
        assert len(unread(instance)) == 600

        # Left in flight: a repair whose export hangs, with a commit held behind it.
        instance.post("/repos/remove", {"dids": [removed]})
        network.forget_requests()
        network.fault(network.truth(waiting).pds, "hang", method="getRepo", did=waiting)
        with network.frames("lost"):
            network.create(waiting)
        network.create(waiting)
        instance.wait_for(lambda: network.requests("getRepo", did=waiting), what="the repair")
        instance.wait_for(lambda: not instance.get(f"/admin/why/{removed}")["repo"]["tracked"])
        offered, status = routes(instance), shape(instance.get("/admin/status"))
        assert instance.stop() == 0

        network.clear_faults()
        network.forget_requests()
        written = {network.create(did) for did in settled}
        old_log = instance.log()
        instance.env = {name: value for name, value in instance.env.items() if name not in release}
        instance._embedded = None
        instance.start(commit_interval=0.02, pace=None)

        instance.wait_for_truth([waiting, *settled])
        assert not instance.get(f"/admin/why/{removed}")["repo"]["tracked"]
        assert {request.did for request in network.requests("getRepo")} == {waiting}
        new = {f"{event.collection}/{event.rkey}" for event in unread(instance)}
        assert written < new
        assert len(new) == len(written) + 2
        assert offered <= routes(instance)
        assert status <= shape(instance.get("/admin/status"))
        assert instance.dead_letters() == []
        log = instance.log().removeprefix(old_log)
        assert " warn " not in log  # such as that a table had to be restored from the start
        assert " error " not in log


def test_workers_of_both_share_their_groups_in_a_rolling_upgrade(
    release, kafka, prefix, simulator, tmp_path
):
    network, stateful = simulator.network, ROLES[:-1]
    options = SETTINGS | {"static": False, "partitions": dict.fromkeys(stateful, 2)}

    def owns(worker):
        series = f'standpipe_partitions{{role="{worker.role}",state="active"}} 1.0'
        return worker.answers() and series in app.http.get(f"{worker.url}/metrics").text

    def live_through_changes():
        simulator.traffic.set_rate(20)
        for did in [network.create_account(records=30) for _ in range(4)]:
            with network.frames("lost"):
                network.create(did)
            network.create(did)
            network.change_handle(did)
        network.migrate(network.dids[0])
        network.rotate_key(network.dids[1])
        simulator.traffic.set_rate(0)
        app.wait_for_truth()

    with Workers(tmp_path, kafka, prefix, simulator, env=release, **options) as app:
        app.wait_for_truth()
        old = app.workers()
        app.env = {name: value for name, value in app.env.items() if name not in release}
        app.apply()  # as the chart's hook does, before any worker is replaced
        *new, gateway = [app.add(role) for role in ROLES]
        app.wait_for(lambda: all(map(owns, old[:-1] + new)), what="one partition for each worker")

        refused = app.cli("apply", *flags(app.settings | {"backfill": "none"}), check=False)
        assert "older release" in refused.stderr
        change = {"where": ["a.b.c=text"], "allow_narrowing": True}
        assert app.http.patch(f"{gateway.url}/admin/config", json=change).status_code == 409

        live_through_changes()
        for url in (app.url, gateway.url):  # each gateway asks workers of both
            assert app.get(f"{url}/health") == {"status": "ok"}
            assert app.get(f"{url}/admin/status")["repos"]["tracked"] == len(network.dids)

        simulator.traffic.set_rate(20)
        assert [worker.stop() for worker in old[:-1]] == [0] * len(stateful)
        live_through_changes()
        old[-1].stop()
        app.apply(backfill="none")
        assert app.get(f"{gateway.url}/admin/config")["backfill"] == "none"
        assert app.dead_letters() == []
        assert "Traceback" not in app.log()
