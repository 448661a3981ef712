"""Throttles, retries and the spool through a whole instance, on real Kafka.

The tests share one instance. Each makes its trouble on a PDS of its own.
"""

import time
from email.utils import formatdate
from itertools import pairwise, product

import psutil
import pytest

from streams.hosts.export.verifier_pool import THREAD_BYTES
from streams.simulator.server import Simulator
from tests.hosts.instance_crawl import NOTE, WANTED, Crawl
from tests.support.instance import Instance

pytestmark = pytest.mark.slow

PAUSES = ("date", "reset", "bare", "endless", "target")
PDSES = ("looping", "hanging", "slow", "source", "private", "spoilt", "large", *PAUSES)
RATE, BARE_PAUSE, DAY = 5, 700, 86_400
LARGE = {f"{NOTE}/{n:04}": {"text": f"{n} " * 1000} for n in range(400)}


@pytest.fixture(scope="module")
def crawl(kafka, module_prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("troubles")
    with Simulator(seed=5, pdses=len(PDSES)) as sim:
        crawl = Crawl(sim, PDSES)
        crawl.pds["private"].authorization = "Bearer private"
        granted = ("private", "source", "target")
        grants = "".join(f"{crawl.pds[name].url}: {{bearer: {name}}}\n" for name in granted)
        (folder / "grants.yaml").write_text(grants)
        settings = {
            "signal": NOTE,
            "page_size": 4,
            "request_timeout": 1,
            "sweep_interval": 2,
            "host_rate": {crawl.pds["slow"].url: RATE},
            "rate_limit_pause": BARE_PAUSE,
            "grants_file": folder / "grants.yaml",
            "max_export_bytes": "6MB",
            "spool_bytes": "1MB",
            **{f"retry_{kind}_delay": None for kind in ("identity", "unreadable", "json", "other")},
        }
        with Instance(folder, kafka, module_prefix, sim, **settings) as crawl.app:
            yield crawl


def paused(crawl, reason):
    return crawl.app.metric("standpipe_exports_paused", reason=reason)


def test_a_repeated_cursor_ends_a_pass(crawl):
    pds = crawl.pds["looping"]
    with crawl.net.lock:
        dids = crawl.hidden("looping", 9)
        loop = crawl.net.fault(pds, "repeated-cursor", method="listRepos")
    crawl.wait_for_passes(2, pds)
    resumed = ["cursor" in each.params for each in crawl.net.requests("listRepos", host=pds)]
    assert True in resumed
    assert (True, True) not in pairwise(resumed)
    loop.clear()
    crawl.synced(dids)


def test_the_third_timeout_bans_a_host_and_a_probe_ends_the_ban(crawl):
    pds = crawl.pds["hanging"]
    with crawl.net.lock:
        dids = crawl.hidden("hanging")
        hang = crawl.net.fault(pds, "hang")
    crawl.wait_for_host("hanging", "banned")
    hang.clear()
    hung = [each for each in pds.requests if not each.status and each.method != "_health"]
    assert len(hung) == 3
    assert hung[2].time - hung[1].time > 1.5  # the second was given twice as long
    crawl.synced(dids)
    assert crawl.net.requests("_health", host=pds)


def test_a_429_pauses_a_host_for_as_long_as_it_says_within_a_day(crawl):
    now = int(time.time())
    answers = {
        "date": ({"Retry-After": formatdate(now + 5000, usegmt=True)}, 5000),
        "reset": ({"RateLimit-Reset": str(now + 3000)}, 3000),
        "bare": ({}, BARE_PAUSE),
        "endless": ({"Retry-After": str(30 * DAY)}, DAY),
    }
    for name, (headers, _) in answers.items():
        crawl.net.fault(crawl.pds[name], "status", status=429, headers=headers)
    for name, (_, seconds) in answers.items():
        crawl.wait_for_host(name, "paused")
        assert now + seconds - 2 <= crawl.host(name)["until"] <= time.time() + seconds + 2


def test_a_fixed_rate_holds_as_the_host_counts_it(crawl):
    began = time.time()
    crawl.synced(crawl.hidden("slow", 8))
    times = [each.time for each in crawl.pds["slow"].requests if each.time > began]
    assert 16 <= len(times) <= (times[-1] - began) * RATE + 2


def test_a_429_from_the_directory_pauses_look_ups(crawl):
    net = crawl.net
    net.fault(net.plc, "status", status=429, headers={"Retry-After": "3"}, count=1)
    [did] = crawl.hidden("spoilt")
    crawl.synced([did])
    refused, answered, *_ = net.requests(host=net.plc, did=did)
    assert (refused.status, answered.status) == (429, 200)
    assert answered.time - refused.time >= 3


def test_a_redirect_waits_out_its_targets_pause_and_takes_no_grant_along(crawl):
    net, source, target = crawl.net, crawl.pds["source"], crawl.pds["target"]
    net.fault(target, "status", status=429, headers={"Retry-After": "8"}, count=1)
    crawl.wait_for_host("target", "paused")
    until = crawl.host("target")["until"]
    with net.lock:
        [did] = crawl.hidden("source")
        net.fault(source, "redirect", method="describeRepo", to=target.url, count=1)
    redirected, *_ = crawl.app.wait_for(lambda: net.requests(host=target, did=did))
    assert net.requests(host=source, did=did)[0].headers["authorization"] == "Bearer source"
    assert "authorization" not in redirected.headers
    assert redirected.time >= until


def test_a_grants_file_that_cannot_be_read_keeps_the_old_grants(crawl):
    path = crawl.app.settings["grants_file"]
    readable = path.read_text()
    path.write_text("{ not: [yaml")
    try:
        crawl.app.wait_for(lambda: str(path) in crawl.app.log())
        crawl.synced(crawl.hidden("private"))
    finally:
        path.write_text(readable)  # a worker does not start without it, and a later test kills one
    assert {each.status for each in crawl.pds["private"].requests} == {200}


def test_each_kind_of_failure_has_its_own_first_delay(crawl):
    net, pds, began = crawl.net, crawl.pds["spoilt"], time.time()
    with net.lock:
        cut, unresolved, oversize, garbled, other = crawl.hidden("spoilt", 5)
        net.fault(pds, "cut", did=cut, count=1)
        net.fault(net.plc, "status", did=unresolved, status=404)
        net.fault(pds, "gzip-bomb", did=oversize)
        net.fault(pds, "bad-json", did=garbled, method="describeRepo")
        net.fault(pds, "status", did=other, status=500)
        for did, method in product((oversize, garbled), ("getRecord", "getBlocks")):
            net.fault(pds, "missing", did=did, method=method, status=501)  # no second way
    crawl.synced([cut])
    assert len(net.requests("getRepo", did=cut)) == 2
    for did, delay in {unresolved: 60, oversize: 300, garbled: 600, other: 900}.items():
        crawl.app.wait_for(lambda did=did: crawl.repo(did).get("attempts"), what="a failure")
        due = crawl.repo(did)["next_attempt"]
        assert began + delay * 1.01 <= due <= time.time() + delay * 1.07


def test_a_spool_that_cannot_be_written_pauses_exports_and_charges_no_repo(crawl):
    spool = crawl.app.worker("hosts").data_dir / "spool"
    spool.mkdir(exist_ok=True)
    spool.rename(spool.with_name("aside"))
    spool.write_text("not a folder")
    did = crawl.net.create_account(pds=crawl.pds["large"], records=LARGE, listed=False)
    crawl.app.wait_for(lambda: paused(crawl, "disk-full"))
    spool.unlink()
    crawl.synced([did])
    assert did not in {record.json()["did"] for record in crawl.app.read("retries")}


def test_a_full_spool_holds_up_only_planned_exports_and_is_reused_after_kill_9(crawl):
    net, app, pds = crawl.net, crawl.app, crawl.pds["large"]
    # Too large for the thread. The process that it starts then takes the next export too.
    larger = {f"{NOTE}/{n}": {"text": f"{n}" * (THREAD_BYTES // 9)} for n in range(10)}
    crawl.synced([net.create_account(pds=pds, records=larger, listed=False)])
    hosts = app.worker("hosts")
    [verifier] = [
        child
        for child in psutil.Process(hosts.pid).children()
        if "streams.hosts.export.verifier_process" in child.cmdline()
    ]
    verifier.suspend()
    try:
        spooled = net.create_account(pds=pds, records=LARGE, listed=False)
        app.wait_for(lambda: paused(crawl, "spool-full") and any(hosts.data_dir.glob("**/*.car")))
        [planned] = crawl.hidden("large")
        crawl.wait_for_state("syncing", planned)
        with net.lock:
            asked = net.create_account(pds=pds, records=WANTED, listed=False)
            pds.dids.remove(asked)
        app.post("/repos/add", {"dids": [asked]})
        crawl.synced([asked])
        assert net.requests("getRepo", did=planned) == []
        hosts.kill()
    finally:
        verifier.kill()
    crawl.synced([spooled, planned])
    assert len(net.requests("getRepo", did=spooled)) == 1
