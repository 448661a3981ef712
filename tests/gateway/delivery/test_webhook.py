import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from streams.gateway.delivery.webhook import retry_delay
from tests.gateway.replicas import rkey
from tests.gateway.samples import ALICE, BOB, change, synced
from tests.support.waiting import async_wait_until


class Receiver:
    def __init__(self):
        self.requests = []
        self.refused = {}

    async def handle(self, request):
        name = rkey(await request.json())
        self.requests.append((name, request.headers))
        return web.Response(status=self.refused.get(name, 204), headers={"Location": "/elsewhere"})

    @property
    def rkeys(self):
        return [name for name, _ in self.requests]


@pytest.fixture
async def receiver():
    made, app = Receiver(), web.Application()
    app.router.add_post("/hook", made.handle)
    async with TestServer(app) as server:
        made.url = str(server.make_url("/hook"))
        yield made


async def test_a_failing_event_is_retried_and_holds_back_only_its_own_did(receiver, deployment):
    receiver.refused["first"] = 307
    await deployment.write(
        change(ALICE, "first", live=True),
        change(ALICE, "second", live=True),
        synced(BOB),
        change(BOB, "other", live=True),
    )
    gateway = await deployment.start(webhook_url=receiver.url, webhook_concurrency=1)
    await async_wait_until(lambda: len(receiver.requests) >= 3, what="a second attempt")
    assert receiver.rkeys[:3] == ["first", "other", "first"]
    _, status = await gateway.ask("GET", "/admin/status")
    assert "The webhook is failing: it answered 307." in status["problems"]
    receiver.refused.clear()
    await gateway.wait_for_outbox(0)
    assert receiver.rkeys[-2:] == ["first", "second"]
    assert await gateway.metric("webhook_failures_total") >= 2


async def test_requests_carry_taps_headers_and_can_be_replayed(receiver, deployment):
    await deployment.write(change(ALICE, "a"))
    gateway = await deployment.start(webhook_url=receiver.url, admin_password="secret")
    [(_, headers)] = await async_wait_until(lambda: list(receiver.requests), what="a request")
    assert headers["Authorization"] == "Basic YWRtaW46c2VjcmV0"
    assert headers["Content-Type"] == "application/json"
    assert headers["User-Agent"].startswith("tap/")
    admin = {"Authorization": headers["Authorization"]}
    assert (await gateway.ask("GET", "/channel", headers=admin))[0] == 400
    await gateway.ask("POST", "/admin/replay", json={"target": "webhook"}, headers=admin)
    await async_wait_until(lambda: receiver.rkeys == ["a", "a"], what="the replay")


def test_retries_slow_down_to_ten_seconds():
    assert [int(retry_delay(n)) for n in (1, 2, 3, 4, 5, 100_000)] == [1, 2, 4, 8, 10, 10]
