"""The reader of the export, against the simulator's sockets and a real directory."""

import asyncio
import time
from datetime import UTC, datetime
from operator import attrgetter
from types import SimpleNamespace

import httpx
import msgspec
import orjson
import pytest

from streams import metrics
from streams.identity.did import plc_copy, plc_export
from streams.identity.did.documents import read_answer
from streams.identity.did.operations import answer_from, read_line
from streams.identity.role import build
from streams.identity.tables import CopiedOperation
from streams.messages import Identity, Lookup
from streams.net.outcomes import Reply
from streams.runtime.testing import Cluster
from streams.settings import Settings
from streams.simulator.server import Simulator
from streams.simulator.xrpc import plc_export as simulated
from tests.identity.test_tasks import answers
from tests.support.reference_pds import reference_pds
from tests.support.waiting import async_wait_until

EPOCH = datetime.fromtimestamp(0, UTC)


@pytest.fixture
def net(monkeypatch):
    monkeypatch.setattr(plc_export, "POLL_INTERVAL", 0.1)
    monkeypatch.setattr(plc_export, "PAGE", 10)
    with Simulator(seed=1) as simulator:
        simulator.network.populate(25)
        yield simulator.network


def copying(plc):
    settings = Settings(plc=plc, plc_export=True, ban_delay=0.02, rate_limit_pause=0.3)
    cluster = Cluster(build(settings), partitions={"identity": 2}, now=time.time())
    cluster.settings = settings
    return cluster


async def copied(cluster, count):
    await async_wait_until(lambda: cluster.count(metrics.PLC_OPERATIONS) >= count, timeout=20)
    assert cluster.count(metrics.PLC_OPERATIONS) == count


async def following(net):
    await async_wait_until(lambda: net.plc.subscribers, timeout=20)


def pages(net):
    return [request for request in net.plc.requests if request.path == "/export"]


def problems(cluster):
    return cluster.query("identity", "problems").items


async def test_it_pages_then_follows_and_resumes_where_it_was(net):
    cluster = copying(net.plc.url)
    async with cluster.running():
        await following(net)
        did = net.create_account()
        await copied(cluster, 26)
        cluster.feed("lookups", did, Lookup(did=did, id=1))
        assert (await answers(cluster, Identity, 1))[0].resolution == "found"
    net.create_account()
    async with cluster.running():
        await copied(cluster, 27)
    assert [page.params["after"] for page in pages(net)] == ["0", "10", "20", "26"]
    assert net.requests("document") == []


@pytest.mark.parametrize("reason", ["ConsumerTooSlow", "OutdatedCursor", "FutureCursor"])
async def test_a_stream_that_is_closed_loses_and_repeats_nothing(net, reason):
    async with (cluster := copying(net.plc.url)).running():
        await following(net)
        for subscription in list(net.plc.log.subscriptions):
            subscription.end(reason, 1000)
        await async_wait_until(lambda: len(pages(net)) > 3, timeout=20)
        net.create_account()
        await copied(cluster, 26)


async def test_a_directory_that_has_fewer_operations_than_were_read_is_read_again(net):
    cluster = copying(net.plc.url)
    ahead = read_line(b'{"seq":99,"did":"","createdAt":"2026-01-01T00:00:00Z","operation":{}}')
    cluster.submit("identity", lambda step: plc_copy.on_read(step, cluster.settings, [ahead], 0))
    async with cluster.running():
        await copied(cluster, 25)


async def test_a_directory_with_no_stream_is_polled(net):
    net.fault(net.plc, "status", status=404, method="/export/stream")
    async with (cluster := copying(net.plc.url)).running():
        await copied(cluster, 25)
        net.create_account()
        await copied(cluster, 26)
        assert (problems(cluster), net.plc.subscribers) == ([], 0)


async def test_it_waits_for_the_partitions_and_for_a_429(net):
    net.fault(net.plc, "status", status=429, count=1)
    cluster = copying(net.plc.url)
    cluster.lags["identity", "lookups"] = plc_export.MAX_LAG + 1
    async with cluster.running():
        await asyncio.sleep(0.3)  # for nothing to happen
        assert pages(net) == []
        cluster.lags.clear()
        await copied(cluster, 25)
    assert pages(net)[1].time - pages(net)[0].time >= 0.3


@pytest.mark.parametrize(("status", "words"), [(404, "has no export"), (503, "past operation 0")])
async def test_an_export_that_fails_is_a_problem_and_lookups_go_on(net, status, words):
    net.fault(net.plc, "status", status=status, method="/export")
    async with (cluster := copying(net.plc.url)).running():
        (problem,) = await async_wait_until(lambda: problems(cluster), timeout=20)
        assert (problem.kind, words in problem.message) == ("plc-export-stuck", True)
        cluster.feed("lookups", net.dids[0], Lookup(did=net.dids[0], id=1))
        assert (await answers(cluster, Identity, 1))[0].resolution == "found"
        net.clear_faults()
        await copied(cluster, 25)
        assert problems(cluster) == []


@pytest.mark.slow
async def test_a_real_directorys_operations_make_its_documents(tmp_path):
    """On its in-memory database its export is empty, so the operations come from its logs."""
    with reference_pds(tmp_path / "pds") as pds, httpx.Client(trust_env=False) as http:
        dids = [pds.create_account(name) for name in ("alice", "bob", "carol")]
        pds.rotate_key(dids[0])
        pds.change_handle(dids[0], "alicia.test")
        pds.tombstone(dids[1])
        lines = [line for did in dids for line in http.get(f"{pds.plc_url}/{did}/log/audit").json()]
        read = [read_line(orjson.dumps(line | {"seq": 1})) for line in lines]
        last = {each.did: msgspec.json.decode(each.row, type=CopiedOperation) for each in read}
        for did in dids:
            served = http.get(f"{pds.plc_url}/{did}")
            theirs = read_answer(did, Reply("", served.status_code, body=served.content), 0)
            ours = answer_from(did, last[did], 0)
            parts = attrgetter("resolution", "key", "pds", "handle")
            assert parts(ours) == parts(theirs)
        async with (cluster := copying(pds.plc_url)).running():
            cluster.feed("lookups", dids[0], Lookup(did=dids[0], id=1), partition=0)
            (problem,) = await async_wait_until(lambda: problems(cluster), timeout=20)
    assert "it is empty" in problem.message


async def test_an_export_from_before_seq_is_named_as_unsupported(net, monkeypatch):
    monkeypatch.setattr(simulated, "whole_number", lambda text: int(text) or None)
    monkeypatch.setattr(simulated, "datetime", SimpleNamespace(fromisoformat=lambda _: EPOCH))
    async with (cluster := copying(net.plc.url)).running():
        (problem,) = await async_wait_until(lambda: problems(cluster), timeout=20)
    assert "`seq`" in problem.message
