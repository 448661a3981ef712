"""Real deployments, moved while the network is busy."""

import asyncio
from dataclasses import asdict

import aiohttp
import pytest

from streams.broker.cluster import BrokerCluster
from streams.client import subscribe
from streams.simulator.fold import Fold
from streams.simulator.server import Simulator
from tests.cli.running import sentence, standpipe
from tests.compat.conftest import release  # noqa: F401
from tests.database.contents import Contents
from tests.support.instance import ROLES, Instance, Workers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def simulator():
    with Simulator(seed=23, pdses=3) as simulator:
        simulator.network.populate(repos=30, records=900)
        yield simulator


def move(folder, *arguments):
    done = standpipe(folder, "move", *arguments)
    assert done.returncode == 0, done.stderr


def consume(deployment, fold, limit=None):
    """Add to `fold` what the group `app` has not handled yet, or the first `limit` of that."""

    async def read():
        options = {"group": "app", "follow": False, "topic_prefix": deployment.prefix}
        until = limit and fold.events + limit
        async with subscribe(deployment.broker, **options) as events:
            async for event in events:
                if fold.events == until:
                    break
                kind = type(event).__name__.removesuffix("Event").lower()
                fold.apply({"type": kind, kind: asdict(event)})

    asyncio.run(read())


def listen(deployment, fold, enough):
    """Add what /channel sends to `fold`, and acknowledge it, until there is `enough`."""

    async def read():
        async with aiohttp.ClientSession() as session:
            channel = await session.ws_connect(deployment.url + "/channel")
            while not enough():
                fold.apply(event := await channel.receive_json(timeout=120))
                await channel.send_json({"type": "ack", "id": event["id"]})

    asyncio.run(read())


def more_events(deployment, count):
    wanted = len(deployment.read("events")) + count
    deployment.wait_for(lambda: len(deployment.read("events")) >= wanted)


def exported(network):
    return {request.did for request in network.requests("getRepo")}


def assert_untroubled(deployment):
    deployment.wait_for(lambda: not deployment.get("/admin/status")["problems"], what="no problem")
    assert deployment.metric("standpipe_lost_writes_total") == 0
    assert deployment.dead_letters() == []


def test_to_three_brokers_and_more_partitions_and_back_through_a_backup(simulator, tmp_path):
    network, group, channel = simulator.network, Fold(strict=False), Fold(strict=False)
    database = str(tmp_path / "records.sqlite")
    common = {"full_network": True, "database": database}
    few = {"firehose": 1, "hosts": 2, "identity": 1, "repos": 4}
    many = {"firehose": 2, "hosts": 3, "identity": 2, "repos": 12}

    def counts(by_role):
        return "--partitions=" + ",".join(f"{role}={count}" for role, count in by_role.items())

    with Instance(tmp_path / "a", None, "a.", simulator, partitions=few, **common) as laptop:
        laptop.wait_for_truth()
        network.forget_requests()
        simulator.traffic.set_rate(20)
        consume(laptop, group, 500)
        listen(laptop, channel, lambda: channel.events >= 300)
        more_events(laptop, 20)
        refused = standpipe(tmp_path, "move", "--data-dir", laptop.data_dir, "--to-backup", "no")
        assert "The source is running" in sentence(refused)
        assert laptop.stop() == 0

    with BrokerCluster(tmp_path / "cluster", heap_mb=256) as cluster:
        there = ("--to-broker", cluster.bootstrap, "--to-topic-prefix", "b.", counts(many))
        move(tmp_path, "--data-dir", laptop.data_dir, "--topic-prefix", "a.", *there)
        options = common | {"partitions": many, "static": False, "roles": (*ROLES, "database")}
        with Workers(tmp_path / "b", cluster.bootstrap, "b.", simulator, **options) as grown:
            grown.wait_healthy()
            more_events(grown, 40)
            assert {record.partition for record in grown.read("events")} == set(range(12))
            assert grown.fold().violations == []
            consume(grown, group, 300)
            assert_untroubled(grown)
            # Left in flight: frames that `repos` has not handled.
            assert grown.worker("repos").stop() == 0
            frames = len(grown.read("frames"))
            grown.wait_for(lambda: len(grown.read("frames")) >= frames + 20)
            assert grown.stop() == 0
        move(tmp_path, "--broker", cluster.bootstrap, "--topic-prefix", "b.", "--to-backup", "file")

    back = tmp_path / "c" / "data"
    move(tmp_path, "--from-backup", "file", "--to-data-dir", back, counts(few))
    with Instance(tmp_path / "c", None, "b.", simulator, partitions=few, **common) as restored:
        more_events(restored, 20)
        simulator.traffic.set_rate(0)
        final = restored.wait_for_truth().records
        truth = {f"at://{d}/{path}": each for d in final for path, each in final[d].items()}
        consume(restored, group)
        assert group.differences(network) == []

        def has_it_all():
            """Asked after each event, so the paths go before the slow comparison."""
            paths = all(channel.records.get(did, {}).keys() == final[did].keys() for did in final)
            return paths and not channel.differences(network)

        listen(restored, channel, has_it_all)
        restored.wait_for(lambda: Contents(database).records == truth, what="the database")
        assert Contents(database).faults() == {}
        assert exported(network) == set()
        assert_untroubled(restored)


def test_a_release_s_data_folder_is_repartitioned_in_place(release, simulator, tmp_path):  # noqa: F811
    network, group = simulator.network, Fold()
    old = {"env": release, "full_network": True, "commit_interval": None, "pace": 0.02}
    with Instance(tmp_path, None, "old.", simulator, **old) as instance:
        instance.wait_for_truth()
        consume(instance, group, 400)
        # Left in flight: a repair whose export hangs, with a commit held behind it.
        waiting = network.dids[0]
        network.forget_requests()
        network.fault(network.truth(waiting).pds, "hang", method="getRepo", did=waiting)
        with network.frames("lost"):
            network.create(waiting)
        network.create(waiting)
        instance.wait_for(lambda: exported(network), what="the repair")
        assert instance.stop() == 0
    network.clear_faults()

    there = ("--to-topic-prefix", "new.", "--partitions", "repos=6,hosts=3,identity=2")
    move(tmp_path, "--data-dir", instance.data_dir, "--topic-prefix", "old.", *there)
    for did in network.dids:
        network.create(did)

    # Its workers still have the tables of the old topics on disk.
    new = {"full_network": True, "partitions": None}
    with Instance(tmp_path, None, "new.", simulator, **new) as instance:
        instance.wait_for_truth()
        consume(instance, group)
        assert (group.differences(network), group.violations) == ([], [])
        assert exported(network) == {waiting}
        assert_untroubled(instance)
