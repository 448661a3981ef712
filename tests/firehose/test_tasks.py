"""The real sockets, against the simulator's."""

from contextlib import asynccontextmanager

import pytest

from streams import metrics
from streams.firehose import batches
from streams.firehose.role import build
from streams.messages import Configure, DeadLetter
from streams.runtime.testing import Cluster
from streams.scope import Config
from streams.settings import Settings
from streams.simulator.server import Simulator
from tests.support.waiting import async_wait_until


@pytest.fixture
def net():
    with Simulator(seed=1, pdses=1) as simulator:
        simulator.network.populate(1, 1)
        yield simulator.network


def view(cluster):
    return next(iter(cluster.query("firehose", "sources").items), None)


async def in_state(cluster, state):
    await async_wait_until(lambda: view(cluster) and view(cluster).state == state, what=state)


@asynccontextmanager
async def following(host, state="connected", **settings):
    """The source is on loopback, and is reached because the configuration names it."""
    cluster = Cluster(build(Settings(redial_delay=0.05, **settings)))
    cluster.feed("firehose-commands", None, Configure(config=Config(version=1, sources=[host.url])))
    async with cluster.running():
        await in_state(cluster, state)
        yield cluster


async def caught_up(cluster, host):
    await async_wait_until(lambda: view(cluster).cursor == host.log.seq, what="the last frame")


async def test_every_frame_arrives_once_across_batches_and_a_cut_socket(net, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_FRAMES", 3)
    async with following(net.relay) as cluster:
        for _ in range(2):
            for _ in range(20):
                net.random_write()
            await caught_up(cluster, net.relay)
            net.drop_sockets(net.relay)
    assert [f.value for f in cluster.take("frames")] == [raw for _, raw in net.relay.log.frames]


async def test_pings_keep_a_quiet_socket_and_end_a_dead_one(net):
    async with following(net.relay, ping_interval=1) as cluster:
        await caught_up(cluster, net.relay)  # a pong, for there are no frames
        net.silence_sockets(net.relay)
        net.random_write()
        await caught_up(cluster, net.relay)
    assert cluster.count(metrics.DISCONNECTS, net.relay.url, "dead")
    assert len(cluster.take("frames")) == 1


async def test_an_oversize_frame_is_set_aside_on_the_same_connection(net):
    async with following(net.relay) as cluster:
        net.inject(net.relay, bytes(6 << 20))
        net.random_write()
        await caught_up(cluster, net.relay)
    assert [x.reason for x in cluster.decoded("dead-letters", DeadLetter)] == ["too-large"]
    assert len(net.requests("subscribeRepos")) == 1


async def test_a_frame_that_breaks_the_socket_is_never_dialled_onto(net, monkeypatch):
    monkeypatch.setattr(batches, "MAX_MESSAGE_BYTES", 1 << 16)
    async with following(net.relay) as cluster:
        net.random_write()
        await caught_up(cluster, net.relay)
        net.inject(net.relay, bytes(1 << 17))
        await async_wait_until(lambda: cluster.count(metrics.SWEEPS, "oversize-frame"))
        net.random_write()
        await caught_up(cluster, net.relay)
    assert len(cluster.take("dead-letters")) == 1
    assert len(net.requests("subscribeRepos")) == 2


async def test_a_new_grant_opens_a_refused_stream(net, tmp_path):
    pds, file = net.pdses[0], tmp_path / "grants"
    pds.authorization = "Bearer sesame"
    file.write_text("")
    async with following(pds, "refused", grants_file=file) as cluster:
        file.write_text(f"{pds.hostname}: sesame")
        await in_state(cluster, "connected")
    assert view(cluster).kind == "pds"
    assert b"sesame" not in b"".join(cluster.table("firehose").rows.values())


async def test_a_relay_whose_proxy_fails_unknown_routes_is_known_by_its_hosts(net):
    net.fault(net.relay, "status", method="describeServer", status=502)
    async with following(net.relay) as cluster:
        assert view(cluster).kind == "relay"


async def test_a_removed_source_is_hung_up_on(net):
    async with following(net.relay) as cluster:
        assert net.relay.subscribers
        cluster.feed("firehose-commands", None, Configure(config=Config(version=2)))
        await async_wait_until(lambda: not net.relay.subscribers)
