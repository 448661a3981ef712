"""The crawler's rules through a whole instance, on real Kafka and the simulator's sockets.

The tests share one instance in signal mode that starts a pass every few seconds. Each adds its own
accounts, and those that make trouble have a PDS to themselves.
"""

import re
from collections import Counter

import pytest

from streams import __version__
from streams.simulator.model.hosts import RateLimit
from streams.simulator.server import Simulator
from tests.hosts.instance_crawl import NOTE, WANTED, Crawl
from tests.support.instance import Instance
from tests.support.kafka import produce

pytestmark = pytest.mark.slow

SIGNALS = [NOTE, "org.example.*"]
SECRET = "a-secret-token"
PDSES = ("plain", "other", "dead", "paused", "private", "spoilt", "limited")


class Populated(Crawl):
    def __init__(self, sim):
        super().__init__(sim, PDSES)
        net, plain = self.net, self.pds["plain"]
        self.dull = net.populate(12, 24, pds=plain)
        self.exact = net.create_account(pds=plain, records=WANTED)
        self.prefixed = net.create_account(pds=plain, records={"org.example.deep.item/a": {}})
        self.dormant = net.create_account(pds=self.pds["other"], records=WANTED, listed=False)
        self.excluded = net.create_account(pds=plain, records=WANTED)
        self.found = [self.exact, self.prefixed, self.dormant]
        net.relays[1].serves_list_hosts = net.relays[1].serves_by_collection = False


@pytest.fixture(scope="module")
def crawl(kafka, module_prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawl")
    (folder / "grants.yaml").write_text("")
    with Simulator(seed=4, pdses=len(PDSES), relays=2) as sim:
        crawl = Populated(sim)
        settings = {
            "relay": [host.url for host in (*crawl.net.relays, crawl.pds["plain"])],
            "signal": SIGNALS,
            "exclude": [crawl.excluded],
            "page_size": 10,
            "request_timeout": 30,  # a busy machine must not make a request be sent twice
            "sweep_interval": 1.5,
            "progress_interval": 2,
            "retry_attempts": 3,
            "grants_file": folder / "grants.yaml",
            "contact": "ops@example.com",
        }
        with Instance(folder, kafka, module_prefix, sim, **settings) as crawl.app:
            crawl.synced(crawl.found)
            crawl.wait_for_state("no-signal", *crawl.dull)
            yield crawl


def test_exact_and_prefix_signals_and_a_repo_that_only_its_pds_lists_are_found(crawl):
    crawl.synced(crawl.found)
    assert not {*crawl.dull, crawl.excluded} & set(crawl.app.fold().synced)
    assert crawl.net.requests("listReposByCollection", host=crawl.net.relay)


def test_failed_pages_and_bad_entries_cost_no_repo(crawl):
    net, pds = crawl.net, crawl.pds["other"]
    with net.lock:
        dids = crawl.hidden("other")
        spoilt = [
            net.fault(pds, kind, method="listRepos", count=1) for kind in ("status", "bad-json")
        ]
        net.fault(pds, "bad-entries", method="listRepos")
    crawl.synced(dids)
    assert [fault.hits for fault in spoilt] == [1, 1]
    crawl.wait_for_passes(1, pds)
    net.clear_faults()
    assert crawl.app.metric("standpipe_listed_total", outcome="bad") >= 5


def test_a_did_listed_by_three_sources_is_checked_once_and_an_excluded_one_never(crawl):
    checks = Counter(request.did for request in crawl.net.requests("describeRepo"))
    assert {checks[did] for did in crawl.dull} == {1}
    assert crawl.net.requests(did=crawl.excluded) == []
    found = [record.json() for record in crawl.app.read("discovered") if record.key]
    assert len({each["lister"] for each in found if each["did"] == crawl.dull[0]}) == 3


def test_a_second_pass_over_an_unchanged_network_fetches_nothing(crawl):
    def fetches():
        return len(crawl.net.requests("describeRepo")), len(crawl.net.requests("getRepo"))

    before = fetches()
    crawl.wait_for_passes(2, *crawl.net.relays, *crawl.net.pdses)
    assert fetches() == before


def test_requests_say_who_is_asking(crawl):
    agents = {request.headers["user-agent"] for request in crawl.pds["other"].requests}
    assert agents == {f"standpipe/{__version__} (ops@example.com)"}


def test_progress_is_logged_with_rates(crawl):
    crawl.app.wait_for(lambda: re.search(r"Crawl: listed [1-9]\d* \([\d.]+/s\)", crawl.app.log()))


def test_a_live_write_to_a_signal_collection_brings_in_the_whole_repo(crawl):
    crawl.net.create(crawl.dull[-1], NOTE)
    crawl.synced(crawl.dull[-1:])


def test_a_bare_did_from_any_kafka_client_is_picked_up(crawl):
    pds = crawl.pds["other"]
    with crawl.net.lock:
        [did] = crawl.hidden("other")
        pds.dids.remove(did)  # so that no listing names it
    produce(crawl.app.broker, crawl.app.topic("discovered"), [(None, did.encode())], partition=0)
    crawl.synced([did])


def test_an_unexplained_answer_is_retried_and_never_taken_for_no_signal(crawl):
    pds, net = crawl.pds["spoilt"], crawl.net
    with net.lock:
        passing, lasting, poison = crawl.hidden("spoilt", 3)
        net.fault(pds, "status", did=passing, status=418, count=1)
        net.fault(pds, "status", did=lasting, status=400)
        net.fault(pds, "status", did=poison, status=502)
    crawl.synced([passing])
    crawl.wait_for_state("failed", lasting, poison)
    assert "HTTP 400" in crawl.repo(lasting)["error"]
    assert "while" in crawl.repo(poison)["error"]
    assert crawl.app.metric("standpipe_bans_total", cause="http-502") == 1
    assert {lasting, poison} <= {record.json()["did"] for record in crawl.app.read("retries")}


def test_a_dead_host_is_banned_and_its_repos_are_not_charged(crawl):
    with crawl.net.lock:
        dids = crawl.hidden("dead", 3)
        outages = [
            crawl.net.fault(crawl.pds["dead"], "status", status=503, method=method)
            for method in ("describeRepo", "_health")
        ]
    crawl.app.wait_for(lambda: crawl.host("dead").get("bans", 0) >= 2, what="a failed probe")
    assert [crawl.repo(did)["attempts"] for did in dids] == [0] * 3
    crawl.synced(crawl.hidden("other"))
    for outage in outages:
        outage.clear()
    crawl.synced(dids)


def test_a_hosts_budget_is_kept_without_a_429(crawl):
    pds = crawl.pds["limited"]
    pds.rate_limit = RateLimit(limit=9, window=2, exports=4)
    crawl.synced(crawl.hidden("limited", 9))
    pds.rate_limit = None
    assert {request.status for request in pds.requests} == {200}


def test_a_refusal_is_logged_once_and_ends_with_a_new_grant_that_is_never_shown(crawl):
    pds, app = crawl.pds["private"], crawl.app
    pds.authorization = f"Bearer {SECRET}"
    dids = crawl.hidden("private", 2)
    crawl.wait_for_host("private", "refusing")
    crawl.wait_for_passes(1, crawl.pds["other"])
    assert [request.status for request in pds.requests].count(401) == 1
    assert app.log().count(f"{pds.url} refuses listRepos") == 1
    app.settings["grants_file"].write_text(f"{pds.url}: {{bearer: {SECRET}}}\n")
    crawl.synced(dids)
    others = [host for host in crawl.net.hosts if host is not pds]
    assert not any("authorization" in each.headers for host in others for each in host.requests)
    kept = [
        each.value or b"" for topic in ("hosts-state-changelog", "jobs") for each in app.read(topic)
    ]
    assert SECRET not in b"".join(kept).decode() + app.log() + str(crawl.host("private"))


def test_a_pause_survives_kill_9_and_a_repo_created_meanwhile_is_found(crawl):
    pds, app = crawl.pds["paused"], crawl.app
    crawl.net.fault(pds, "status", status=429, headers={"Retry-After": "3000"}, count=1)
    crawl.wait_for_host("paused", "paused")
    until = crawl.host("paused")["until"]
    app.wait_for(lambda: "listings held up by a rate limit: 1" in app.log())
    app.kill()
    with crawl.net.frames("lost"):
        created = crawl.net.create_account(pds=crawl.pds["other"], records=WANTED)
    app.start()
    crawl.synced([created])
    crawl.wait_for_passes(1, crawl.pds["other"])
    assert crawl.host("paused")["until"] == until
    assert pds.requests[-1].status == 429
