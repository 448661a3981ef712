from itertools import pairwise

import orjson
import pytest

from streams import metrics
from streams.hosts.crawl.listings import LISTINGS
from streams.hosts.model.messages import Named
from streams.messages import (
    Configure,
    CountPending,
    Dialled,
    Discovered,
    PassEnded,
    PendingCount,
    Sweep,
)
from streams.net.outcomes import Reply
from streams.scope import Activity, Mode
from tests.hosts.harness import Bench

LIKE = "app.bsky.feed.like"


def gaps(attempts):
    return [round(later.started - earlier.started) for earlier, later in pairwise(attempts)]


def cursors(bench, host):
    return [each.params.get("cursor", "") for each in bench.net.requests("listRepos", host=host)]


def serve(bench, method, *pages):
    """Answer a method with these pages, in turn and round again."""

    def reply(attempt):
        page = pages[(len(bench.asked(method)) - 1) % len(pages)]
        return Reply(attempt.url, 200, body=orjson.dumps(page))

    bench.replies[method] = reply


@pytest.fixture
def one():
    """A single PDS as the source, with five pages of repos."""
    bench = Bench(pdses=1, page_size=2)
    bench.dids = bench.net.populate(10)
    bench.pds = bench.net.pdses[0]
    return bench


def test_a_relay_is_listed_and_then_each_pds_that_it_names():
    bench = Bench(page_size=3)
    net = bench.net
    listed, hidden = net.populate(8), net.create_account(listed=False)
    bench.configure(net.relay)
    bench.run()
    assert bench.found(net.relay) == listed
    assert {*bench.found(net.pdses[0]), *bench.found(net.pdses[1])} == {*listed, hidden}
    for entry in bench.said(Discovered):
        truth = net.truth(entry.did)
        assert (entry.rev, entry.head) == (truth.rev, truth.commit)
        assert entry.from_pds == (entry.lister == truth.pds)
    ended = {each.lister for each in bench.said(PassEnded)}
    assert ended == {host.url for host in (net.relay, *net.pdses)}


def test_a_source_is_listed_only_once_dialled_and_never_in_manual_mode(one):
    one.configure(one.pds, dial=False)
    one.advance(10)
    one.configure(one.pds, mode=Mode.MANUAL, dial=False)
    one.tell(Dialled(host=one.pds.url))
    one.advance(10)
    assert one.attempts == []
    one.configure(one.pds, dial=False)
    one.run()
    assert one.found() == one.dids


def test_an_outage_does_not_decide_whether_a_source_is_a_pds(one):
    one.net.fault(one.pds, "status", method="describeServer", status=500, count=3)
    one.configure(one.pds)
    one.advance(10)
    assert [entry.from_pds for entry in one.said(Discovered)] == [True] * 10


def test_the_configuration_goes_ahead_of_the_dids_listed_under_it(one):
    one.configure(one.pds)
    one.run()
    one.configure(one.pds, excludes={one.dids[0]})
    one.run()
    seen = [m.config.version if isinstance(m, Configure) else m.type for m in one.announced]
    seen = [each for each in seen if each not in ("tally", "pass-ended")]
    assert seen == [1, *["discovered"] * 10, 2, *["discovered"] * 9]
    assert one.cluster.count(metrics.LISTED, "excluded") == 1


def test_a_page_of_inactive_repos_is_just_a_page(one):
    for did in one.dids[:2]:
        one.net.deactivate(did)
    one.configure(one.pds)
    one.run()
    assert [entry.active for entry in one.said(Discovered)] == [False] * 2 + [True] * 8


def test_bad_entries_are_skipped_and_counted(one):
    one.net.fault(one.pds, "bad-entries", method="listRepos", count=1)
    one.configure(one.pds)
    one.run()
    assert one.found() == one.dids
    assert one.cluster.count(metrics.LISTED, "bad") == 5


@pytest.mark.parametrize(
    ("marks", "requests"),
    [([None], 1), ([""], 1), (["a", "a"], 2), (["a", "b", None], 3), (["a", "b", "c"], 7)],
    ids=["absent", "empty", "repeated", "after empty pages", "in a circle"],
)
def test_only_an_absent_empty_or_repeated_cursor_ends_a_pass(one, marks, requests):
    serve(one, "listRepos", *({"repos": [], "cursor": mark} for mark in marks))
    one.configure(one.pds)
    one.run()
    assert len(one.asked("listRepos")) == requests
    assert len(one.said(PassEnded)) == 1


@pytest.mark.parametrize("page", [[], {}, {"repos": {}}, {"repos": [], "cursor": 7}])
def test_an_unparsable_page_does_not_end_a_pass(one, page):
    serve(one, "listRepos", page)
    one.configure(one.pds)
    one.run()
    assert one.said(PassEnded) == []
    assert one.listing(one.pds).state == "retrying"


@pytest.mark.parametrize("fault", [{"kind": "bad-json"}, {"kind": "status", "status": 400}])
def test_a_failed_page_is_asked_for_again_with_doubling_delays(one, fault):
    one.net.fault(one.pds, **fault, method="listRepos", after=1, count=9)
    one.configure(one.pds)
    one.advance(300)
    assert gaps(one.asked("listRepos"))[1:10] == [1, 2, 4, 8, 16, 32, 60, 60, 60]
    assert one.found() == one.dids


def test_the_next_pass_starts_an_hour_after_the_last_ended(one):
    one.configure(one.pds)
    one.advance(3599)
    assert one.found() == one.dids
    one.advance(2)
    assert one.found() == one.dids * 2
    assert one.listing(one.pds).passes == 2


def test_a_crash_repeats_only_the_page_under_way(one):
    one.configure(one.pds)
    for _ in range(20):
        for attempt in one.take():
            one.outcome(attempt)
        one.restart()
        for attempt in one.take():
            one.finish(attempt)
        one.cluster.settle()
        one.answer_pending_counts()
    one.run()
    assert one.found() == one.dids


@pytest.mark.parametrize("status", [400, 401, 404, 501])
@pytest.mark.parametrize("method", ["listHosts", "listReposByCollection"])
def test_an_optional_method_that_is_not_served_leaves_list_repos_alone(method, status):
    bench = Bench()
    net = bench.net
    dids = net.populate(4)
    net.fault(net.relay, "status", method=method, status=status)
    bench.configure(net.relay, mode=Mode.SIGNAL, signals=[LIKE])
    bench.advance(600)
    assert set(bench.found(net.relay)) == set(dids)
    assert len(bench.asked(method)) == 1
    assert bench.listing(net.relay, method).state == "not-served"
    assert bench.view(net.relay).state == "healthy"


def test_listing_by_collection_is_a_head_start_for_exact_signals():
    bench = Bench()
    net = bench.net
    wanted = net.create_account(records={"com.example.note/a": {}})
    net.populate(4)
    net.fault(net.relay, "status", method="listRepos")
    bench.configure(net.relay, mode=Mode.SIGNAL, signals=["com.example.note", "org.example.*"])
    bench.run()
    assert bench.found(net.relay) == [wanted]
    assert len(bench.asked("listReposByCollection")) == 1
    assert bench.said(PassEnded, net.relay) == []


def test_a_bare_host_name_takes_the_scheme_of_its_source():
    bench = Bench()
    names = ["Bare.Example.com", "https://full.example.com", "not a host", "a.example.com/path"]
    hosts = [{"hostname": name} for name in names] + [{"hostname": "b.test", "status": "banned"}]
    serve(bench, "listHosts", {"hosts": hosts})
    bench.net.relay.url = "http://relay0.sim.test"
    bench.replies["describeServer"] = lambda attempt: Reply(attempt.url, 404)
    bench.replies["listRepos"] = lambda attempt: Reply(attempt.url, 200, body=b'{"repos":[]}')
    bench.configure(bench.net.relay)
    bench.run()
    assert {attempt.host for attempt in bench.asked("listRepos")} == {
        "http://relay0.sim.test",
        "http://bare.example.com",
        "https://full.example.com",
    }


def test_a_listing_pauses_at_max_pending_and_resumes_at_resume_pending(one):
    one.pending = 2000
    one.configure(one.pds)
    one.advance(5)
    assert (len(one.found()), one.listing(one.pds).state) == (2, "backlog")
    assert len(one.said(CountPending)) in (5, 6)
    one.pending = 1001
    one.advance(5)
    assert len(one.found()) == 2
    one.pending = 1000
    one.advance(1.1)
    assert one.found() == one.dids


def test_a_running_listing_goes_on_below_max_pending(one):
    one.pending = 1999
    one.configure(one.pds)
    one.run()
    assert one.found() == one.dids


def test_a_paused_listing_asks_nobody_while_its_own_queue_is_too_long():
    bench = Bench(pdses=1, page_size=2, max_pending=4, resume_pending=2)
    dids, pds = bench.net.populate(6), bench.net.pdses[0]
    bench.pending = 4
    bench.configure(pds)
    bench.run()
    bench.net.fault(pds, "status", status=429, count=3, headers={"retry-after": "30"})
    for did in dids[:3]:
        bench.job(did)
    bench.pending = 0
    bench.advance(29)
    assert len(bench.said(CountPending)) == 1
    bench.advance(3)
    assert bench.found() == dids


def test_a_pending_count_needs_every_partition_and_is_asked_again_after_a_deadline(one):
    one.pending = None
    one.configure(one.pds)
    one.run()
    [tally] = one.said(CountPending)
    for number, partition in [(tally.id, 0), (tally.id, 0), (tally.id + 1, 1)]:
        one.tell(PendingCount(host=tally.host, id=number, partition=partition, pending=0))
    one.advance(10)
    assert len(one.found()) == 2
    one.pending = 0
    one.advance(30)
    assert one.found() == one.dids


def test_one_hosts_backlog_stops_no_other_listing():
    bench = Bench(page_size=2)
    net = bench.net
    net.populate(12)
    bench.pending = None
    bench.configure(*net.pdses)
    for _ in range(5):
        bench.run()
        for tally in bench.said(CountPending):
            pending = 5000 if tally.host == net.pdses[0].url else 0
            for partition in (0, 1):
                bench.tell(
                    PendingCount(host=tally.host, id=tally.id, partition=partition, pending=pending)
                )
    assert [len(bench.found(pds)) for pds in net.pdses] == [2, 6]


def test_a_sweep_starts_a_pass_afresh_and_its_repeats_merge(one):
    one.configure(one.pds)
    one.advance(10)
    at = one.now
    for _ in range(3):
        one.advance(1)
        one.tell(Sweep(reason="test", at=at))
    one.advance(10)
    assert one.found() == one.dids * 2
    assert one.said(PassEnded)[-1].started >= at


def test_a_flood_of_sweeps_lets_a_long_pass_end_and_is_followed_by_a_whole_one():
    bench = Bench(pdses=1, page_size=2, host_rate={"pds0.sim.test": 1})
    bench.net.populate(20)
    bench.configure(bench.net.pdses[0])
    for _ in range(30):
        bench.advance(2)
        last = bench.now
        bench.tell(Sweep(reason="test", at=last))
    assert len(bench.said(PassEnded)) >= 2
    bench.advance(60)
    assert bench.said(PassEnded)[-1].started >= last


@pytest.mark.parametrize(
    ("change", "passes"),
    [
        ({"mode": Mode.INDEX}, 2),
        ({"signals": ["com.example.*"]}, 2),
        ({"excludes": ["did:plc:other"]}, 2),
        ({"collections": [LIKE]}, 1),
    ],
)
def test_a_change_of_which_repos_are_wanted_starts_passes_afresh(one, change, passes):
    one.configure(one.pds)
    one.run()
    one.configure(one.pds, **change)
    one.run()
    assert one.found() == one.dids * passes


def test_a_page_of_an_abandoned_pass_is_ignored(one):
    one.configure(one.pds)
    one.finish(*one.take())
    one.configure(one.pds, excludes=one.dids)
    stale = one.scheduler.take(one.now)
    one.cluster.settle()
    for attempt in stale:
        one.finish(attempt)
    assert one.said(PassEnded) == []
    one.run()
    assert cursors(one, one.pds)[:2] == ["", ""]
    assert one.found() == []


def test_hosts_known_only_through_a_removed_source_stop_being_listed():
    bench = Bench()
    net = bench.net
    net.populate(4)
    bench.configure(net.relay, net.pdses[0])
    bench.run()
    bench.configure(net.pdses[0])
    bench.run()
    bench.attempts.clear()
    bench.advance(4000)
    assert {attempt.host for attempt in bench.attempts} == {net.pdses[0].url}
    assert bench.view(net.pdses[1]) is None


def test_a_host_named_under_a_configuration_that_has_yet_to_arrive_is_listed(one):
    named = Named(host=one.pds.url, source=one.net.relay.url, version=1)
    one.cluster.feed("jobs", named.host, named)
    one.run()
    one.configure(one.net.relay, dial=False)
    one.run()
    assert one.found() == one.dids


def test_a_sweep_reaches_every_host_in_bounded_steps(monkeypatch):
    monkeypatch.setattr("streams.runtime.api.scans.SLICE", 2)
    bench = Bench(pdses=12)
    bench.configure(bench.net.relay)
    bench.advance(1)
    bench.tell(Sweep(reason="test", at=bench.now))
    bench.run()
    assert [len(bench.said(PassEnded, pds)) for pds in bench.net.pdses] == [2] * 12


def test_an_operators_pause_keeps_the_cursor(one):
    one.pending = 2000
    one.configure(one.pds)
    one.run()
    one.configure(one.pds, paused=[Activity.CRAWL])
    one.pending = 0
    one.advance(5000)
    assert (len(one.found()), one.listing(one.pds).state) == (2, "paused")
    one.configure(one.pds)
    one.run()
    assert one.found() == one.dids


def test_a_listing_is_stored_under_the_names_of_format_1():
    bench = Bench(pdses=1)
    bench.pending, pds = None, bench.net.pdses[0]
    bench.replies["listRepos"] = lambda _: Reply("", 200, body=b'{"repos":[],"cursor":"a"}')
    bench.configure(pds)
    bench.run()
    stored = bench.cluster.table("hosts", key=pds.url).get(LISTINGS.key(f"{pds.url} listRepos"))
    assert orjson.loads(stored).keys() >= {"orders", "tallies"}
