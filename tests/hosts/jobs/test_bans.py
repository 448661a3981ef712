from itertools import pairwise

import pytest

from streams import metrics
from streams.hosts.jobs import bans, refusals
from streams.messages import Ban, Cause, JobKind, Priority, Unban
from streams.net.outcomes import Reply
from streams.simulator.model.hosts import RateLimit
from tests.hosts.harness import PLAIN_KINDS, Bench


@pytest.fixture
def bench():
    bench = Bench()
    bench.pds = bench.net.pdses[0]
    bench.dids = bench.net.populate(30, 60, pds=bench.pds, skew=False)
    return bench


def causes(bench):
    return [failure.cause for failure in bench.failures()]


def test_the_third_timeout_in_a_row_bans_the_host(bench):
    bench.net.fault(bench.pds, "hang")
    bench.job(bench.dids[0])
    bench.advance(20)
    assert [attempt.timeout for attempt in bench.attempts] == [3, 6, 12]
    assert causes(bench) == []
    bench.advance(2)
    assert causes(bench) == [Cause.HOST]
    assert bench.view(bench.pds).until == pytest.approx(bench.now + 14, abs=0.1)


def test_a_success_clears_the_counts_and_the_host_leaves_the_table(bench):
    for did in bench.dids[:2]:
        bench.net.fault(bench.pds, "hang", count=2)
        bench.job(did)
        bench.advance(10)
    assert [attempt.timeout for attempt in bench.attempts] == [3, 6, 12] * 2
    assert len(bench.described()) == 2
    assert bench.rows() == []


@pytest.mark.parametrize("status", [502, 503, 504, 521, 522, 523, 524, 525, 526, 530])
def test_a_ban_releases_waiting_running_and_arriving_jobs(bench, monkeypatch, status):
    monkeypatch.setattr(bans, "BATCH", 4)
    jobs = [bench.job(did, kind) for did in bench.dids[:10] for kind in PLAIN_KINDS]
    bench.finish(*bench.take())
    running = bench.take()
    bench.finish(running[0], Reply("", status))
    assert bench.scheduler.take(bench.now) == []
    jobs.append(bench.job(bench.dids[-1], priority=Priority.HAND))
    assert bench.take() == []
    assert len(running) == 10
    assert all(attempt.withdrawn for attempt in running[1:])
    failures = bench.failures()
    assert len({failure.job for failure in failures}) == len(failures) == len(jobs) - 1
    assert {failure.cause for failure in failures} == {Cause.HOST}
    waits = {failure.job: round(failure.retry_at - bench.now) for failure in failures}
    assert (waits.pop(jobs[-1].id), set(waits.values())) == (18, {300})
    assert bench.cluster.count(metrics.BANS, f"http-{status}") == 1


def test_a_ban_spares_an_export_that_is_already_downloaded(bench):
    bench.job(bench.dids[0], JobKind.EXPORT)
    [attempt] = bench.take()
    bench.scheduler.answered(attempt, bench.outcome(attempt))
    bench.tell(Ban(host=bench.pds.url))
    bench.take()
    bench.finish(attempt)
    assert (causes(bench), len(bench.pages())) == ([], 1)


def test_bans_double_with_one_probe_each_and_a_probe_ends_them(bench):
    bench.net.set_down(bench.pds, True)
    bench.configure(bench.pds)
    bench.advance(400)
    bench.restart()
    bench.advance(700)
    waits = [round(b.started - a.started) for a, b in pairwise(bench.attempts)]
    assert waits == [15, 30, 60, 120, 240, 300, 300]
    assert len(bench.asked("probe")) == len(waits)
    assert bench.returns() == set()
    bench.net.set_down(bench.pds, False)
    bench.advance(300)
    assert bench.returns() == {bench.pds.url}
    assert bench.found() == bench.dids


def test_a_host_that_stays_dead_is_probed_every_six_hours(bench):
    bench.net.set_down(bench.pds, True)
    bench.configure(bench.pds)
    bench.advance(4 * 86400)
    waits = [round(b.started - a.started) for a, b in pairwise(bench.attempts)]
    assert waits[-1] == max(waits) == 6 * 3600


def test_a_dead_host_that_nobody_asks_for_is_forgotten(bench):
    bench.net.set_down(bench.pds, True)
    bench.job(bench.dids[0])
    bench.advance(3 * 86400)
    assert bench.rows() == []


@pytest.mark.parametrize("fault", [{"kind": "status", "status": 502}, {"kind": "hang"}])
def test_a_request_that_fails_twice_while_the_probe_succeeds_is_the_repos_fault(bench, fault):
    bench.net.fault(bench.pds, **fault, did=bench.dids[0])
    bench.job(bench.dids[0])
    bench.advance(60)
    assert (causes(bench), bench.returns()) == ([Cause.HOST], {bench.pds.url})
    for _ in range(2):
        for did in bench.dids:
            bench.job(did)
        bench.advance(60)
        assert [(f.did, f.cause) for f in bench.failures()] == [(bench.dids[0], Cause.OTHER)]
        assert len(bench.described()) == 29
    assert bench.returns() == set()


def test_a_second_failure_is_the_hosts_if_the_probe_fails_too(bench):
    for _ in range(3):
        bench.net.set_down(bench.pds, True)
        bench.job(bench.dids[0])
        bench.run()
        assert (causes(bench), bench.view(bench.pds).state) == ([Cause.HOST], "banned")
        bench.net.set_down(bench.pds, False)
        bench.advance(16)


def test_a_request_that_alone_hangs_on_a_busy_host_bans_nothing(bench):
    bench.net.fault(bench.pds, "hang", did=bench.dids[0])
    bench.job(bench.dids[0])
    for did in bench.dids[1:]:
        bench.job(did)
        bench.advance(1)
    bench.advance(90)
    hung = [each for each in bench.asked("describeRepo") if each.work.name == bench.dids[0]]
    assert [attempt.timeout for attempt in hung] == [3, 6, 12]
    assert causes(bench) == [Cause.OTHER]
    assert bench.cluster.count(metrics.BANS, "timeout") == 0


def test_a_listing_that_always_fails_bans_its_host_only_once(bench):
    bench.net.fault(bench.net.relay, "status", method="listHosts", status=502)
    bench.configure(bench.net.relay)
    bench.advance(600)
    assert bench.found() == bench.dids
    assert bench.cluster.count(metrics.BANS, "http-502") == 1


def test_a_ban_by_hand_lasts_until_unban_and_sends_no_probe(bench):
    bench.tell(Ban(host=bench.pds.url))
    bench.configure(bench.pds)
    bench.job(bench.dids[0])
    bench.advance(3 * 86400)
    view = bench.view(bench.pds)
    assert (bench.attempts, causes(bench)) == ([], [Cause.HOST])
    assert (view.banned_by_hand, view.until) == (True, None)
    bench.tell(Unban(host=bench.pds.url))
    bench.run()
    assert (bench.returns(), bench.found()) == ({bench.pds.url}, bench.dids)


def test_a_ban_by_hand_for_a_time_ends_by_itself(bench):
    bench.tell(Ban(host=bench.pds.url, seconds=100))
    bench.advance(99)
    assert bench.returns() == set()
    bench.advance(2)
    assert (bench.returns(), bench.rows()) == ({bench.pds.url}, [])


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "20", "ratelimit-reset": "1800000040"}, 20),
        ({"retry-after": "Fri, 15 Jan 2027 08:00:30 GMT"}, 30),
        ({"ratelimit-reset": "1800000040"}, 41),
        ({}, 60),
        ({"retry-after": "999999"}, 86400),
    ],
)
def test_a_429_pauses_every_request_to_the_host_even_across_a_crash(bench, headers, seconds):
    bench.net.fault(bench.pds, "status", status=429, headers=headers, count=1)
    for kind in PLAIN_KINDS:
        bench.job(bench.dids[0], kind)
    bench.run()
    bench.restart()
    bench.advance(seconds + 1)
    first, *others = bench.attempts
    assert {round(attempt.started - first.started) for attempt in others} == {seconds}
    assert causes(bench) == []
    assert len(bench.described()) == len(bench.heads()) == len(bench.pages()) == 1


@pytest.mark.parametrize("exports", [None, 7], ids=["shared", "own"])
def test_a_hosts_budget_is_kept_without_a_429(bench, exports):
    bench.pds.rate_limit = RateLimit(limit=12, window=30, exports=exports)
    for did in bench.dids:
        bench.job(did)
        bench.job(did, JobKind.EXPORT)
    bench.advance(200)
    assert {request.status for request in bench.pds.requests} == {200}
    assert len(bench.described()) == len(bench.pages()) == 30


def test_a_spent_budget_for_exports_holds_up_no_small_request(bench):
    bench.pds.rate_limit = RateLimit(limit=1000, window=300, exports=2)
    for did in bench.dids:
        bench.job(did)
        bench.job(did, JobKind.EXPORT)
    bench.advance(5)
    assert (len(bench.described()), len(bench.pages())) == (30, 2)


def test_a_refused_repo_is_not_asked_for_again_for_an_hour(bench, caplog):
    shut, other = bench.dids[:2]
    bench.net.fault(bench.pds, "status", status=403, did=shut)
    bench.job(shut)
    bench.job(shut, JobKind.EXPORT)
    bench.run()
    bench.job(other)
    bench.advance(3500)
    bench.job(shut, JobKind.HEAD)
    bench.run()
    failures = bench.failures()
    assert [(f.cause, round(f.retry_at - bench.now)) for f in failures] == [
        (Cause.REFUSED, 100)
    ] * 3
    assert len(bench.net.requests(did=shut)) == len(bench.described()) == 1
    assert caplog.text.count(f"refuses {shut}") == 1
    assert [each.resource for each in bench.view(bench.pds).refusals] == [shut]
    bench.advance(101)
    assert bench.rows() == []


def test_a_refused_listing_waits_an_hour_while_the_rest_go_on(bench):
    bench.net.fault(bench.net.relay, "status", status=401, method="listRepos", count=1)
    bench.configure(bench.net.relay)
    bench.advance(3599)
    assert bench.listing(bench.net.relay).state == "refused"
    assert (bench.found(bench.net.relay), bench.found(bench.pds)) == ([], bench.dids)
    bench.advance(2)
    assert bench.found(bench.net.relay) == bench.dids


def test_unban_clears_every_refusal_in_bounded_steps(bench, monkeypatch):
    monkeypatch.setattr(refusals, "BATCH", 4)
    bench.pds.authorization = "Bearer secret"
    bench.configure(bench.pds)
    for did in bench.dids:
        bench.job(did)
    bench.run()
    assert bench.view(bench.pds).refused == 31
    bench.pds.authorization = None
    bench.tell(Unban(host=bench.pds.url))
    bench.run()
    assert (bench.view(bench.pds).refused, bench.returns()) == (0, {bench.pds.url})
    assert bench.found() == bench.dids


def test_a_refusal_after_a_redirect_is_not_kept_at_the_target(bench):
    front = bench.net.pdses[1]
    bench.net.fault(front, "redirect", to=bench.pds)
    bench.net.fault(bench.pds, "status", status=401, count=1)
    bench.job(bench.dids[0], host=front.url)
    bench.run()
    bench.job(bench.dids[0])
    bench.run()
    assert (causes(bench), len(bench.described())) == ([Cause.REFUSED], 1)
