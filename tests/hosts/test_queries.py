import random
from collections import Counter
from functools import partial

import pytest

from streams import metrics
from streams.hosts.progress_log import CrawlProgress
from streams.messages import Ban, JobKind, Priority, Sweep, Unban
from tests.hosts.harness import PARTITIONS, Bench


@pytest.fixture(scope="module")
def bench():
    """A crawl of nine PDSes: one is down, one paused with two jobs, one refuses, one is banned."""
    bench = Bench(pdses=9)
    net = bench.net
    bench.dids = net.populate(9)
    bench.progress = CrawlProgress(bench.scheduler)
    for partition in range(PARTITIONS):
        bench.progress.open(bench.cluster.context("hosts", partition))
    net.set_down(net.pdses[0], True)
    net.fault(net.pdses[1], "status", status=429)
    net.pdses[2].authorization = "Bearer secret"
    bench.tell(Ban(host=net.pdses[3].url))
    bench.configure(net.relay)
    bench.run()
    bench.job(bench.dids[1], JobKind.EXPORT, priority=Priority.HAND)
    bench.job(bench.dids[1], JobKind.HEAD)
    bench.advance(10)
    return bench


def everything(bench, query, **params):
    items = []
    for partition in range(PARTITIONS):
        after = ""
        while after is not None:
            given = {"after": after, "limit": 2, **params}
            page = bench.cluster.query("hosts", query, given, partition=partition)
            assert len(page.items) <= 2
            items += page.items
            after = page.cursor
    return items


def test_pages_hold_each_host_once(bench):
    hosts = sorted(view.host for view in everything(bench, "list"))
    assert hosts == sorted(host.url for host in (bench.net.relay, *bench.net.pdses))


def test_troubled_hosts_say_why(bench):
    views = sorted(everything(bench, "list", troubled=True), key=lambda view: view.host)
    assert [(view.state, view.listings[0].state) for view in views] == [
        ("banned", "banned"),
        ("paused", "rate-limited"),
        ("refusing", "refused"),
        ("banned", "banned"),
    ]
    assert [views[0].reason, views[3].reason] == [
        "banned after a failure (connect)",
        "banned by hand",
    ]


def test_every_listing_that_waits_has_a_reason_and_a_next_attempt(bench):
    listings = everything(bench, "listings")
    assert len(listings) == 12
    assert all(each.waiting_for and each.next_attempt > bench.now for each in listings)


def test_a_dids_jobs_say_what_they_wait_for(bench):
    host = bench.net.pdses[1].url
    given = {"host": host.upper().replace("HTTPS", "wss"), "did": bench.dids[1]}
    jobs = bench.cluster.query("hosts", "jobs", given, key=host).items
    assert [(job.kind, job.priority) for job in jobs] == [("head", "bulk"), ("export", "hand")]
    assert "rate limit" in jobs[0].waiting_for
    assert jobs[0].next_attempt == pytest.approx(bench.now + 50, abs=0.1)


@pytest.mark.parametrize(("query", "given"), [("host", {"host": "a b"}), ("list", {"limit": 0})])
def test_a_bad_parameter_is_a_value_error(bench, query, given):
    with pytest.raises(ValueError, match=next(iter(given))):
        bench.cluster.query("hosts", query, given)


def test_gauges_count_queues_listings_and_troubles(bench):
    gauges = bench.cluster.gauges("hosts")
    assert gauges[metrics.QUEUE_DEPTH, ("export",)] == 1
    assert gauges[metrics.QUEUE_AGE, ("export",)] == pytest.approx(10, abs=0.1)
    assert gauges[metrics.TROUBLED_HOSTS, ("banned",)] == 2
    assert gauges[metrics.LISTINGS, ("resting",)] == 7
    assert gauges[metrics.HOST_BACKLOG, (bench.net.pdses[1].url,)] == 3


def test_the_progress_line_says_what_was_listed_and_why_the_crawl_waits(bench):
    line = bench.progress.line(bench.now)
    assert "listed 14 (" in line
    assert "jobs queued 2" in line
    assert "held up by a banned host: 2" in line
    assert "held up by a rate limit: 1" in line
    assert "listed 0 (" in bench.progress.line(bench.now + 60)


@pytest.mark.parametrize("seed", range(3))
def test_totals_agree_with_the_rows_through_faults_and_changes(seed):
    bench, chance = Bench(pdses=4, sweep_interval=50, refusal_delay=100), random.Random(seed)
    net = bench.net
    dids = net.populate(8)
    bench.configure(net.relay)
    for _ in range(60):
        pds, status = chance.choice(net.pdses), chance.choice([401, 429, 500, 503])
        did, kind = chance.choice(dids), chance.choice(list(JobKind))
        net.fault(pds, "status", status=status, count=chance.randrange(3))
        bench.job(did, kind, paths=["com.example.note/a"] if kind is JobKind.RANGE else [])
        chance.choice(
            [
                partial(bench.tell, Ban(host=pds.url, seconds=30)),
                partial(bench.tell, Unban(host=pds.url)),
                partial(bench.tell, Sweep(reason="test", at=bench.now)),
                partial(bench.configure, chance.choice([net.relay, pds])),
                bench.restart,
            ]
        )()
        bench.advance(chance.choice([0, 10, 70]))
        totals = [bench.cluster.query("hosts", "totals", partition=p) for p in range(PARTITIONS)]
        for field, rows in [
            ("listings", everything(bench, "listings")),
            ("troubled", everything(bench, "list", troubled=True)),
        ]:
            counted = sum((Counter(getattr(each, field)) for each in totals), Counter())
            assert counted == Counter(row.state for row in rows)
    net.clear_faults()
    bench.configure()
    bench.advance(3 * 86400)
    answered = bench.described() + bench.heads() + bench.pages() + bench.failures()
    assert len({answer.job for answer in answered}) == len(answered) > 50
    kept = {key.partition(b"/")[0].decode() for key in bench.rows()}
    assert kept <= {
        "config",
        "announced-config",
        "orders",
        "dialled",
        "crawled",
        "listing-requests",
    }
