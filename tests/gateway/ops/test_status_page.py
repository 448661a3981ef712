"""The status page, in Chromium."""

import re

import pytest

from streams.messages import DeadLetter
from tests.gateway.ops.browser import chromium
from tests.support.kafka import produce
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
async def tab(tmp_path):
    async with chromium(tmp_path) as opened:
        yield opened
        await opened.run("0")
        assert opened.seen("Runtime.exceptionThrown") == []
        assert not [e for e in opened.seen("Log.entryAdded") if e["entry"]["source"] == "security"]


async def test_it_shows_a_run_as_it_goes_and_needs_nothing_from_elsewhere(app, net, tab):
    await tab.visit(app.url)
    await tab.wait_for_text("#verdict", "Working")
    await tab.wait_for_text("#backfill", "12 of 12 repos")
    await tab.wait_for_text("#states", "active\t12")
    await tab.wait_for_text("#sources", net.relay.url)
    await async_wait_until(lambda: tab.run("line.points.length"), what="the chart")
    net.create(net.dids[0])
    await tab.wait_for_text("#records", str(sum(len(net.truth(did).cids) for did in net.dids)))
    await tab.wait_for_text("#lag", "s")

    truth = net.truth(net.dids[0])
    await tab.type_and_enter("#subject", f" @{truth.handle}")
    await tab.wait_for_text("#answer", f"{truth.handle} is in sync.")
    await tab.wait_for_text("#answer", truth.did)
    asked = {each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")}
    assert all(url.startswith((app.url, "data:")) for url in asked)


async def test_it_fits_a_phone_in_the_dark_and_text_from_the_network_stays_text(app, net, tab):
    truth = net.truth(net.dids[1])
    letter = DeadLetter(
        role="repos", reason="r", detail=MARKUP + "x" * 300, subject=truth.did, at=0
    )
    produce(app.broker, app.topic("dead-letters"), [(truth.did, letter.encode())])
    app.post("/admin/hosts/ban", {"host": truth.pds})
    await tab.visit(app.url, width=360, scheme="dark")
    await tab.wait_for_text("#hosts", truth.pds)
    app.post("/admin/hosts/unban", {"host": truth.pds})
    await tab.type_and_enter("#subject", MARKUP)
    await tab.wait_for_text("#answer", f"'{MARKUP}' is neither")
    await tab.type_and_enter("#subject", truth.did)
    await tab.wait_for_text("#answer", MARKUP + "x")
    assert await tab.run("document.images.length") == 0
    assert await tab.run("document.documentElement.scrollWidth") <= 360
    background = await tab.run("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 60


async def test_a_source_that_is_down_is_a_problem_with_a_remedy_until_it_is_back(app, net, tab):
    await tab.visit(app.url)
    await tab.wait_for_text("#verdict", "Working")
    fault = net.fault(net.relay, "status", status=503)
    net.drop_sockets(net.relay)
    await tab.wait_for_text("#problems", net.relay.url)
    await tab.wait_for_text("#problems", " ago")
    await tab.wait_for_text("#verdict", "Needs attention")
    assert "It began" in app.cli("status").stdout
    assert app.healthy()
    fault.clear()
    await tab.wait_for_text("#verdict", "Working")
    assert "This problem is over" in app.log()


async def test_an_operator_mends_things_from_a_phone(app, net, tab):
    await tab.visit(app.url, width=360)
    await tab.click("[data-action=pause][data-subject=backfill]")
    await tab.wait_for_text("#verdict", "Paused")
    await tab.click("[data-action=resume]")
    await tab.wait_for_text("#verdict", "Working")

    truth = net.truth(net.create_account(listed=False, records=3))
    for method in ("getRepo", "getRecord", "getBlocks"):
        net.fault(truth.pds, "corrupt", method=method, did=truth.did)
    await tab.type_and_enter("#account", f"https://bsky.app/profile/{truth.handle}")
    await tab.wait_for_text("#backfill", "12 of 13 repos synced · 1 failed")
    assert "complete" not in await tab.run("backfill.innerText")
    await tab.wait_for_text("#verdict", "Needs attention")
    await tab.click("#failures summary")
    await tab.click("#failures [data-action=why]")
    await tab.wait_for_text("#answer", "could not be fetched")
    assert await tab.run("document.documentElement.scrollWidth") <= 360
    net.clear_faults()
    await tab.click("[data-action=resyncFailed]")
    await tab.wait_for_text("#backfill", "13 of 13 repos synced")
    await tab.click("[data-action=redrive]")
    await tab.wait_for_text("#notice", "Resent")

    app.post("/admin/hosts/ban", {"host": truth.pds})
    await tab.wait_for_text("#hosts", "Unban it")
    await tab.click("[data-action=unban]")
    await tab.wait_for_text("#hosts", "None.")

    await tab.type_and_enter("#subject", f"at://{truth.did}/{next(iter(truth.cids))}")
    await tab.wait_for_text("#answer", "The record is in the topic.")
    await tab.click("[data-action=purge]")
    await tab.click("#no")
    await tab.click("[data-action=resync]")
    await tab.wait_for_text("#notice", f"Queued a resync of {truth.did}")
    assert not [e for e in tab.seen("Network.requestWillBeSent") if "remove" in e["request"]["url"]]
    await tab.click("[data-action=purge]")
    await tab.click("#yes")
    await tab.wait_for_text("#notice", "Removed")
    app.wait_for(lambda: not app.fold().records.get(truth.did))


async def test_it_says_what_is_away_and_recovers(app, tab):
    await tab.visit(app.url)
    for role, complaint in [("repos", "repos"), ("gateway", "The gateway does not answer")]:
        await tab.wait_for_text("#verdict", "Working")
        app.worker(role).kill()
        await tab.wait_for_text("#problems", complaint)
        app.worker(role).start()
    await tab.wait_for_text("#verdict", "Working")
