"""What the gateway decides by itself. It has no broker here: that is a closed loopback port."""

import io
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest

from streams.broker.ports import free_port
from streams.gateway.http.auth import check_exposure, credentials
from streams.gateway.server import ROUTES
from streams.runtime.errors import ConfigurationError
from streams.settings import Settings
from tests.gateway.replicas import Replica
from tests.gateway.samples import ALICE
from tests.support.waiting import async_wait_until

BY_COLLECTION = "/xrpc/com.atproto.sync.listReposByCollection"
ELSEWHERE = "https://elsewhere.example"


@asynccontextmanager
async def alone(**settings):
    usual = {"broker": f"127.0.0.1:{free_port()}", "bind": f"127.0.0.1:{free_port()}"}
    async with aiohttp.ClientSession() as session:
        replica = Replica(session, Settings(**usual | settings))
        await async_wait_until(replica.answers, what="the gateway")
        try:
            yield replica
        finally:
            await replica.stop()


@pytest.fixture
async def gateway():
    async with alone() as replica:
        yield replica


@pytest.mark.parametrize("bind", [":2480", "0.0.0.0:2480", "[::]:2480", "example.com:2480"])
def test_any_address_but_loopback_needs_a_password(bind):
    with pytest.raises(ConfigurationError, match="--admin-password"):
        check_exposure(Settings(bind=bind))
    check_exposure(Settings(bind=bind, admin_password="secret"))


async def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bind = f"127.0.0.1:{taken.getsockname()[1]}"
        replica = Replica(None, Settings(bind=bind, broker=f"127.0.0.1:{free_port()}"))
        with pytest.raises(ConfigurationError, match=f"{bind} .*in use"):
            await replica.stop()


async def test_a_password_guards_all_but_the_probes_and_metrics():
    guarded = [(route.method, route.path) for route in ROUTES]
    guarded += [("GET", path) for path in ("/", "/channel", "/openapi.json", "/nowhere")]
    async with alone(admin_password="pä:ss") as gateway:
        for method, path in guarded:
            status, body = await gateway.ask(method, path)
            assert (status, body["error"]) == (401, "Unauthorized"), path
        for wrong in (credentials("pä"), "Basic", "Basic é", "Bearer x"):
            assert (await gateway.ask("GET", "/", headers={"Authorization": wrong}))[0] == 401
        right = {"Authorization": credentials("pä:ss"), "Host": "standpipe.example"}
        assert (await gateway.ask("GET", "/", headers=right))[0] == 200
        for path, expected in {
            "/live": 200,
            "/metrics": 200,
            "/ready": 503,
            "/health": 503,
        }.items():
            status, body = await gateway.ask("GET", path)
            assert (status, "pä:ss" in str(body)) == (expected, False)


async def test_a_page_from_elsewhere_can_neither_write_nor_open_the_channel(gateway):
    for origin in (ELSEWHERE, "null", "http://127.0.0.1:1"):
        answer = await gateway.ask("POST", "/repos/add", data="{}", headers={"Origin": origin})
        assert answer[0] == 403
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await gateway.connect(origin=ELSEWHERE)
    await gateway.connect(origin=gateway.url)


async def test_a_name_that_was_pointed_at_loopback_is_turned_away(gateway):
    hosts = {
        "rebound.example:2480": 403,
        "localhost.example": 403,
        "localhost": 200,
        "[::1]:1": 200,
    }
    for host, expected in hosts.items():
        assert (await gateway.ask("GET", "/", headers={"Host": host}))[0] == expected


async def test_bad_requests_get_a_4xx_that_names_the_cause(gateway):
    cases = [
        ("POST /repos/add", b"{", 400, "Invalid JSON"),
        ("POST /repos/add", b"\xff", 400, "Invalid JSON"),
        ("POST /repos/add", b"[" * 100_000, 400, "recursion limit"),
        ("POST /repos/add", b"{}", 400, "dids: Field required"),
        ("POST /repos/add", b'\xef\xbb\xbf{"dids":["bob"]}', 400, "dids.0: 'bob' is not a DID"),
        ("POST /repos/add", io.BytesIO(b" " * 5_000_000), 413, "4 MiB"),
        ("POST /admin/resync", b"{}", 400, "exactly one"),
        ("POST /admin/replay", b'{"target":"frames","dryrun":true}', 400, "dryrun: there is no"),
        ("POST /admin/replay", b'{"target":"frames","since":"soon"}', 400, "since: "),
        ("POST /admin/replay", b'{"target":"group"}', 400, "`group`"),
        ("POST /admin/dead-letters/redrive", b"{}", 400, "give ids"),
        ("POST /admin/hosts/ban", b'{"host":"https://a.example","seconds":-1}', 400, "seconds: "),
        ("POST /admin/pause", b'{"activities":["all"]}', 400, "'crawl'"),
        ("PATCH /admin/config", b'{"signals":{"add":["x y"]}}', 400, "signals.add.0: 'x y'"),
        ("GET /info/bob", None, 400, "'bob' is not a DID"),
        ("GET /resolve/did:plc", None, 400, "not a DID"),
        ("GET /admin/why/no one", None, 400, "neither a DID nor a handle"),
        ("GET /admin/repos?limit=0", None, 400, "limit: "),
        ("GET /admin/repos?state=asleep", None, 400, "state: "),
        ("GET /admin/repos?cursor=é", None, 400, "cursor: "),
        ("GET /admin/dead-letters?cursor=x", None, 400, "cursor: "),
        ("GET /admin/dead-letters/-1", None, 400, "id: "),
        (f"GET {BY_COLLECTION}", None, 400, "collection: Field required"),
        (f"GET {BY_COLLECTION}?collection=app.bsky.*", None, 400, "not an NSID"),
        (f"GET {BY_COLLECTION}?collection=a.b.c&limit=2001", None, 400, "2000"),
        ("GET /channel", None, 400, "WebSocket"),
        ("GET /repos/add", None, 405, "POST"),
        ("GET /nowhere", None, 404, "/openapi.json"),
    ]
    for request, data, expected, cause in cases:
        status, body = await gateway.ask(*request.split(" ", 1), data=data)
        assert (status, cause in body["message"]) == (expected, True), (request, body)
        assert body.get("error") == ("InvalidRequest" if "/xrpc/" in request else None)


async def test_with_no_broker_it_says_so_and_keeps_serving(gateway):
    for method, path in [("POST", "/repos/add"), ("GET", "/admin/config"), ("GET", "/health")]:
        status, body = await gateway.ask(method, path, json={"dids": [ALICE]})
        assert (status, "Kafka" in body["message"]) == (503, True)
    status, body = await gateway.ask("GET", "/admin/status")
    assert (status, body["healthy"], body["repos"]) == (200, False, None)


async def test_openapi_describes_every_route_and_its_references_resolve(gateway):
    _, api = await gateway.ask("GET", "/openapi.json")
    described = {(method.upper(), path) for path, item in api["paths"].items() for method in item}
    assert described == {(route.method, route.path) for route in ROUTES}
    references = {part.split("'")[0] for part in str(api).split("#/components/schemas/")[1:]}
    assert "RepoView" in references
    assert references <= api["components"]["schemas"].keys()
    [subject] = api["paths"]["/admin/why/{subject}"]["get"]["parameters"]
    assert (subject["in"], subject["required"]) == ("path", True)
