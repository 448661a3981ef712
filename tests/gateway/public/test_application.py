"""The public port of a gateway that has no broker."""

import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest

from streams.broker.ports import free_port
from streams.cli.errors import UsageError
from streams.cli.settings.preflight import with_free_ports
from streams.gateway.server import PUBLIC_ROUTES, ROUTES
from streams.settings import Settings
from tests.gateway.test_server import BY_COLLECTION, ELSEWHERE, alone


@asynccontextmanager
async def public_port(**settings):
    bind = f"127.0.0.1:{free_port()}"
    async with (
        alone(public_bind=bind, **settings),
        aiohttp.ClientSession(f"http://{bind}", headers={"Origin": ELSEWHERE}) as session,
    ):
        yield session


async def test_it_has_no_password_and_no_admin_route():
    assert {(each.method, each.path[:6]) for each in PUBLIC_ROUTES} == {("GET", "/xrpc/")}
    private = [(each.method, each.path) for each in ROUTES if each not in PUBLIC_ROUTES]
    private += [("GET", path) for path in ("/", "/channel", "/metrics", "/health", "/ready")]
    async with public_port(admin_password="secret") as port:
        for method, path in private:
            assert (await port.request(method, path)).status == 404, path
        assert (await port.get("/live", headers={"Host": "api.example"})).status == 200
        described = await (await port.get("/openapi.json")).json()
    assert set(described["paths"]) == {each.path for each in PUBLIC_ROUTES}


async def test_any_page_may_read_answers_and_errors():
    async with public_port() as port:
        asked = {"Access-Control-Request-Headers": "atproto-accept-labelers"}
        preflight = await port.options(BY_COLLECTION, headers=asked)
        assert preflight.ok
        assert "*" in preflight.headers["Access-Control-Allow-Headers"]
        for path, status in {"/live": 200, BY_COLLECTION: 400, "/xrpc/a.b.c": 501}.items():
            answer = await port.get(path)
            assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (status, "*")


async def test_each_client_behind_a_proxy_has_its_own_rate():
    async with public_port(public_rate=0.01) as port:
        first, again, other = [
            await port.get("/live", headers={"X-Forwarded-For": client})
            for client in ("203.0.113.1", "198.51.100.7, 203.0.113.1", "203.0.113.2")
        ]
        assert [each.status for each in (first, again, other)] == [200, 429, 200]
        assert (await again.json())["error"] == "RateLimitExceeded"
        assert 0 < int(again.headers["Retry-After"]) <= 100


async def test_an_outage_is_not_explained_to_strangers():
    async with public_port() as port:
        answer = await port.get(BY_COLLECTION, params={"collection": "a.b.c"})
        assert answer.status == 503
        assert (await answer.json())["message"].startswith("This server cannot answer now")


def test_run_checks_the_port_before_it_starts():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bind = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(UsageError, match=r"in use.*--public-bind"):
            with_free_ports(Settings(bind="127.0.0.1:0", public_bind=bind))
    with pytest.raises(UsageError, match="one of its own"):
        with_free_ports(Settings(bind=bind, public_bind=bind))
    picked = with_free_ports(Settings(bind=bind, public_bind="127.0.0.1:0"))
    assert not picked.public_bind.endswith(":0")
