"""Discovery by a directory, backfills by ranges, and what other roles are told for them."""

import pytest

from streams import messages as m
from tests.repos.stage import LIKE, NOTE, POST, Stage

HOUR = 3600


@pytest.fixture
def stage():
    stage = Stage()
    ways = {"discovery": "directory", "backfill": "ranges"}
    stage.configure(ways, mode="signal", signals=["com.example.*"], collections=[NOTE])
    return stage


def account(stage, *collections):
    did = stage.net.create_account(records={f"{name}/a": {} for name in collections})
    stage.frames()
    return did


def name(stage, did):
    stage.list(did, stage.net.relay, rev="", head="", active=True)


def told(stage):
    return stage.cluster.decoded("firehose-commands", m.Follow, m.FollowsSent)


def test_the_signal_check_keeps_the_collection_index_whole_at_no_further_cost(stage):
    did = account(stage, NOTE, POST)
    name(stage, did)
    stage.run(5)
    assert [job.kind for job in stage.jobs()] == ["describe", "export"]
    assert stage.holders(POST).items == stage.holders(NOTE).items == [did]


def test_collections_are_asked_for_again_if_the_ranges_are_of_a_later_commit(stage):
    did = account(stage, NOTE, POST)
    name(stage, did)
    stage.resolve(did)
    stage.answer(did)
    stage.net.write(did, {f"{LIKE}/a": {}, f"{POST}/a": None})
    stage.run(1)
    assert (stage.holders(POST).items, stage.holders(LIKE).items) == ([], [did])


def test_naming_the_same_repos_again_writes_and_asks_nothing(stage):
    dids = [account(stage, NOTE), account(stage, POST)]
    for did in dids:
        name(stage, did)
    stage.run(1)
    rows, asked = stage.cluster.table("repos").rows, len(stage.asked.log)
    for did in dids:
        name(stage, did)
    assert (stage.cluster.table("repos").rows, len(stage.asked.log)) == (rows, asked)


def test_a_dead_entry_is_checked_less_and_less_often_and_is_found_if_it_returns(stage):
    did = account(stage, NOTE)
    stage.net.deactivate(did)
    for hour in range(40):
        if hour == 24:
            assert 5 <= len(stage.jobs()) <= 8
            stage.net.activate(did)
        stage.frames()
        name(stage, did)
        stage.run(1)
        stage.wait(HOUR)
    assert stage.view(did).state == "active"


def test_a_repo_that_a_directory_named_is_swept_by_head_checks(stage):
    did = account(stage, NOTE)
    name(stage, did)
    stage.run(1)
    stage.net.write(did, {f"{NOTE}/lost": {}})
    stage.frames()
    stage.wait(HOUR)
    stage.run(5)
    stage.assert_true_copy(collections=[NOTE])


def test_each_collection_under_a_signals_prefix_is_told_once(stage):
    for did in [account(stage, NOTE, POST), account(stage, NOTE, "com.example.other")]:
        name(stage, did)
        stage.run(1)
    stage.net.write(did, {"com.example.third/a": {}})
    stage.deliver()
    seen = stage.cluster.decoded("hosts-commands", m.CollectionSeen)
    assert [each.collection for each in seen] == [NOTE, "com.example.other", "com.example.third"]


def test_all_tracked_repos_are_named_to_firehose_and_then_each_change(stage, monkeypatch):
    monkeypatch.setattr("streams.runtime.api.scans.SLICE", 2)
    dids = sorted(stage.synced() for _ in range(3))
    assert told(stage) == []
    stage.configure({"drop_unwanted": True})
    sent = m.FollowsSent(partition=0, version=stage.config.version)
    assert told(stage) == [m.Follow(dids=dids[:2]), m.Follow(dids=dids[2:]), sent]
    stage.send("repos-commands", m.Untrack(did=dids[0]))
    stage.send("repos-commands", m.Track(did=dids[0]))
    assert [(each.wanted, each.confirm) for each in told(stage)] == [(False, False), (True, True)]


@pytest.mark.parametrize("late", [False, True])
def test_a_backfill_waits_for_firehose_or_is_followed_by_a_head_check(stage, late):
    stage.configure({"drop_unwanted": True, "backfill": "export"})
    did = account(stage, NOTE)
    stage.send("repos-commands", m.Track(did=did))
    stage.run(5 if late else 1)
    assert len(stage.jobs()) == late
    stage.send("repos-commands", m.Following(did=did, partition=0))
    stage.run(1)
    assert [job.kind for job in stage.jobs()] == ["export", "head"][: 1 + late]
