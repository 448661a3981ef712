import asyncio

import aiohttp
import pytest
from aiohttp import WSMsgType

from streams.simulator.server import Simulator
from tests.simulator.reading import read_frame, xrpc

PATIENCE = 30


@pytest.fixture
def sim():
    with Simulator(seed=1) as simulator:
        yield simulator


@pytest.fixture
def net(sim):
    return sim.network


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PATIENCE)) as session:
        yield session


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


def subscribe(http, host, **params):
    return http.ws_connect(xrpc(host, "sync.subscribeRepos", **params), autoping=False)


async def test_an_export_follows_the_redirect_and_comes_gzipped(net, did, http):
    async with http.get(xrpc(net.relay, "sync.getRepo", did=did)) as response:
        assert response.headers["content-encoding"] == "gzip"
        assert await response.read() == net.export(did)
    [request] = net.pdses[0].requests
    assert (request.method, request.did, request.status) == ("getRepo", did, 200)
    assert "aiohttp" in request.headers["user-agent"]


async def test_documents_name_the_real_ports(net, did, http):
    async with http.get(f"{net.plc.url}/{did}") as response:
        document = await response.json(content_type=None)
    assert document["service"][0]["serviceEndpoint"] == net.pdses[0].url

    web = net.create_account(method="web", pds=1)
    assert web == "did:web:localhost%3A" + net.pdses[1].url.rpartition(":")[2]
    async with http.get(f"{net.pdses[1].url}/.well-known/did.json") as response:
        assert (await response.json(content_type=None))["id"] == web


async def test_a_stream_replays_then_goes_live_with_messages_of_any_size(net, did, http):
    net.create(did)
    async with subscribe(http, net.relay, cursor=0) as stream:
        for size in 1, 125, 126, 65_535, 65_536, 1_000_000:
            net.inject(net.relay, bytes(size))
        for _, expected in net.relay.log.frames:
            assert await stream.receive_bytes(timeout=PATIENCE) == expected
    await until(lambda: net.relay.subscribers == 0)


async def test_a_future_cursor_gets_an_error_and_a_close_frame(net, http):
    async with subscribe(http, net.pdses[0], cursor=5) as stream:
        _, body = read_frame(await stream.receive_bytes(timeout=PATIENCE))
        close = await stream.receive(PATIENCE)
    assert (body["error"], close.data, close.extra) == ("FutureCursor", 1008, "FutureCursor")


async def test_a_quiet_stream_is_pinged(http):
    with Simulator(ping_interval=0.05) as sim:
        async with subscribe(http, sim.network.relay) as stream:
            assert (await stream.receive(PATIENCE)).type is WSMsgType.PING


async def test_a_silenced_socket_is_dead_while_a_new_one_works(net, did, http):
    async with subscribe(http, net.relay) as dead:
        net.silence_sockets(net.relay)
        async with subscribe(http, net.relay) as alive:
            await dead.ping()
            await alive.ping()
            assert (await alive.receive(PATIENCE)).type is WSMsgType.PONG
            net.create(did)
            assert (await alive.receive(PATIENCE)).type is WSMsgType.BINARY
        net.drop_sockets(net.relay)
        assert (await dead.receive(PATIENCE)).type in (WSMsgType.CLOSED, WSMsgType.ERROR)


async def test_an_upgrade_can_be_refused(net, http):
    net.fault(net.relay, "status", method="subscribeRepos", status=503)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await subscribe(http, net.relay)


async def test_a_host_goes_down_and_comes_back_on_its_port(net, http):
    url = net.relay.url + "/xrpc/_health"
    async with subscribe(http, net.relay) as stream:
        net.set_down(net.relay)
        assert (await stream.receive(PATIENCE)).type in (WSMsgType.CLOSED, WSMsgType.ERROR)
    with pytest.raises(aiohttp.ClientConnectorError):
        await http.get(url)
    net.set_down(net.relay, False)
    async with http.get(url) as response:
        assert response.status == 200


async def test_a_cut_export_breaks_and_a_stalled_one_waits(net, did, http):
    url, half = xrpc(net.pdses[0], "sync.getRepo", did=did), len(net.export(did)) // 2
    net.fault("pds0", "cut", count=1)
    net.fault("pds0", "stall", count=1)
    async with http.get(url) as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    async with http.get(url) as response:
        assert await response.content.readexactly(half) == net.export(did)[:half]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(response.content.readany(), 0.1)


async def test_hanging_requests_are_in_flight_until_given_up(net, http):
    net.fault(net.relay, "hang")
    for total in 3, 6:
        calls = [asyncio.ensure_future(http.get(net.relay.url + "/xrpc/_health")) for _ in range(3)]
        await until(lambda total=total: len(net.relay.requests) == total)
        assert all(call.cancel() for call in calls)
        await asyncio.gather(*calls, return_exceptions=True)
    assert net.relay.peak_in_flight == 3


async def test_control_acts_and_tells_the_truth(sim, net, did, http):
    action = {"action": "create", "did": did, "value": {"text": "hi"}, "frames": "lost"}
    async with http.post(f"{sim.control_url}/act", json=action) as response:
        path = (await response.json())["result"]
    async with http.get(f"{sim.control_url}/truth", params={"did": did}) as response:
        truth = (await response.json())[did]
    assert (truth["values"][path]["text"], truth["cids"]) == ("hi", net.truth(did).cids)
    assert net.relay.log.seq == 0


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("act", {"json": {"action": "__init__"}}, 400),
        ("act", {"json": {"action": "rotate_key", "did": "did:plc:nobody"}}, 400),
        ("act", {"json": {"action": "write", "did": [], "writes": 1}}, 400),
        ("release", {"json": {"rate": "fast"}}, 400),
        ("rate", {"json": []}, 400),
        ("rate", {"data": '{"rate": 1}'}, 415),
        ("nothing", {"json": {}}, 404),
    ],
)
async def test_control_explains_a_bad_request(sim, http, route, body, status):
    async with http.post(f"{sim.control_url}/{route}", **body) as response:
        assert response.status == status
        assert (await response.json())["message"]


async def test_prepared_commits_are_released_at_once_or_at_a_rate(sim, net, did, http):
    async def post(route, **body):
        async with http.post(f"{sim.control_url}/{route}", json=body) as response:
            return await response.json()

    assert (await post("prepare", commits=30))["held"] == 30
    assert (await post("release", count=10))["hosts"]["relay0"]["seq"] == 10
    await post("release", rate=1000)
    await until(lambda: net.relay.log.seq == 30)
    async with http.get(f"{sim.control_url}/published?cursor=29") as response:
        [last] = await response.json()
    assert (last["seq"], last["did"], last["rev"]) == (30, did, net.truth(did).rev)


def test_urls_carry_the_advertised_name():
    with Simulator(advertise="simulator") as sim:
        assert all(host.url.startswith("http://simulator:") for host in sim.network.hosts)
