"""The real requests, against the simulator's sockets."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from streams.broker.ports import free_port
from streams.identity.did.fetches import Fetch
from streams.identity.role import build
from streams.identity.tasks import PlcFetcher
from streams.messages import Handle, Identity, Lookup, decode
from streams.net.proxies import Proxies
from streams.runtime.testing import Cluster
from streams.settings import Settings
from streams.simulator.model.hosts import RateLimit
from streams.simulator.server import Simulator
from tests.support.waiting import async_wait_until


@pytest.fixture
def net():
    with Simulator(seed=1) as simulator:
        yield simulator.network


@asynccontextmanager
async def looking_up(net, dids, watch=False, **more):
    more = {"request_timeout": 30, "ban_delay": 0.1} | more
    settings = Settings(plc=net.plc.url, handle_resolver=net.resolver.url, **more)
    cluster = Cluster(build(settings), partitions={"identity": 2})
    for did in dids:
        cluster.feed("lookups", did, Lookup(did=did, id=1, watch=watch))
    async with cluster.running():
        yield cluster


async def answers(cluster, kind, count):
    def enough():
        said = [decode(each.value, Identity, Handle) for each in cluster.messages("identities")]
        found = [each for each in said if isinstance(each, kind)]
        return len(found) >= count and found

    return await async_wait_until(enough, what=f"{count} answers")


async def test_partitions_share_the_limits_on_requests_in_flight(net):
    dids = net.populate(60)
    for host in (net.plc, net.resolver):
        net.fault(host, "delay", seconds=0.05)
    async with looking_up(net, dids, watch=True) as cluster:
        handles = await answers(cluster, Handle, len(dids))
    assert {each.did: each.handle for each in handles} == {d: net.truth(d).handle for d in dids}
    assert 1 < net.plc.peak_in_flight <= 10
    assert 1 < net.resolver.peak_in_flight <= 8
    assert len(net.plc.requests) == len(dids)


async def test_keys_do_not_wait_for_handles(net):
    dids = net.populate(30)
    net.fault(net.resolver, "hang")
    async with looking_up(net, dids, watch=True, request_timeout=200) as cluster:
        await answers(cluster, Identity, len(dids))
    assert len(cluster.messages("identities")) == len(dids)


async def test_lookups_outlast_an_outage_of_the_directory(net):
    dids = net.populate(10)
    net.fault(net.plc, "status", status=503)
    async with looking_up(net, dids, request_timeout=1) as cluster:
        await async_wait_until(lambda: {each.did for each in net.plc.requests} - set(dids))
        net.clear_faults()
        assert {each.resolution for each in await answers(cluster, Identity, 10)} == {"found"}


async def test_the_directorys_budget_is_kept_without_a_429(net):
    dids = net.populate(45)
    net.plc.rate_limit = RateLimit(limit=30, window=3)
    async with looking_up(net, dids, host_concurrency=4) as cluster:
        await answers(cluster, Identity, len(dids))
    assert {request.status for request in net.plc.requests} == {200}


@pytest.mark.parametrize(("allowed", "resolution"), [(True, "found"), (False, "failed")])
async def test_a_did_web_on_loopback_needs_leave(net, allowed, resolution):
    did = net.create_account(method="web")
    async with looking_up(net, [did], allow_private_hosts=allowed) as cluster:
        (answer,) = await answers(cluster, Identity, 1)
    assert answer.resolution == resolution
    assert len(net.requests("document")) == allowed


def test_partitions_share_a_fixed_rate_for_the_directory():
    settings = Settings(plc="https://plc.test", host_rate={"plc.test": 4})
    fetcher = PlcFetcher(settings, None, SimpleNamespace(partition=0, partitions=2))
    fetcher.last_start = 100
    assert fetcher.start_at(Fetch("did:plc:a", "", timeout=3), now=100) == 100.5


async def test_a_proxy_that_is_down_fails_no_lookup_and_bans_no_directory(monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    settings = Settings(plc="https://plc.test", allow_private_hosts=True, ban_delay=0.01)
    cluster, failures, failed = Cluster(build(settings)), [], Proxies.failed
    monkeypatch.setattr(Proxies, "failed", lambda *given: failures.append(1) or failed(*given))
    for did in ("did:plc:" + "b" * 24, "did:web:site.test"):
        cluster.feed("lookups", did, Lookup(did=did, id=1))
    async with cluster.running():
        await async_wait_until(lambda: len(failures) > 10)
    assert [each.kind for each in cluster.query("identity", "problems").items] == ["proxy-down"]
    assert cluster.messages("identities") == []
