"""Jetstream, PLC's stream and partial reads over real sockets."""

import json
import sys

import aiohttp
import pytest
from aiohttp import WSMsgType

from streams.simulator.jetstream.dictionaries import SUBSCRIBE_DICTIONARY, dictionary
from streams.simulator.server import Simulator
from tests.simulator.reading import xrpc

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

XRPC = "/xrpc/network.bsky.jetstream."
PATIENCE = 30


@pytest.fixture
def net():
    with Simulator(seed=1, offline_hosts=1) as simulator:
        yield simulator.network


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PATIENCE)) as session:
        yield session


@pytest.mark.parametrize(("version", "deflate", "code"), [("v2", 15, 1007), ("legacy", 0, 1000)])
async def test_subscribe_is_text_and_listens_to_its_client(net, did, http, version, deflate, code):
    net.jetstream.version = version
    net.create(did)
    url = f"{net.jetstream.url}/subscribe?requireHello=true&cursor=1"
    async with http.ws_connect(url, compress=15) as stream:
        assert stream.compress == deflate
        await stream.send_json({"type": "options_update", "payload": {}})
        assert (await stream.receive_json(timeout=PATIENCE))["did"] == did
        await stream.send_str("{")
        assert (await stream.receive(PATIENCE))[:2] == (WSMsgType.CLOSE, code)


async def test_each_stream_compresses_with_its_own_dictionary(net, did, http):
    net.create(did)
    async with http.get(net.jetstream.url + XRPC + "getZstdDictionary") as response:
        served = zstd.ZstdDict(await response.read())
    embedded = zstd.ZstdDict(dictionary(SUBSCRIBE_DICTIONARY))
    for target, key, protocol in (
        (f"{XRPC}subscribeEvents?zstdDictionary={served.dict_id}", served, "xrpc.v1.json"),
        ("/subscribe?compress=true", embedded, None),
    ):
        url = f"{net.jetstream.url}{target}&cursor=1"
        async with http.ws_connect(url, protocols=[protocol] if protocol else []) as stream:
            frame = await stream.receive_bytes(timeout=PATIENCE)
            assert stream.protocol == protocol
        assert zstd.get_frame_info(frame).dictionary_id == key.dict_id
        event = json.loads(zstd.decompress(frame, zstd_dict=key))
        assert event.get("payload", event)["did"] == did
    with pytest.raises(aiohttp.WSServerHandshakeError, match="400"):
        await http.ws_connect(url, compress=15)


async def test_hints_are_spoilt_through_the_control_api(net, did, http):
    async with http.ws_connect(net.jetstream.url + "/subscribe") as stream:
        for body in (
            {"action": "create", "hints": "lost"},
            {"action": "forge_hint", "how": "delete"},
        ):
            async with http.post(net.relay.url + "/_sim/act", json=body | {"did": did}) as response:
                assert response.status == 200
        assert (await stream.receive_json(timeout=PATIENCE))["commit"]["operation"] == "delete"


async def test_plc_ends_its_stream_with_a_reason(net, did, http):
    async with http.ws_connect(net.plc.url + "/export/stream?cursor=0") as stream:
        assert (await stream.receive_json(timeout=PATIENCE))["did"] == did
    async with http.ws_connect(net.plc.url + "/export/stream?cursor=9") as stream:
        assert tuple(await stream.receive(PATIENCE)) == (WSMsgType.CLOSE, 1000, "FutureCursor")


async def test_a_url_may_be_as_long_as_node_allows(net, did, http):
    for count, status in (240, 200), (250, 431):
        url = xrpc(net.pdses[0], "sync.getBlocks", did=did, cids=[net.truth(did).root] * count)
        async with http.get(url) as response:
            assert response.status == status


async def test_an_export_can_drip(net, did, http):
    net.fault("pds0", "drip", seconds=600)
    async with http.get(xrpc(net.pdses[0], "sync.getRepo", did=did)) as response:
        assert await response.content.readany() == net.export(did)[:1]


async def test_an_offline_host_refuses_connections(net, http):
    with pytest.raises(aiohttp.ClientConnectorError):
        await http.get(net.offline_hosts[0].url)
