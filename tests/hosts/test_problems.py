"""Dead hosts, endless listings and our own troubles: what they cost, and what is said of them."""

from itertools import count

import orjson
import pytest

from streams.hosts.crawl import pages
from streams.messages import Ban, JobKind, PassEnded
from streams.net.outcomes import Failure, Reply, Trouble
from tests.hosts.harness import PARTITIONS, Bench

HOUR = 3600


@pytest.fixture
def bench():
    bench = Bench(page_size=2)
    bench.pds = bench.net.pdses[0]
    bench.dids = bench.net.populate(5, 10, pds=bench.pds, skew=False)
    return bench


def troubled(bench):
    """The list and the gauge's count must agree."""
    partitions = range(PARTITIONS)
    ask = bench.cluster.query
    listed = [ask("hosts", "list", {"troubled": True}, partition=n).items for n in partitions]
    hosts = [view.host for items in listed for view in items]
    totals = [ask("hosts", "totals", partition=n) for n in partitions]
    assert sum(sum(each.troubled.values()) for each in totals) == len(hosts)
    return hosts


def test_a_host_that_the_relay_calls_offline_costs_four_requests_a_day_until_it_is_back(bench):
    bench.pds.listed_status = "offline"
    bench.net.set_down(bench.pds)
    bench.configure(bench.net.relay)
    bench.run()
    assert (troubled(bench), bench.problems()) == ([], {})
    assert (bench.view(bench.pds).reason, bench.listing(bench.pds).state) == (
        "offline (connect)",
        "resting",
    )
    bench.advance(23 * HOUR - 60)
    assert len([each for each in bench.attempts if each.host == bench.pds.url]) == 4
    bench.pds.listed_status = "active"
    bench.net.set_down(bench.pds, False)
    bench.advance(120)
    assert bench.found(bench.pds) == bench.dids
    assert bench.pds.url in bench.returns()


@pytest.mark.parametrize("status", [200, 403, 404, 500])
def test_so_does_one_whose_address_now_serves_something_else(bench, status):
    bench.pds.listed_status, parked = "offline", Reply("", status, body=b"<html>")
    bench.replies["listRepos"] = lambda attempt: attempt.host == bench.pds.url and parked
    bench.configure(bench.net.relay)
    bench.advance(23 * HOUR - 60)
    assert (len(bench.asked("listRepos", bench.pds)), troubled(bench)) == (4, [])
    bench.pds.listed_status, bench.replies = "active", {}
    bench.advance(120)
    assert bench.found(bench.pds) == bench.dids


def test_a_pds_that_never_gives_a_first_page_does_not_keep_the_crawl_from_ending(bench):
    bench.net.fault(bench.pds, "missing", method="listRepos", status=404)
    bench.configure(bench.net.relay)
    bench.advance(HOUR / 2)
    assert bench.listing(bench.pds).state == "resting"


@pytest.mark.parametrize(("listed", "hours"), [(False, 0.8), (True, 31)])
def test_another_host_is_trouble_until_it_has_stayed_dead(bench, listed, hours):
    if listed:
        bench.configure(bench.net.relay)
        bench.run()
    bench.net.set_down(bench.pds)
    bench.job(bench.dids[0])
    bench.advance(hours * HOUR / 2)
    assert troubled(bench) == [bench.pds.url]
    bench.advance(hours * HOUR / 2)
    assert troubled(bench) == []
    bench.tell(Ban(host=bench.pds.url))
    bench.run()
    assert troubled(bench) == [bench.pds.url]


def test_a_dead_source_stays_a_problem(bench):
    bench.configure(bench.pds)
    bench.run()
    bench.net.set_down(bench.pds)
    bench.advance(48 * HOUR)
    assert troubled(bench) == [bench.pds.url]
    assert bench.pds.url in bench.problems()["listing-fails"].message


def test_a_listing_that_starts_over_under_new_cursors_ends_its_pass(bench):
    bench.net.fault(bench.pds, "endless", method="listRepos")
    bench.configure(bench.pds)
    bench.run()
    assert set(bench.found()) == set(bench.dids)
    assert len(bench.asked("listRepos")) <= 16
    assert bench.listing(bench.pds).passes == 1


@pytest.mark.parametrize(("size", "limit"), [(1, "MAX_SOURCE_PAGES"), (0, "MAX_EMPTY_PAGES")])
def test_a_listing_that_never_ends_is_cut_off_and_is_not_taken_for_whole(
    bench, monkeypatch, size, limit
):
    monkeypatch.setattr(pages, limit, 20)
    numbers = count()

    def page(_attempt):
        number = next(numbers)
        body = {"repos": [{"did": f"did:plc:n{number}"}] * size, "cursor": str(number)}
        return Reply("", 200, body=orjson.dumps(body))

    bench.replies["listRepos"] = page
    bench.configure(bench.pds)
    bench.advance(60)
    assert (len(bench.asked("listRepos")), bench.said(PassEnded)) == (20, [])
    assert "cut off after 20" in bench.problems()["listing-fails"].message


@pytest.mark.parametrize("kind", [JobKind.HEAD, JobKind.EXPORT])
def test_our_proxys_failure_is_a_pause_and_nobody_elses_fault(bench, kind):
    down = Failure("", Trouble.PROXY, "the proxy cannot be reached")
    bench.replies = dict.fromkeys(["getRepoStatus", "getRepo"], lambda _attempt: down)
    bench.job(bench.dids[0], kind)
    bench.advance(100)
    assert (len(bench.attempts), bench.failures(), troubled(bench)) == (7, [], [])
    bench.replies = {}
    bench.advance(15)
    assert len(bench.heads() + bench.pages()) == 1


def test_a_long_pause_for_a_rate_limit_is_a_problem(bench):
    bench.net.fault(bench.pds, "status", status=429, headers={"retry-after": "7200"}, count=1)
    bench.job(bench.dids[0])
    bench.run()
    assert "120 min" in bench.problems()["host-paused"].message
    bench.advance(7201)
    assert bench.problems() == {}


def test_paused_exports_are_a_problem_at_once_for_the_disk_and_later_for_back_pressure(bench):
    admission = bench.scheduler.admission

    def after(seconds):
        bench.cluster.now += seconds
        admission.time_pauses(bench.now)
        return [problem.message for problem in bench.problems().values()]

    admission.disk_full(bench.now, "No space left on device")
    assert "No space left" in after(1)[0]
    admission.repos_lags = True
    assert after(60) == []
    assert "`repos` is behind" in after(600)[0]
