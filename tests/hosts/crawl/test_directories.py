"""Discovery by `listReposByCollection` alone."""

import pytest

from streams.hosts.crawl import directories
from streams.messages import CollectionSeen, Sweep
from streams.scope import Mode
from tests.hosts.harness import Bench

NOTE = "com.example.note"


@pytest.fixture
def bench():
    bench = Bench(relays=3, page_size=2)
    bench.net.populate(5, 20)
    bench.users = [user(bench) for _ in range(5)]
    return bench


def user(bench, collection=NOTE):
    return bench.net.create_account(records={f"{collection}/a": {"text": "a"}})


def configure(bench, *named, signal=NOTE, discovery="directory"):
    ways = {"discovery": discovery, "directories": [each.url for each in named]}
    bench.configure(bench.net.relay, mode=Mode.SIGNAL, signals=[signal], ways=ways)
    bench.run()


@pytest.mark.parametrize("kind", ["exact", "collectiondir", "lightrail"])
def test_each_pass_finds_all_users_whatever_the_cursor_and_nobody_else_is_listed(bench, kind):
    bench.net.relay.directory = kind
    configure(bench)
    assert sorted(bench.found()) == sorted(bench.users)
    bench.announced.clear()
    bench.users += [user(bench) for _ in range(4)]
    bench.tell(Sweep(reason="test", at=bench.now + 1))
    bench.run()
    assert sorted(bench.found()) == sorted(bench.users)
    assert {attempt.method for attempt in bench.attempts} == {"listReposByCollection"}
    assert bench.problems() == {}


def test_named_directories_replace_the_source_and_fill_each_others_gaps(bench):
    source, first, second = bench.net.relays
    bench.net.miss_repo(bench.users[0], first)
    bench.net.miss_repo(bench.users[1], second)
    configure(bench, first, second)
    assert set(bench.found()) == set(bench.users)
    assert source.requests == []


def test_a_prefix_learns_its_collections_up_to_a_limit(bench, monkeypatch):
    monkeypatch.setattr(directories, "MAX_SEEN_COLLECTIONS", 2)
    configure(bench, signal="com.example.*")
    assert bench.attempts == []
    for name in (NOTE, "org.other.note", NOTE, "com.example.a", "com.example.b"):
        bench.tell(CollectionSeen(collection=name))
    bench.run()
    assert sorted(bench.found()) == sorted(bench.users)
    assert {each.params["collection"] for each in bench.net.relay.requests} == {
        NOTE,
        "com.example.a",
    }
    assert list(bench.problems()) == ["too-many-collections"]


def test_it_is_a_problem_only_while_no_directory_serves_the_method(bench):
    _, first, second = bench.net.relays
    first.serves_by_collection = False
    configure(bench, first, second)
    assert bench.problems() == {}
    second.serves_by_collection = False
    bench.advance(3601)
    problem = bench.problems()["no-directory"]
    assert "No directory serves" in problem.message
    assert "--discovery crawl" in problem.remedy
    first.serves_by_collection = True
    bench.advance(3601)
    assert bench.problems() == {}


def test_the_problem_follows_the_way_of_discovery_and_leaves_no_row(bench):
    bench.net.relay.serves_by_collection = False
    configure(bench, discovery="crawl")
    assert bench.problems() == {}
    configure(bench)
    assert list(bench.problems()) == ["no-directory"]
    configure(bench, discovery="crawl")
    assert bench.problems() == {}
    assert [key for key in bench.rows() if key.startswith(b"directory-fault")] == []


@pytest.mark.parametrize("status", [500, 503, 403])
def test_a_directory_that_fails_is_a_problem_after_a_while(bench, status):
    fault = bench.net.fault(bench.net.relay, "status", status=status)
    configure(bench)
    assert bench.problems() == {}
    bench.advance(60)
    assert "No directory answers" in bench.problems()["no-directory"].message
    fault.clear()
    bench.advance(3700)
    assert (bench.problems(), set(bench.found())) == ({}, set(bench.users))
