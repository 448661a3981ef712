import pytest

from streams.hosts.export import paging
from streams.hosts.export.publish import send_pages, spec_for
from streams.messages import Cancel, Cause, Hurry, JobKind, Priority
from streams.net.outcomes import Failure, Reply, Trouble
from streams.scope import Filter
from tests.hosts.harness import PLAIN_KINDS, Bench, signing_key


@pytest.fixture
def bench():
    bench = Bench(pdses=6)
    bench.pds = bench.net.pdses[0]
    bench.did = bench.net.create_account(pds=bench.pds, records=30)
    return bench


def order(kind, job, **fields):
    return kind(host=job.host, did=job.did, kind=job.kind, id=job.id, **fields)


def elsewhere(bench):
    """A PDS that another partition owns."""
    return next(
        p for p in bench.net.pdses if bench.partition_of(p) != bench.partition_of(bench.pds)
    )


def test_each_kind_of_job_is_answered_and_leaves_no_row(bench):
    describe, head, export = (bench.job(bench.did, kind) for kind in PLAIN_KINDS)
    bench.run()
    truth = bench.net.truth(bench.did)
    [described], [answer], [page] = bench.described(), bench.heads(), bench.pages()
    assert (described.job, set(described.collections)) == (describe.id, set(truth.collections))
    assert (answer.job, answer.status) == (head.id, "active")
    assert (answer.rev, answer.commit) == (page.rev, page.commit) == (truth.rev, truth.commit)
    assert (page.job, page.paths) == (export.id, sorted(truth.cids))
    assert bench.rows() == []


def test_a_head_check_asks_for_the_status_and_then_the_commit(bench):
    bench.job(bench.did, JobKind.HEAD)
    bench.run()
    assert [each.method for each in bench.pds.requests] == ["getRepoStatus", "getLatestCommit"]


@pytest.mark.parametrize("kind", PLAIN_KINDS)
@pytest.mark.parametrize(
    ("action", "status"),
    [("deactivate", "deactivated"), ("take_down", "takendown"), ("delete_account", "deleted")],
)
def test_a_repo_error_becomes_an_inactive_head(bench, kind, action, status):
    job = bench.job(bench.did, kind)
    getattr(bench.net, action)(bench.did)
    bench.run()
    assert [(head.job, head.status) for head in bench.heads()] == [(job.id, status)]
    assert len(bench.attempts) == 1


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (400, b'{"error":"InvalidRequest"}', Cause.OTHER),
        (404, b"<html>", Cause.OTHER),
        (500, b'{"error":"RepoNotFound"}', Cause.OTHER),
        (401, b"", Cause.REFUSED),
        (403, b"", Cause.REFUSED),
        (400, b'{"error":"ExpiredToken"}', Cause.REFUSED),
        (200, b"<html>", Cause.BAD_JSON),
        (200, b"{}", Cause.BAD_JSON),
        (200, b'{"did":"did:plc:other","collections":[],"active":false}', Cause.BAD_JSON),
    ],
)
@pytest.mark.parametrize("kind", [JobKind.DESCRIBE, JobKind.HEAD])
def test_an_unexplained_answer_says_nothing_of_the_repo(bench, kind, status, body, cause):
    bench.job(bench.did, kind)
    while attempts := bench.take():
        bench.finish(*attempts, Reply("", status, body=body))
    assert [(each.cause, each.disowned) for each in bench.failures()] == [(cause, False)]
    assert bench.described() == bench.heads() == []


@pytest.mark.parametrize(
    ("fault", "cause", "reason"),
    [
        ("cut", Cause.CUT, "incomplete"),
        ("stall", Cause.CUT, "incomplete"),
        ("incomplete", Cause.CUT, "incomplete"),
        ("corrupt", Cause.UNREADABLE, "bad-hash"),
        ("forged", Cause.SIGNATURE, "bad-signature"),
    ],
)
def test_a_bad_export_sends_no_page_and_is_dead_lettered(bench, monkeypatch, fault, cause, reason):
    monkeypatch.setattr(paging, "PAGE_BYTES", 500)
    bench.net.fault(bench.pds, fault)
    bench.net.fault(bench.pds, "missing", method="getBlocks", status=501)
    bench.job(bench.did, JobKind.EXPORT)
    bench.run()
    assert bench.pages() == []
    assert [failure.cause for failure in bench.failures()] == [cause]
    assert [(letter.subject, letter.reason) for letter in bench.letters()] == [(bench.did, reason)]
    bench.advance(2 * 86400 + 1)
    assert bench.rows() == []


@pytest.mark.parametrize(
    ("trouble", "cause"), [(Trouble.TOO_LARGE, Cause.UNREADABLE), (Trouble.PRIVATE, Cause.OTHER)]
)
def test_what_our_own_limits_refuse_bans_nothing(bench, trouble, cause):
    bench.job(bench.did, JobKind.EXPORT)
    [attempt] = bench.take()
    bench.finish(attempt, Failure(attempt.url, trouble, "over the line"))
    [failure] = bench.failures()
    assert (failure.cause, "over the line" in failure.detail) == (cause, True)
    assert bench.view(bench.pds) is None


def test_unreadable_records_cost_only_themselves_and_a_few_letters(bench):
    bad = {bench.net.write_unreadable(bench.did) for _ in range(paging.MAX_BAD_RECORDS + 5)}
    bench.job(bench.did, JobKind.EXPORT)
    bench.run()
    [page], letters = bench.pages(), bench.letters()
    assert {path for path, text in zip(page.paths, page.records, strict=True) if not text} == bad
    assert len(page.paths) == 30 + len(bad)
    assert len(letters) == paging.MAX_BAD_RECORDS + 1
    assert min(bad) in letters[0].detail
    assert letters[-1].detail.startswith("5 more")


@pytest.mark.parametrize(
    "patterns", [(), ("app.bsky.feed.like",), ("app.bsky.graph.*",), ("a.b.c",)]
)
def test_pages_tile_the_key_space_and_hold_what_the_filter_wants(bench, monkeypatch, patterns):
    monkeypatch.setattr(paging, "PAGE_BYTES", 600)
    wanted = Filter(patterns=patterns)
    bench.job(bench.did, JobKind.EXPORT, filter=wanted)
    bench.run()
    pages, truth = bench.pages(), bench.net.truth(bench.did)
    assert [page.number for page in pages] == list(range(len(pages)))
    assert ["", *(page.upto for page in pages)] == [*(page.after for page in pages), None]
    assert all(p.after < path <= (p.upto or path) for p in pages for path in p.paths)
    paths = [path for page in pages for path in page.paths]
    assert paths == [path for path in sorted(truth.cids) if wanted.wants(path.split("/")[0])]
    assert pages[-1].collections == sorted(truth.collections)
    assert len(pages) > 5 or patterns


def test_an_empty_repo_has_one_page(bench):
    bench.job(bench.net.create_account(), JobKind.EXPORT)
    bench.run()
    assert [(page.after, page.upto, page.paths) for page in bench.pages()] == [("", None, [])]


def test_an_export_from_the_far_future_or_of_another_repo_is_refused(bench):
    car, key = bench.net.export(bench.did), signing_key(bench.net, bench.did)
    good = paging.ExportSpec(did=bench.did, job=1, key=key, filter=Filter(), now=bench.now)
    assert paging.verify(good, car)[1].fault is None
    assert paging.verify(good.model_copy(update={"now": 1e9}), car)[1].fault == "future-rev"
    assert paging.verify(good.model_copy(update={"did": "did:plc:x"}), car)[1].fault == "bad-commit"
    assert paging.verify(good, b"")[1].fault == "incomplete"


def test_a_repeated_job_keeps_its_place_and_its_request(bench):
    job = bench.job(bench.did)
    [attempt] = bench.take()
    bench.tell(job)
    assert bench.take() == []
    bench.finish(attempt)
    assert len(bench.described()) == 1


def test_a_superseded_export_sends_nothing_and_is_not_fetched_twice_at_once(bench):
    bench.job(bench.did, JobKind.EXPORT)
    [old] = bench.take()
    new = bench.job(bench.did, JobKind.EXPORT)
    bench.cluster.now += 5
    assert bench.take() == []
    assert old.withdrawn
    bench.finish(old)
    bench.run()
    assert [page.job for page in bench.pages()] == [new.id]


def test_an_export_cancelled_between_pages_sends_no_more(bench, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 600)
    job = bench.job(bench.did, JobKind.EXPORT)
    [attempt] = bench.take()
    pages, report = paging.verify(spec_for(attempt, bench.now), bench.net.export(bench.did))

    def send(*what):
        return bench.submit(
            attempt.partition, lambda s: send_pages(s, bench.hosts.context, attempt, *what)
        )

    assert send(pages[:1], None)
    bench.tell(order(Cancel, job))
    bench.cluster.settle()
    assert not send(pages[1:], report)
    assert len(bench.pages()) == 1
    assert bench.failures() == bench.rows() == []


def test_a_cancel_of_an_earlier_id_is_ignored(bench):
    old, new = bench.job(bench.did), bench.job(bench.did)
    bench.tell(order(Cancel, old))
    bench.run()
    assert [each.job for each in bench.described()] == [new.id]


def test_a_job_on_the_wrong_partition_goes_to_its_hosts_partition(bench):
    job = bench.job(bench.did)
    bench.cluster.feed("jobs", None, job, partition=bench.partition_of(elsewhere(bench)))
    bench.run()
    assert [attempt.partition for attempt in bench.attempts] == [bench.partition_of(bench.pds)]


def test_a_redirect_is_made_by_the_targets_partition_and_charged_to_the_target(bench):
    front = elsewhere(bench)
    bench.net.fault(front, "redirect", to=bench.pds)
    bench.net.fault(bench.pds, "status", status=429, count=1)
    bench.job(bench.did, JobKind.EXPORT, host=front.url)
    bench.advance(59)
    assert (bench.view(front), bench.view(bench.pds).state) == (None, "paused")
    bench.advance(2)
    assert len(bench.pages()) == 1
    for attempt in bench.asked("getRepo", bench.pds):
        assert (attempt.partition, attempt.via) == (
            bench.partition_of(bench.pds),
            bench.attempts[0].url,
        )
    bench.advance(2000)
    assert bench.rows() == []


def test_a_listing_that_is_redirected_keeps_its_cursor_with_its_own_host(bench):
    front = elsewhere(bench)
    bench.net.fault(front, "redirect", to=bench.pds, status=301)
    bench.configure(front)
    bench.run()
    assert bench.found(front) == [bench.did]
    assert bench.listing(front).passes == 1


@pytest.mark.parametrize("kind", PLAIN_KINDS)
@pytest.mark.parametrize("status", [401, 404, 500, 501])
def test_a_job_ends_when_the_host_lists_another_repo_and_fails_for_that_too(bench, kind, status):
    bench.job(bench.net.create_account(pds=1), kind, host=bench.pds.url)
    for _ in range(20):
        for attempt in bench.take():
            code = status if attempt.work.witness else 500
            bench.finish(attempt, None if attempt.method == "listRepos" else Reply("", code))
    assert len(bench.asked("listRepos")) == 1
    assert [each.disowned for each in bench.failures()] == [False]


@pytest.mark.parametrize("backfill", ["export", "ranges"])
@pytest.mark.parametrize(
    ("priority", "hurries", "awaited"),
    [
        (Priority.HAND, 0, False),
        (Priority.HAND, 1, True),
        (Priority.BULK, 1, False),
        (Priority.BULK, 2, True),
    ],
)
def test_a_job_is_urgent_once_it_is_hurried_at_the_top_priority(
    bench, monkeypatch, backfill, priority, hurries, awaited
):
    bench.configure(ways={"backfill": backfill})
    job = bench.job(bench.did, JobKind.EXPORT, priority=priority)
    for _ in range(hurries):
        bench.tell(order(Hurry, job, priority=Priority.HAND))
    bench.cluster.settle()
    urgent, submit = [], bench.submit

    def watched(partition, work):
        return submit(partition, lambda step: (work(step), urgent.append(step.urgent))[0])

    monkeypatch.setattr(bench, "submit", watched)
    bench.run()
    assert bench.pages()
    assert set(urgent) == {awaited}


def test_hurry_and_cancel_follow_a_redirect(bench):
    front = elsewhere(bench)
    bench.net.fault(front, "redirect", to=bench.pds)
    job = bench.job(bench.did, host=front.url)
    bench.finish(*bench.take())
    bench.tell(order(Hurry, job, priority=Priority.HAND))
    [attempt] = bench.take()
    assert attempt.work.priority is Priority.HAND
    bench.tell(order(Cancel, job))
    bench.take()
    bench.finish(attempt)
    assert bench.described() == bench.rows() == []


@pytest.mark.parametrize(
    ("to", "said"),
    [
        ("https://pds0.sim.test", "over 5 redirects"),
        ("http://pds1.sim.test", "away from HTTPS"),
        ("ftp://pds1.sim.test", "unusable"),
    ],
)
def test_a_bad_redirect_fails_the_job(bench, to, said):
    bench.net.fault(bench.pds, "redirect", to=to)
    bench.job(bench.did)
    bench.run()
    [failure] = bench.failures()
    assert (failure.cause, said in failure.detail) == (Cause.OTHER, True)
