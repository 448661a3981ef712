import asyncio
import gzip
import ssl
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams import __version__
from streams.broker.ports import free_port
from streams.net.client import Client
from streams.net.guard import is_public
from streams.net.outcomes import Reply, Trouble
from streams.net.sockets import dial
from streams.settings import Settings

LONG = 30


@pytest.fixture(params=["httpx", "bulk"])
def both_ways(request, monkeypatch):
    """Every request goes through httpx, or every one that can goes round it."""
    send, bulk = Client._request, request.param == "bulk"
    monkeypatch.setattr(Client, "_request", lambda *given, **_: send(*given, bulk=bulk))


def open_client(**settings):
    return Client(Settings(**{"allow_private_hosts": True} | settings))


def answering(seen=None, **response):
    async def handler(request):
        if seen is not None:
            seen.append(request.headers)
        return web.Response(**response)

    return handler


def redirecting(to, seen=None):
    return answering(seen, status=302, headers={"Location": to})


def sending(*pieces, pause=0.0, then=None):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(pause)
        if then == "stall":
            await asyncio.Event().wait()
        if then == "cut":
            request.transport.close()
        return response

    return handler


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1
    255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1
    ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001:db8::1 2130706433 name""".split(),  # noqa: SIM905
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_public_addresses(address):
    assert is_public(address)


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
@pytest.mark.usefixtures("both_ways")
async def test_loopback_is_refused_however_it_is_spelled(serve, name):
    seen = []
    url = (await serve(answering(seen))).replace("127.0.0.1", name)
    async with open_client(allow_private_hosts=False) as client:
        assert (await client.get(url, timeout=LONG)).kind is Trouble.PRIVATE
    assert not seen


@pytest.mark.usefixtures("both_ways")
async def test_the_operators_host_is_reached_but_cannot_redirect_to_another_private_one(serve):
    seen = []
    named = await serve(redirecting(await serve(answering(seen))))
    async with open_client(allow_private_hosts=False, plc=named) as client:
        assert (await client.get(named, timeout=LONG)).status == 302
        assert (await client.follow(named, timeout=LONG)).kind is Trouble.PRIVATE
        async with dial(client, named, timeout=LONG, ping_interval=LONG, limit=99) as result:
            assert result.kind is Trouble.PRIVATE
    assert not seen


async def test_a_source_is_trusted_only_while_it_is_configured(serve):
    host = await serve(answering())
    async with open_client(allow_private_hosts=False) as client:
        client.trust([host])
        assert (await client.get(host, timeout=LONG)).ok
        client.trust([])
        assert (await client.get(host, timeout=LONG)).kind is Trouble.PRIVATE


@pytest.mark.usefixtures("both_ways")
async def test_requests_name_the_version_and_contact_and_carry_no_cookies(serve):
    seen = []
    host = await serve(answering(seen, headers={"Set-Cookie": "a=b"}))
    async with open_client(contact="ops@example.com") as client:
        for _ in range(2):
            await client.get(host.replace("127.0.0.1", "localhost"), timeout=LONG)
    assert seen[1]["User-Agent"] == f"standpipe/{__version__} (ops@example.com)"
    assert "Cookie" not in seen[1]


@pytest.mark.usefixtures("both_ways")
async def test_a_grant_goes_to_its_own_host_and_not_after_a_redirect(serve, tmp_path):
    at_first, at_second = [], []
    second = await serve(answering(at_second))
    first = await serve(redirecting(second, at_first))
    (tmp_path / "grants").write_text(f"{first}: one\n{second}: two\n")
    async with open_client(grants_file=tmp_path / "grants") as client:
        await client.follow(first, timeout=LONG)
        async with dial(client, first, timeout=LONG, ping_interval=LONG, limit=99):
            pass
    assert [headers["Authorization"] for headers in at_first] == ["Bearer one"] * 2
    assert [headers.get("Authorization") for headers in at_second] == [None] * 2


async def test_a_loop_of_redirects_ends(serve):
    async with open_client() as client:
        outcome = await client.follow(await serve(redirecting("/again")), timeout=LONG)
    assert outcome.kind is Trouble.REDIRECTS


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/", "http://u:p@127.0.0.1/", "http://[/", "/x"])
async def test_an_unusable_url_is_a_failure(url):
    async with open_client() as client:
        assert (await client.get(url, timeout=LONG)).kind is Trouble.BAD_URL


@pytest.mark.parametrize(
    "rest", ["/did:plc:abc", "/xrpc/a.b?did=did%3Aweb%3Ax", "/a/../b", "/a b?c=é#d", "/a?b=%zz"]
)
async def test_a_bulk_request_asks_for_what_httpx_would(serve, rest):
    async def echo(request):
        return web.Response(text=request.raw_path, headers=[("Twice", "1"), ("twice", "2")])

    url = await serve(echo) + rest
    async with open_client() as client:
        usual, bulk = [await client.get(url, timeout=LONG, bulk=each) for each in (False, True)]
    assert (bulk.body, bulk.headers["twice"]) == (usual.body, "1, 2")


async def test_gzip_of_several_members_is_read(serve):
    body = gzip.compress(bytes(1 << 20)) + gzip.compress(b"end")
    host = await serve(answering(body=body, headers={"Content-Encoding": "gzip"}))
    async with open_client() as client:
        assert (await client.get(host, timeout=LONG)).body == bytes(1 << 20) + b"end"


@pytest.mark.usefixtures("both_ways")
async def test_a_bomb_is_refused_without_being_inflated(serve, tmp_path):
    host = await serve(
        answering(body=gzip.compress(bytes(32 << 20)), headers={"Content-Encoding": "gzip"})
    )
    async with open_client() as client:
        tracemalloc.start()
        try:
            small = await client.get(host, timeout=LONG, limit=1 << 20)
            large = await client.download(host, tmp_path / "car", stall=LONG, limit=16 << 20)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert small.kind is large.kind is Trouble.TOO_LARGE
    assert peak < 8 << 20
    assert not (tmp_path / "car").exists()


@pytest.mark.parametrize(
    ("encoding", "body", "trouble"),
    [
        ("gzip", b"plain text", Trouble.UNREADABLE),
        ("br", b"plain", Trouble.UNREADABLE),
        ("gzip", gzip.compress(b"x" * 99, mtime=0)[:-6], Trouble.CUT),
    ],
)
@pytest.mark.usefixtures("both_ways")
async def test_a_body_that_cannot_be_decoded(serve, encoding, body, trouble):
    host = await serve(answering(body=body, headers={"Content-Encoding": encoding}))
    async with open_client() as client:
        assert (await client.get(host, timeout=LONG)).kind is trouble


@pytest.mark.usefixtures("both_ways")
async def test_an_errors_status_survives_a_page_that_is_too_long(serve):
    async with open_client() as client:
        host = await serve(answering(status=503, body=bytes(999)))
        assert (await client.get(host, timeout=LONG, limit=10)).status == 503


async def test_a_small_request_is_timed_in_all_and_a_download_by_its_stalls(serve, tmp_path):
    host = await serve(sending(*[b"x"] * 25, pause=0.05))
    async with open_client() as client:
        assert (await client.get(host, timeout=0.2)).kind is Trouble.TIMEOUT
        assert (await client.download(host, tmp_path / "car", stall=1, limit=99)).size == 25
    assert (tmp_path / "car").read_bytes() == b"x" * 25


async def test_a_download_that_drips_is_given_up(serve, tmp_path):
    host = await serve(sending(*[b"x"] * 2000, pause=0.02))
    async with open_client() as client:
        failure = await client.download(host, tmp_path / "car", stall=0.75, limit=9999)
    assert (failure.kind, "under 2,000 B/s" in failure.detail) == (Trouble.STALLED, True)


@pytest.mark.parametrize(("then", "trouble"), [("stall", Trouble.STALLED), ("cut", Trouble.CUT)])
@pytest.mark.usefixtures("both_ways")
async def test_a_partial_download_leaves_no_file(serve, tmp_path, then, trouble):
    host = await serve(sending(b"part", then=then))
    async with open_client() as client:
        assert (await client.download(host, tmp_path / "car", stall=1, limit=99)).kind is trouble
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("memory", "body", "file"), [(9, b"abcdefgh", None), (6, b"", b"abcdefgh")]
)
async def test_a_download_gets_a_file_once_it_outgrows_memory(serve, tmp_path, memory, body, file):
    host, path = await serve(sending(b"abcd", b"ef", b"gh", pause=0.01)), tmp_path / "car"
    async with open_client() as client:
        reply = await client.download(host, path, stall=LONG, limit=99, memory=memory)
    assert (reply.size, reply.body, path.read_bytes() if path.exists() else None) == (8, body, file)


async def test_a_download_that_cannot_be_written_is_our_own_trouble(serve, tmp_path):
    host = await serve(answering(body=b"car"))
    async with open_client() as client:
        outcome = await client.download(host, tmp_path / "no" / "car", stall=LONG, limit=99)
    assert outcome.kind is Trouble.DISK


@pytest.mark.usefixtures("both_ways")
async def test_a_closed_port_and_a_failed_handshake_are_told_apart(serve):
    plain = await serve(answering())
    async with open_client() as client:
        closed = await client.get(f"http://127.0.0.1:{free_port()}", timeout=LONG)
        not_tls = await client.get(plain.replace("http", "https"), timeout=LONG)
    assert (closed.kind, not_tls.kind) == (Trouble.CONNECT, Trouble.TLS)


@pytest.mark.usefixtures("both_ways")
async def test_a_certificate_that_no_authority_signed_is_refused(serve, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "pem").write_bytes(
        draft.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    url = (await serve(answering(), context)).replace("http://127.0.0.1", "https://localhost")
    async with open_client() as client:
        outcome = await client.get(url, timeout=LONG)
    assert outcome.kind is Trouble.TLS
    assert "signed" in outcome.detail


@pytest.mark.parametrize(
    ("status", "error", "refused"),
    [
        (401, "AuthMissing", True),
        (403, "ScopeMissingError", True),
        (400, "InvalidToken", True),
        (403, "RepoTakendown", False),
        (400, "RepoNotFound", False),
    ],
)
def test_what_counts_as_a_refusal(status, error, refused):
    assert Reply("", status, {}, b'{"error":"%s"}' % error.encode()).refused is refused


def test_an_errors_words_stay_text_and_a_refusal_repeats_no_token():
    assert "\x1b" not in Reply("", 400, {}, b'{"error":"\\u001b[2J"}').detail
    assert "secret" not in Reply("", 401, {}, b'{"error":"No","message":"bad secret"}').detail
    assert Reply("", 502, {}, b"<html>").detail == "HTTP 502"
