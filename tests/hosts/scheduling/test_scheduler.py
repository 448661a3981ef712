from collections import Counter
from itertools import pairwise

import pytest

from streams.hosts.jobs.results import on_outcome
from streams.hosts.scheduling import admission
from streams.messages import Hurry, JobKind, Priority
from streams.net.outcomes import Reply
from streams.runtime.testing import MemoryTable
from streams.scope import Activity
from tests.hosts.harness import PLAIN_KINDS, Bench

DESCRIBED = Reply("", 200, body=b'{"collections":["a.b.c"]}')
EXPORT = {"kind": JobKind.EXPORT, "key": "unused"}


def hosts(count, name="h"):
    return [f"https://{name}{number}.sim.test" for number in range(count)]


def queue(bench, host, count, name="r", **fields):
    return [bench.job(f"did:plc:{name}{n:04}", host=host, **fields) for n in range(count)]


def prove(bench, *names):
    """Let each host answer once, so that it gets all of its connections."""
    for host in names:
        queue(bench, host, 1, "proof")
    while attempts := bench.take():
        for attempt in attempts:
            bench.finish(attempt, DESCRIBED)


def download(bench, attempt, size):
    """Leave an export in the spool, awaiting a verifier."""
    reply = Reply("", 200, size=size)
    bench.scheduler.answered(attempt, reply)
    bench.submit(
        attempt.partition, lambda s: on_outcome(s, bench.hosts.context, attempt, reply, bench.now)
    )
    bench.scheduler.observed(attempt)


def test_a_host_gets_one_request_until_it_answers_and_then_at_most_ten():
    bench, [host] = Bench(), hosts(1)
    queue(bench, host, 20)
    queue(bench, host, 20, **EXPORT)
    [first] = bench.take()
    bench.finish(first, Reply("", 404))
    attempts = bench.take()
    assert Counter(attempt.export for attempt in attempts) == {True: 5, False: 5}
    bench.cluster.now += 2
    assert bench.take() == []
    bench.scheduler.answered(attempts[0], DESCRIBED)
    assert len(bench.take()) == 1, "the connection is used again before the result is committed"


def test_nothing_more_goes_to_a_host_between_a_429_and_its_checkpoint():
    bench, [host] = Bench(), hosts(1)
    prove(bench, host)
    queue(bench, host, 20)
    first, second, *_ = bench.take()
    bench.scheduler.answered(first, Reply("", 429))
    bench.finish(second, DESCRIBED)
    bench.cluster.now += 2
    assert bench.take() == []


def test_jobs_run_by_priority_and_a_hurry_moves_one_up():
    bench, [host] = Bench(host_concurrency=1), hosts(1)
    bulk = queue(bench, host, 3, "bulk")
    queue(bench, host, 1, "repair", priority=Priority.REPAIR, **EXPORT)
    queue(bench, host, 1, "hand", priority=Priority.HAND)
    late = bulk[2]
    bench.tell(Hurry(host=host, did=late.did, kind=late.kind, id=late.id, priority=Priority.HAND))
    gone = Reply("", 400, body=b'{"error":"RepoNotFound"}')
    bench.replies = dict.fromkeys(["describeRepo", "getRepo"], lambda attempt: gone)
    bench.run()
    order = [attempt.work.name.removeprefix("did:plc:") for attempt in bench.attempts]
    assert order == ["bulk0002", "hand0000", "repair0000", "bulk0000", "bulk0001"]


def test_hosts_take_turns_at_the_prefetch_permits():
    bench, names = Bench(verifiers=1), hosts(8)
    prove(bench, *names)
    for host in names:
        queue(bench, host, 20, **EXPORT)
    assert Counter(attempt.host for attempt in bench.take()) == dict.fromkeys(names, 4)


@pytest.mark.parametrize(("verifiers", "prefetch_permits"), [(1, 32), (12, 48)])
def test_planned_exports_run_a_few_ahead_of_each_verifier(verifiers, prefetch_permits):
    bench, names = Bench(verifiers=verifiers), hosts(8)
    prove(bench, *names)
    for host in names:
        queue(bench, host, 20, **EXPORT)
    attempts = bench.take()
    for attempt in attempts:
        download(bench, attempt, 100)
    bench.cluster.now += 10
    assert (len(attempts), bench.take()) == (prefetch_permits, [])


def test_awaited_exports_go_oldest_first_and_pass_the_spools_cap():
    bench, names = Bench(spool_bytes=1000), hosts(4)
    prove(bench, *names)
    queue(bench, names[0], 1, **EXPORT)
    [big] = bench.take()
    download(bench, big, 1000)
    queue(bench, names[0], 3, "planned", **EXPORT)
    for host in reversed(names):
        queue(bench, host, 1, "repair", priority=Priority.REPAIR, **EXPORT)
        bench.cluster.advance(1)
    assert [attempt.host for attempt in bench.take()] == names[::-1]
    assert bench.scheduler.admission.pauses(bench.now)["spool-full"]
    bench.scheduler.done(big)
    assert len(bench.take()) == 4


def test_hosts_that_never_answer_take_no_prefetch_permits():
    bench, [healthy] = Bench(verifiers=1), hosts(1)
    prove(bench, healthy)
    for host in hosts(50, "dead"):
        queue(bench, host, 3, **EXPORT)
    assert len(bench.take()) == 50
    queue(bench, healthy, 20, **EXPORT)
    assert [attempt.host for attempt in bench.take()] == [healthy] * 10


def test_hosts_that_begin_to_hang_soon_give_up_their_permits():
    bench, slow, [healthy] = Bench(verifiers=1), hosts(14, "slow"), hosts(1)
    prove(bench, healthy, *slow)
    for host in slow:
        queue(bench, host, 10)
        queue(bench, host, 10, **EXPORT)
    assert len(bench.take()) == admission.REQUEST_PERMITS
    queue(bench, healthy, 4)
    queue(bench, healthy, 4, **EXPORT)
    assert bench.take() == []
    bench.cluster.now = bench.scheduler.next_due()
    assert sum(attempt.host == healthy for attempt in bench.take()) == 8


def test_the_last_half_of_the_connections_go_to_hosts_that_have_none():
    bench, names = Bench(), hosts(30)
    bench.scheduler.admission.max_connections = 20
    prove(bench, *names)
    for host in names[:3]:
        queue(bench, host, 10)
    assert len(bench.take()) == 10
    for host in names[3:]:
        queue(bench, host, 10)
    attempts = bench.take()
    assert len(attempts) == len({attempt.host for attempt in attempts}) == 10


def test_large_exports_that_await_a_verifier_hold_up_only_their_own_host():
    bench, [heavy, light] = Bench(verifiers=1), hosts(2)
    prove(bench, heavy, light)
    queue(bench, heavy, 100, **EXPORT)
    while attempts := bench.take():
        for attempt in attempts:
            download(bench, attempt, 10 << 20)
    assert len(bench.asked("getRepo")) == 40  # 32 permits, filled ten requests at a time
    queue(bench, light, 5, **EXPORT)
    assert [attempt.host for attempt in bench.take()] == [light] * 5


@pytest.mark.parametrize("why", ["operator", "lag", "disk"])
def test_paused_exports_hold_up_no_small_request(why):
    bench = Bench()
    did = bench.net.create_account()
    bench.configure(paused=[Activity.BACKFILL] if why == "operator" else [])
    bench.scheduler.admission.repos_lags = why == "lag"
    if why == "disk":
        bench.scheduler.admission.disk_full(bench.now)
    bench.job(did, JobKind.EXPORT, priority=Priority.HAND)
    bench.job(did)
    bench.advance(4)
    assert (len(bench.described()), bench.pages()) == (1, [])
    bench.configure()
    bench.scheduler.admission.repos_lags = False
    bench.advance(2)
    assert len(bench.pages()) == 1


def test_a_fixed_rate_spaces_all_of_a_hosts_requests():
    bench = Bench(pdses=1, host_rate={"pds0.sim.test": 4})
    for did in bench.net.populate(5, 10, skew=False):
        for kind in PLAIN_KINDS:
            bench.job(did, kind)
    bench.advance(6)
    waits = [b.started - a.started for a, b in pairwise(bench.attempts)]
    assert waits == pytest.approx([0.25] * 19, abs=0.01)


def test_a_request_reads_no_more_rows_among_many_hosts_and_jobs(monkeypatch):
    reads = Counter()
    scan = MemoryTable.scan

    def counted(table, *where):
        for item in scan(table, *where):
            reads["rows"] += 1
            yield item

    monkeypatch.setattr(MemoryTable, "scan", counted)

    def cost(others, depth):
        bench, [host] = Bench(host_concurrency=1), hosts(1)
        for other in hosts(others, "other"):
            queue(bench, other, 2)
        queue(bench, host, depth)
        [attempt] = [attempt for attempt in bench.take() if attempt.host == host]
        reads.clear()
        for _ in range(10):
            bench.finish(attempt, DESCRIBED)
            [attempt] = bench.take()
        assert bench.scheduler.next_due() is None or others
        return reads["rows"]

    assert cost(others=100, depth=1000) == cost(others=0, depth=50)


def test_an_idle_scheduler_has_nothing_due():
    bench = Bench()
    bench.job(bench.net.create_account())
    bench.advance(2)
    assert len(bench.described()) == 1
    assert bench.scheduler.next_due() is None
