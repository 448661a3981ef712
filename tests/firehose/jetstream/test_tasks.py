"""The real sockets, against the simulator's Jetstream."""

from contextlib import asynccontextmanager

import pytest

from streams import metrics
from streams.firehose import batches
from streams.firehose.role import build
from streams.messages import Configure, Follow, FollowsSent, Hint, decode
from streams.runtime.testing import Cluster
from streams.scope import Config
from streams.settings import Settings
from streams.simulator.server import Simulator
from tests.support.waiting import async_wait_until


@pytest.fixture
def net():
    with Simulator(seed=1, pdses=1, jetstreams=2) as simulator:
        simulator.network.populate(1, 1)
        yield simulator.network


@asynccontextmanager
async def following(net, *commands):
    cluster = Cluster(build(Settings(redial_delay=0.05)))
    config = Config(version=1, jetstreams=[each.url for each in net.jetstreams], drop_unwanted=True)
    for command in (Configure(config=config), *commands):
        cluster.feed("firehose-commands", None, command)
    async with cluster.running():
        await async_wait_until(lambda: net.jetstream.subscribers, what="the stream")
        yield cluster


async def write_and_see(net, cluster):
    path = net.create(net.dids[0])
    await async_wait_until(
        lambda: any(path in decode(m.value, Hint).paths for m in cluster.messages("frames")),
        what="the hint",
    )


@pytest.mark.parametrize("version", ["v2", "legacy"])
async def test_hints_arrive_across_a_cut_socket_and_a_failover(net, version):
    net.jetstream.version = version
    async with following(net) as cluster:
        await write_and_see(net, cluster)
        net.drop_sockets(net.jetstream)
        await write_and_see(net, cluster)
        net.set_down(net.jetstream, True)
        await write_and_see(net, cluster)
        assert net.jetstreams[1].subscribers


async def test_the_dictionary_is_fetched_again_only_once_it_is_retired(net):
    async with following(net) as cluster:
        for fetches in (1, 2):
            await write_and_see(net, cluster)
            net.jetstream.dictionary_id += fetches - 1
            net.drop_sockets(net.jetstream)
            await write_and_see(net, cluster)
            assert len(net.requests("getZstdDictionary")) == fetches


async def test_a_long_filter_is_sent_as_a_message_and_the_stream_is_deflated(net):
    dids = [net.dids[0], *(f"did:web:user{n}.test" for n in range(900))]
    async with following(net, Follow(dids=dids), FollowsSent(partition=0, version=1)) as cluster:

        def filtered():
            return any(len(s.filter.dids) == len(dids) for s in net.jetstream.log.subscriptions)

        await async_wait_until(filtered, what="the filter")
        await write_and_see(net, cluster)
    headers = net.requests(host=net.jetstream)[-1].headers
    assert "permessage-deflate" in headers["sec-websocket-extensions"]


async def test_an_event_that_breaks_the_socket_is_never_dialled_onto(net, monkeypatch):
    monkeypatch.setattr(batches, "MAX_MESSAGE_BYTES", 1 << 14)
    net.jetstream.version = "legacy"
    async with following(net) as cluster:
        await write_and_see(net, cluster)
        net.create(net.dids[0], value={"$type": "app.bsky.feed.post", "text": "a" * (1 << 15)})
        await async_wait_until(lambda: cluster.count(metrics.SWEEPS, "oversize-frame"))
        await write_and_see(net, cluster)
    assert len(cluster.take("dead-letters")) == 1
