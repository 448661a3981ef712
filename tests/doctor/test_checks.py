import resource
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from streams.doctor import cluster, machine, network
from streams.doctor.findings import from_sentence
from streams.settings import Settings


@pytest.mark.parametrize(("theirs", "severity"), [(0, "ok"), (-600, "warning"), (600, "failure")])
async def test_the_clock_is_compared_with_the_hosts(theirs, severity):
    async def answer(_):
        return web.Response(
            status=404, headers={"Date": formatdate(time.time() + theirs, usegmt=True)}
        )

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.port}"
        settings = Settings(relay=url, plc=url, handle_resolver=url, request_timeout=30)
        found = await network.check(settings, network.Upstreams(), ["identity"])
    assert {each.check: each.severity for each in found} == {
        "plc": "ok",
        "dns": "ok",
        "clock": severity,
    }


def test_one_host_with_a_wrong_clock_does_not_count_against_ours():
    assert [each.severity for each in network.clock([-9000, 0.4])] == ["ok"]


@pytest.mark.parametrize(
    ("config", "brokers", "found"),
    [
        ({}, 3, []),
        ({"group.min.session.timeout.ms": "10000"}, 1, ["failure"]),
        ({"log.cleaner.enable": "false"}, 1, ["warning"]),
        ({"request.timeout.ms": "30000"}, 1, []),
        ({"request.timeout.ms": "30000"}, 3, ["warning"]),
    ],
)
def test_a_brokers_own_settings_are_judged_where_it_shows_them(config, brokers, found):
    assert [each.severity for each in cluster.broker_settings(config, Settings(), brokers)] == found


@pytest.mark.parametrize(
    ("limits", "role", "severity"),
    [
        ((256, 1 << 20), "repos", "warning"),
        ((1024, 4096), "repos", "ok"),
        ((1024, 4096), "hosts", "warning"),
    ],
)
def test_the_limit_on_open_files_is_judged_by_role(monkeypatch, limits, role, severity):
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    assert machine.open_files([role]).severity == severity


def test_a_disk_without_room_for_the_spool_is_a_warning(tmp_path):
    found = machine.disk(Settings(data_dir=tmp_path, spool_bytes="900PB"), ["hosts"])
    assert found.severity == "warning"


def test_the_remedy_is_what_follows_the_first_colon_outside_brackets():
    found = from_sentence("x", "failure", "No h:1 (error: refused): check it: now.", "Else.")
    assert (found.message, found.remedy) == ("No h:1 (error: refused).", "Check it: now.")
