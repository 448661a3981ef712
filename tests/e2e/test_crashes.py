"""The real roles under load from the simulator, while workers and brokers fail.

`Fold` reports any change that comes twice or out of order, and `wait_for_truth` fails on it.
"""

import time

import httpx
import pytest

from streams.broker.cluster import BrokerCluster
from streams.simulator.server import Simulator
from tests.runtime.kafka.secure import SecureBroker
from tests.support.instance import Workers
from tests.support.kafka import admin


@pytest.fixture
def simulator():
    with Simulator(seed=11, pdses=2) as simulator:
        simulator.network.populate(repos=40, records=4000)
        yield simulator


def wait_for_more_events(deployment, count=50):
    wanted = len(deployment.read("events")) + count
    deployment.wait_for(lambda: len(deployment.read("events")) >= wanted, what="more events")


def partitions_of(deployment, worker, state="active"):
    """How many partitions a worker has in that state; None while it does not answer."""
    try:
        text = deployment.http.get(f"{worker.url}/metrics").text
    except httpx.TransportError:
        return None
    series = f'standpipe_partitions{{role="{worker.role}",state="{state}"}} '
    counts = [line.removeprefix(series) for line in text.splitlines() if line.startswith(series)]
    return int(float(counts[0])) if counts else None


def wait_for_shares(deployment, workers, shares):
    def held():
        return sorted(partitions_of(deployment, worker) or 0 for worker in workers) == shares

    deployment.wait_for(held, what=f"workers that own {shares} partitions")


def test_kills_a_wiped_disk_and_a_freeze_leave_each_change_once_and_in_order(
    kafka, prefix, simulator, tmp_path
):
    options = {"full_network": True, "workers": {"repos": 2}}
    with Workers(tmp_path, kafka, prefix, simulator, **options) as deployment:
        simulator.traffic.set_rate(50)
        repos = [deployment.worker("repos", number) for number in range(2)]
        for role in ("repos", "hosts"):
            worker = deployment.worker(role)
            worker.kill()
            worker.start()
        for _ in range(10):
            simulator.network.create_account(records=200)
        wait_for_more_events(deployment)

        victims = [deployment.worker(role) for role in ("firehose", "identity", "repos")]
        for worker in victims:
            worker.kill()
            worker.wipe()
            worker.start()
        wait_for_shares(deployment, repos, [1, 1])
        deployment.wait_healthy()
        wait_for_more_events(deployment)

        repos[1].freeze()
        wait_for_shares(deployment, repos[:1], [2])
        wait_for_more_events(deployment)
        repos[1].thaw()
        wait_for_shares(deployment, repos, [1, 1])
        wait_for_more_events(deployment)

        simulator.traffic.set_rate(0)
        deployment.wait_for_truth()
        assert "Traceback" not in deployment.log()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_three_brokers_lose_one_while_workers_scale_and_each_change_comes_once(simulator, tmp_path):
    """It also prints how long each takeover took: run it with `-s`."""
    options = {
        "full_network": True,
        "static": False,
        "replication": 3,
        "min_isr": 2,
        "partitions": {"repos": 3, "hosts": 1, "identity": 1},
    }
    with (
        BrokerCluster(tmp_path / "kafka", heap_mb=384) as cluster,
        Workers(tmp_path, cluster.bootstrap, "three.", simulator, **options) as deployment,
    ):
        client = admin(cluster.bootstrap)
        events = client.list_topics("three.events", 60).topics["three.events"].partitions
        assert [len(partition.replicas) for partition in events.values()] == [3, 3, 3]
        simulator.traffic.set_rate(30)
        wait_for_more_events(deployment)

        repos = [deployment.worker("repos"), deployment.add("repos"), deployment.add("repos")]
        broker = cluster.nodes[events[0].leader - 1]
        broker.kill()
        wait_for_shares(deployment, repos, [1, 1, 1])
        deployment.wait_healthy()
        wait_for_more_events(deployment)

        def take_over(how):
            wait_for_shares(deployment, repos, [1, 1, 1])
            deployment.wait_for(
                lambda: sum(partitions_of(deployment, each, "standby") for each in repos) == 3
            )
            began = time.monotonic()
            getattr(repos[2], how)()
            wait_for_shares(deployment, repos[:2], [1, 2])
            print(f"Takeover after a {how}: {time.monotonic() - began:.1f} s")
            wait_for_more_events(deployment)

        take_over("kill")
        repos[2].start()
        take_over("stop")

        broker.start()
        wait_for_more_events(deployment)
        simulator.traffic.set_rate(0)
        deployment.wait_for_truth()
        assert "Traceback" not in deployment.log()


@pytest.mark.slow
def test_every_role_works_on_scram_over_tls_with_only_its_own_acls(simulator, tmp_path):
    with SecureBroker(tmp_path, "least.") as secure:
        options = {"full_network": True, "cluster_secret": None}
        deployment = Workers(tmp_path, secure.broker.bootstrap, "least.", simulator, **options)
        try:
            deployment.apply(**secure.login("admin"))
            for worker in deployment.workers():
                deployment.settings |= secure.login(worker.role)
                worker.start()
            deployment.settings["broker"] = secure.broker.bootstrap  # for the test's own reader
            deployment.wait_healthy()
            added = simulator.network.create_account(records=20, listed=False)
            deployment.post("/repos/add", {"dids": [added]})
            simulator.network.random_write(simulator.network.dids[0])
            deployment.wait_for_truth()
            assert "Traceback" not in deployment.log()
        finally:
            print(deployment.log())
            deployment.__exit__()
