"""Nothing that a host or a producer sends is a handler's error, or makes a step long."""

import json
from random import Random
from types import SimpleNamespace

import orjson
import pytest

from streams.atproto.limits import MAX_COLLECTIONS
from streams.hosts.crawl.listings import LISTINGS
from streams.hosts.crawl.parse import MAX_ENTRIES
from streams.hosts.jobs import bans
from streams.hosts.model import queue
from streams.hosts.model.messages import Named, PageFetched, Redirected
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.messages import (
    Ban,
    Cancel,
    Cause,
    Configure,
    Dialled,
    Hurry,
    Job,
    JobKind,
    PendingCount,
    Priority,
    Sweep,
    Unban,
)
from streams.net.outcomes import Reply
from streams.scope import Config, Mode, Scope
from tests.hosts.bad_input import (
    ODD_NUMBERS,
    ODD_TEXTS,
    STEP_WRITES,
    assert_only_the_input_is_blamed,
    garbage,
    small_steps,
    spoiled,
)
from tests.hosts.harness import PARTITIONS, PLAIN_KINDS, Bench

SIGNALS = [f"com.example.kind{n}" for n in range(150)]


def messages(bench, did, number):
    pds, now = bench.net.pdses[0], bench.now
    host, key = pds.url, f"{pds.url} listRepos"
    listing = LISTINGS.get(bench.cluster.table("hosts", key=host), key)
    request = listing.request if listing else 0
    job = {"host": host, "did": did, "kind": JobKind.HEAD, "id": number}
    work = {"id": number, "queued_at": now, "url": f"{host}/xrpc/_health", "via": "https://a.test"}
    config = Config(version=number, scope=Scope(mode=Mode.FULL), sources=[host])
    return [
        Configure(config=config),
        Sweep(reason="test", at=now),
        Dialled(host=host),
        Ban(host=host, seconds=0.1),
        Unban(host=host),
        Job(**job),
        Hurry(**job, priority=Priority.HAND),
        Cancel(**job),
        PendingCount(host=host, id=request, partition=0, pending=0),
        Named(host=host, source=host, version=number),
        Redirected(host=host, work=Work(kind=WorkKind.HEAD, name=did, **work)),
        Redirected(host=host, work=Work(kind=WorkKind.PAGE, name=key, **work)),
        PageFetched(host=host, key=key, id=request, at=now, cause=Cause.HOST, retry_at=now + 1),
        PageFetched(host=host, key=key, id=request, at=now, status=200, body=b'{"repos":[]}'),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_garbage_on_either_topic_is_never_a_handlers_error(seed):
    random, bench = Random(seed), Bench(pdses=1, strict=False)
    [did], pds = bench.net.populate(1), bench.net.pdses[0]
    bench.configure(pds)
    for number in range(2, 60):
        for message in messages(bench, did, number):
            is_command = isinstance(message, Configure | Sweep | Dialled | Ban | Unban)
            topic = "hosts-commands" if is_command else "jobs"
            bench.cluster.feed(topic, pds.url, garbage(random, message))
        bench.tell(Unban(host=pds.url))
        bench.advance(0.2)
        bench.cluster.gauges("hosts")
    assert_only_the_input_is_blamed(bench.cluster)


@pytest.mark.parametrize("field", ["host", "did", "key"])
def test_a_job_too_large_to_store_is_a_bad_message(field):
    bench = Bench(strict=False)
    fields = {"host": "https://a.test", "did": "did:plc:a", field: "a" * 7_999_900}
    bench.cluster.feed("jobs", "https://a.test", Job(kind=JobKind.EXPORT, id=1, **fields))
    bench.run()
    assert_only_the_input_is_blamed(bench.cluster)


@pytest.mark.parametrize("seed", range(2))
def test_garbage_from_a_host_raises_nothing_and_the_crawl_outlasts_it(seed):
    random, bench = Random(seed), Bench(pdses=1, rate_limit_max_pause=1, refusal_delay=1)
    dids, relay = bench.net.populate(3), bench.net.relay
    bench.configure(relay, mode=Mode.SIGNAL, signals=SIGNALS[:1])
    odd_headers = [str(each) for each in ODD_NUMBERS + ODD_TEXTS if each != "\ud800"]
    names = ["location", "retry-after", "ratelimit-remaining", "ratelimit-reset", "ratelimit-limit"]
    for _ in range(60):
        bench.tell(Sweep(reason="test", at=bench.now))
        for kind in PLAIN_KINDS:
            bench.job(random.choice(dids), kind)
        for attempt in bench.take():
            true = bench.outcome(attempt)
            answer = (isinstance(true, Reply) and true.json()) or {
                "error": "RepoNotFound",
                "message": "",
            }
            headers = {name: random.choice(odd_headers) for name in random.sample(names, 3)}
            status = random.choice([200] * 8 + [204, 302, 400, 403, 429, 500, 999])
            body = json.dumps(spoiled(random, answer)).encode()
            bench.finish(attempt, Reply(attempt.url, status, headers, body))
        bench.answer_pending_counts()
        bench.cluster.advance(3)
    bench.announced.clear()
    bench.configure(relay)
    bench.advance(100)
    assert set(bench.found(relay)) == set(dids)


@pytest.mark.parametrize(("method", "field"), [("listRepos", "repos"), ("listHosts", "hosts")])
def test_a_page_with_more_entries_than_the_limit_is_refused_whole(method, field):
    bench = Bench()
    entries = [{"did": "did:plc:a", "hostname": "a.test"}] * (MAX_ENTRIES + 1)
    bench.replies[method] = lambda _: Reply("", 200, body=orjson.dumps({field: entries}))
    bench.configure(bench.net.relay)
    bench.run()
    listing = bench.listing(bench.net.relay, method)
    assert (listing.listed, listing.error) == (0, "the page has over 10,000 entries")


def test_more_collections_than_a_repo_may_have_fail_the_job():
    bench = Bench()
    body = orjson.dumps({"collections": ["a.b.c"] * (MAX_COLLECTIONS + 1)})
    bench.replies["describeRepo"] = lambda _: Reply("", 200, body=body)
    bench.replies["getRecord"] = bench.replies["getLatestCommit"] = lambda _: Reply("", 404)
    bench.job(bench.net.create_account())
    bench.run()
    assert bench.described() == []
    assert "over 10,000 collections" in bench.failures()[0].detail


def listing_states(bench):
    totals = [bench.cluster.query("hosts", "totals", partition=n) for n in range(PARTITIONS)]
    states = [(state, count) for each in totals for state, count in each.listings.items()]
    return {state: sum(n for each, n in states if each == state) for state, _ in states}


def test_many_sources_are_added_and_removed_in_bounded_steps(monkeypatch):
    bench, most_writes = Bench(), small_steps(monkeypatch)
    sources = [SimpleNamespace(url=f"https://pds{n}.test") for n in range(200)]
    for source in sources:
        bench.tell(Dialled(host=source.url))
    bench.configure(*sources, dial=False)
    bench.cluster.settle()
    assert listing_states(bench) == {"running": 200}
    bench.configure()
    bench.cluster.settle()
    assert listing_states(bench) == {}
    assert most_writes() < 2 * STEP_WRITES


@pytest.mark.parametrize("held_by", ["ban", "refusal"])
def test_many_signals_are_listed_held_and_resumed_in_bounded_steps(monkeypatch, held_by):
    bench, most_writes = Bench(pdses=1), small_steps(monkeypatch)
    pds = bench.net.pdses[0]
    bench.configure(pds, mode=Mode.SIGNAL, signals=SIGNALS)
    bench.finish(*bench.take())  # describeServer
    bench.cluster.settle()
    listings = len(SIGNALS) + 2
    assert listing_states(bench) == {"running": listings}
    if held_by == "ban":
        bench.tell(Ban(host=pds.url))
    else:
        bench.net.fault(pds, "status", status=403)
    bench.run()
    assert listing_states(bench) == {"banned" if held_by == "ban" else "refused": listings}
    monkeypatch.setattr("streams.hosts.jobs.refusals.BATCH", 10)
    bench.tell(Unban(host=pds.url))
    bench.cluster.settle()
    assert listing_states(bench) == {"running": listings}
    assert most_writes() < 2 * STEP_WRITES


@pytest.mark.parametrize("why", ["ban", "probe"])
def test_many_jobs_are_handed_back_in_bounded_steps(monkeypatch, why):
    bench = Bench(pdses=1)
    pds, context = bench.net.pdses[0], bench.hosts.context
    jobs = [bench.job(f"did:plc:a{n}", host=pds.url) for n in range(200)]
    bench.cluster.settle()

    def set_aside(step):
        for job in queue.first(step, pds.url, Lane.SMALL, len(jobs)):
            bans.await_probe(step, context, pds.url, job, "HTTP 502")

    if why == "ban":
        bench.tell(Ban(host=pds.url))
    else:
        bench.submit(bench.partition_of(pds), set_aside)
    most_writes = small_steps(monkeypatch)
    bench.run()
    assert sorted(each.job for each in bench.failures()) == [job.id for job in jobs]
    assert most_writes() < 2 * STEP_WRITES
