"""Through a proxy on loopback, which takes every name to the test's one server."""

import asyncio
import base64
import socket
import ssl
from contextlib import suppress
from types import SimpleNamespace

import aiohttp.connector
import pytest
from aiohttp import web
from yarl import URL

from streams.broker.ports import free_port
from streams.net import guard
from streams.net.client import Client
from streams.net.outcomes import Trouble
from streams.net.proxies import Proxies
from streams.net.sockets import dial
from streams.net.throttle import host_fault
from streams.settings import Settings
from tests.e2e.private_internet import Authority, pipe

SITE = "pds.standpipe.test"
PASSWORD = "s3cr/et"
LOGIN = b"Basic " + base64.b64encode(f"me:{PASSWORD}".encode())


@pytest.fixture(autouse=True)
def no_dns(monkeypatch):
    async def resolve(_, host, port=0, family=0):
        if host == "inside.standpipe.test":
            return [{"host": "127.0.0.1"}]
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(guard.Resolver, "resolve", resolve)


async def site(request):
    if "Upgrade" not in request.headers:
        return web.Response(text=request.headers.get("Proxy-Authorization", "hello"))
    stream = web.WebSocketResponse()
    await stream.prepare(request)
    await stream.send_bytes(b"frame")
    await stream.receive()
    return stream


@pytest.fixture
async def proxy(serve, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    trusting = ssl.create_default_context(cafile=authority.certificate)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    port = URL(await serve(site, authority.server_context(SITE))).port
    state = SimpleNamespace(asked=[], status=200)

    async def handle(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            state.asked.append(head.partition(b" HTTP/")[0].decode())
            status = state.status if LOGIN in head else 407
            if status is None:
                await reader.read()
            elif status == 200 and head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await pipe(reader, writer, port)
            else:
                writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        state.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for name in ("HTTPS_PROXY", "http_proxy"):
            monkeypatch.setenv(name, f"http://me:s3cr%2Fet@{state.address}")
        state.close = server.close
        yield state


async def test_requests_and_streams_go_through_the_proxy(proxy):
    async with Client(Settings()) as client:
        assert (await client.get(f"https://{SITE}/a", timeout=30)).body == b"hello"
        assert (await client.get(f"http://{SITE}/b", timeout=30)).ok
        url = f"https://{SITE}:8443/c"
        async with dial(client, url, timeout=30, ping_interval=30, limit=100) as stream:
            assert (await stream.receive()).data == b"frame"
    assert proxy.asked == [f"CONNECT {SITE}:443", f"GET http://{SITE}/b", f"CONNECT {SITE}:8443"]


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://a.test", True),
        ("http://a.test", False),
        ("https://corp.test", False),
        ("https://pds.corp.test", False),
        ("https://notcorp.test", True),
        ("https://b.test:8443", False),
        ("https://b.test", True),
        ("https://192.0.2.7", False),
        ("https://localhost:2583", False),
        ("https://[::1]", False),
    ],
)
def test_which_hosts_are_reached_directly(monkeypatch, url, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, b.test:8443,192.0.2.0/24")
    assert Proxies().serve(URL(url)) is proxied


@pytest.mark.parametrize(
    "host",
    ["inside.standpipe.test", "intranet", "a.internal", "a.localhost", "0x7f.1", "127.0.0.1"],
)
async def test_what_is_known_to_be_private_never_reaches_the_proxy(proxy, host):
    async with Client(Settings()) as client:
        outcome = await client.get(f"https://{host}:{URL('//' + proxy.address).port}", timeout=30)
    assert (outcome.kind, proxy.asked) == (Trouble.PRIVATE, [])


@pytest.mark.parametrize("scheme", ["https", "http"])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("http://me:s3cr-wrong@{address}", "wants a login"),
        ("http://me:s3cr@127.0.0.1:{closed}", "cannot be reached: Connection refused"),
        ("http://me:s3cr@proxy.standpipe.test", "its name does not resolve"),
        ("socks5://me:s3cr@{address}", "is not of the form"),
        ("http://me:1/s3cr@{address}", "is not of the form"),
    ],
)
async def test_a_proxys_own_failure_is_named_and_is_not_the_hosts(
    proxy, monkeypatch, scheme, value, words
):
    monkeypatch.setenv(f"{scheme}_proxy", value.format(address=proxy.address, closed=free_port()))
    async with Client(Settings()) as client:
        outcome = await client.get(f"{scheme}://{SITE}", timeout=30)
    (problem,) = client.proxies.problems()
    assert (outcome.kind, host_fault(outcome)) == (Trouble.PROXY, "")
    assert words in outcome.detail
    assert words in problem.message
    assert "s3cr" not in f"{outcome} {problem}"


async def test_a_host_that_the_proxy_cannot_reach_is_at_fault_itself(proxy):
    async with Client(Settings()) as client:
        proxy.status = 407
        await client.get(f"https://{SITE}", timeout=30)
        proxy.status = 503
        outcome = await client.get(f"https://{SITE}", timeout=30)
    assert (host_fault(outcome), client.proxies.problems()) == ("connect", [])


async def test_a_timeout_is_the_hosts_only_while_the_proxy_takes_connections(proxy):
    proxy.status = None
    async with Client(Settings()) as client:
        assert (await client.get(f"https://{SITE}", timeout=0.2)).kind is Trouble.TIMEOUT
        proxy.close()
        assert "does not answer" in str(
            await client.proxies.blame_for_timeout(URL.build(scheme="https", host=SITE))
        )
