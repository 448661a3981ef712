"""Reads by `getRecord` and `getBlocks`, and how they take turns with `getRepo`."""

from functools import partial

import pytest

from streams.hosts.export import paging
from streams.hosts.model import range_read
from streams.messages import Cause, JobKind
from streams.scope import Filter, Mode
from streams.simulator.model.hosts import RateLimit
from streams.simulator.model.profiles import MIXED
from tests.hosts.harness import Bench

NOTE = "com.example.note"
WANTED = Filter(patterns=[NOTE])


def bench_with(notes, others=300, backfill="ranges", profile="default", **settings):
    bench = Bench(**settings)
    bench.pds = bench.net.pdses[0]
    bench.net.set_profile(bench.pds, profile)
    [bench.did] = bench.net.populate(1, others, pds=bench.pds)
    bench.net.write(bench.did, {f"{NOTE}/{n:04}": {"text": str(n)} for n in range(notes)})
    bench.configure(mode=Mode.MANUAL, ways={"backfill": backfill})
    return bench


def read(bench, seconds=0):
    bench.job(bench.did, JobKind.EXPORT, filter=WANTED)
    bench.advance(seconds)
    return bench.pages()


def assert_whole(bench, pages):
    truth = bench.net.truth(bench.did)
    assert {page.commit for page in pages} == {truth.commit}
    assert [page.after for page in pages] == ["", *(page.upto for page in pages[:-1])]
    assert pages[-1].upto is None
    paths = [path for page in pages for path in page.paths]
    assert paths == sorted(path for path in truth.cids if path.startswith(NOTE))


@pytest.mark.parametrize("profile", MIXED)
def test_ranges_give_the_pages_that_an_export_gives(profile, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 2000)
    bench = bench_with(150, profile=profile)
    ranged = read(bench)
    assert bench.asked("getRepo") == []
    bench.configure(mode=Mode.MANUAL, ways={"backfill": "export"})
    bench.cluster.settle()
    exported = read(bench)
    assert_whole(bench, ranged)
    assert len(ranged) > 3
    assert [(p.paths, p.cids, p.records) for p in ranged] == [
        (p.paths, p.cids, p.records) for p in exported
    ]
    assert (ranged[-1].partial, exported[-1].partial) == (True, profile == "bridgy-fed")


@pytest.mark.parametrize(
    ("notes", "others", "exports"), [(5, 3000, 0), (20, 10, 1), (1500, 300, 1), (0, 3000, 0)]
)
def test_auto_takes_the_cheaper_way(notes, others, exports):
    bench = bench_with(notes, others, backfill="auto")
    assert_whole(bench, read(bench))
    assert len(bench.asked("getRepo")) == exports
    assert len(bench.attempts) <= 6


@pytest.mark.parametrize("profile", ["reference", "rsky", "cirrus", "bridgy-fed"])
def test_writes_during_the_walk_give_one_later_commit(profile):
    bench = bench_with(150, profile=profile)
    write = partial(bench.net.create, bench.did, NOTE)
    bench.net.fault(bench.pds, "race", method="getBlocks", after=1, count=3, action=write)
    pages = read(bench)
    assert len({page.commit for page in pages}) == 1
    paths = [path for page in pages for path in page.paths]
    notes = sorted(path for path in bench.net.truth(bench.did).cids if path.startswith(NOTE))
    assert paths == notes[: len(paths)]
    assert len(paths) >= 150
    assert (pages[-1].damage, bench.failures(), bench.asked("getRepo")) == ("", [], [])


def test_a_repo_that_outruns_the_walk_is_exported():
    bench = bench_with(20)

    def rewrite():
        stamp = len(bench.attempts)
        bench.net.write(bench.did, {f"{NOTE}/{n:04}": {"text": f"{n} {stamp}"} for n in range(20)})

    bench.net.fault(bench.pds, "race", method="getBlocks", action=rewrite)
    assert_whole(bench, read(bench))
    assert len(bench.asked("getRepo")) == 1


def test_a_limit_on_urls_is_learnt_once_for_the_host():
    bench = bench_with(200)
    bench.pds.max_url_length = 2000
    assert_whole(bench, read(bench))
    refused = sum(each.status == 431 for each in bench.pds.requests)
    assert_whole(bench, read(bench))
    assert 0 < refused == sum(each.status == 431 for each in bench.pds.requests)


def test_each_request_of_a_walk_keeps_to_the_hosts_budget():
    bench = bench_with(200)
    bench.pds.rate_limit = RateLimit(limit=3, window=10)
    assert_whole(bench, read(bench, 120))
    assert {each.status for each in bench.pds.requests} == {200}
    assert len(bench.pds.requests) > 6


def test_a_walk_begins_again_after_a_crash():
    bench = bench_with(150)
    bench.job(bench.did, JobKind.EXPORT, filter=WANTED)
    for _ in range(3):
        bench.finish(*bench.take())
    bench.restart()
    bench.run()
    assert_whole(bench, bench.pages())


@pytest.mark.parametrize(
    ("method", "fault", "cause"),
    [("getRecord", "forged", Cause.SIGNATURE), ("getBlocks", "corrupt", Cause.CUT)],
)
def test_what_is_not_proven_gives_no_page(method, fault, cause):
    bench = bench_with(50)
    bench.net.fault(bench.pds, fault, method=method)
    for lacking in ("getRepo", "getLatestCommit"):
        bench.net.fault(bench.pds, "missing", method=lacking, status=501)
    assert read(bench) == []
    assert [failure.cause for failure in bench.failures()] == [cause]


def test_a_lost_record_is_a_cid_without_a_value():
    bench = bench_with(50)
    bench.net.lose_block(bench.did, f"{NOTE}/0007")
    [page] = read(bench)
    assert_whole(bench, [page])
    assert [p for p, text in zip(page.paths, page.records, strict=True) if not text] == [
        f"{NOTE}/0007"
    ]
    assert "1 of its records" in page.damage


def test_no_page_speaks_of_the_keys_under_a_lost_node():
    bench = bench_with(150)
    bench.net.lose_block(bench.did, f"{NOTE}/0070", node=True)
    pages = read(bench)
    for path in (path for path in bench.net.truth(bench.did).cids if path.startswith(NOTE)):
        covering = [page for page in pages if page.after < path <= (page.upto or "~")]
        assert all(path in page.paths for page in covering)
        assert not covering or path != f"{NOTE}/0070"
    assert sum(len(page.paths) for page in pages) > 100
    assert "tree's nodes" in pages[-1].damage


def test_a_range_over_the_limit_of_an_export_is_refused():
    bench = bench_with(150, max_export_bytes=5000)
    bench.net.fault(bench.pds, "missing", method="getRepo", status=501)
    assert read(bench) == []
    assert "over the limit" in bench.failures()[0].detail


@pytest.mark.parametrize("count", [1, 3, 200])
@pytest.mark.parametrize("profile", MIXED)
def test_a_range_job_proves_each_path_present_or_absent(profile, count):
    bench = bench_with(100, profile=profile)
    paths = sorted(f"{NOTE}/{n // 2:04}{'' if n % 2 else 'x'}" for n in range(count))
    bench.job(bench.did, JobKind.RANGE, paths=paths)
    bench.run()
    pages, truth = bench.pages(), bench.net.truth(bench.did)
    assert [page.upto for page in pages] == paths
    assert [page.paths for page in pages] == [[p] if p in truth.cids else [] for p in paths]
    assert [page.final for page in pages] == [False] * (count - 1) + [True]
    assert len(bench.attempts) <= 15
    assert bench.asked("getRepo") == []


def test_a_hint_of_one_path_takes_one_request_and_passes_a_backlog():
    bench = bench_with(5, host_concurrency=1)
    for did in bench.net.populate(5, 5, pds=bench.pds):
        bench.job(did, JobKind.EXPORT)
    bench.job(bench.did, JobKind.RANGE, paths=[f"{NOTE}/0001"])
    bench.finish(*bench.take())
    assert [page.paths for page in bench.pages()] == [[f"{NOTE}/0001"]]


def test_with_no_way_the_job_is_unserved():
    bench = bench_with(5, backfill="export")
    for method in ("getRepo", range_read.GET_RECORD, range_read.GET_BLOCKS):
        bench.net.fault(bench.pds, "missing", method=method, status=501)
    assert read(bench) == []
    [failure] = bench.failures()
    assert (failure.unserved, failure.disowned) == (True, False)


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("getRepo", JobKind.EXPORT),
        ("describeRepo", JobKind.DESCRIBE),
        ("getRepoStatus", JobKind.HEAD),
        ("getLatestCommit", JobKind.HEAD),
    ],
)
def test_what_a_host_lacks_is_asked_for_once_an_hour(method, kind):
    bench = bench_with(5, 5, backfill="export")
    bench.net.fault(bench.pds, "missing", method=method, status=501)
    for _ in range(4):
        bench.job(bench.did, kind)
        bench.advance(1300)
    assert len(bench.pages() + bench.described() + bench.heads()) == 4
    assert len(bench.asked(method)) == 2


def test_a_walk_follows_a_redirect_to_the_host_that_has_the_repo():
    bench = bench_with(150)
    front = bench.net.pdses[1]
    bench.net.fault(front, "redirect", to=bench.pds)
    bench.job(bench.did, JobKind.EXPORT, host=front.url, filter=WANTED)
    bench.run()
    assert_whole(bench, bench.pages())
    assert len(front.requests) == 1
