"""The comparison with the topic and what follows from it, with no broker."""

import pytest

from streams import messages as m
from streams.atproto.data.cid import CBOR_PREFIX, cid_text
from streams.repos.audit import mend, topic_copy
from streams.runtime.testing import MemoryTable
from streams.simulator.fold import Fold
from tests.repos.stage import POST, Stage


def lose(stage, events):
    """Have the topic hold just `events`, compare, and return how many steps that took."""
    own, topic = mend.events_topic(stage.settings), MemoryTable()
    stage.fold = Fold()
    for event in events:
        stage.fold.add(event.key, event.value)
        topic.write(dict([own.summarize(event.key, event.value)]))
    cursor, steps = "", 0
    while cursor is not None:
        cursor = stage.cluster.submit("repos", lambda step, at=cursor: own.mend(step, topic, at))
        steps += 1
    return steps


def problems(stage):
    items = stage.cluster.query("repos", "problems").items
    return [each.count for each in items if each.kind == "lost-writes"]


def test_any_lost_tail_is_mended_with_no_change_twice():
    def history():
        stage = Stage()
        first, doomed = stage.synced(), stage.synced()
        stage.net.write(first, {f"{POST}/a": {"n": 1}, f"{POST}/b": {"n": 1}})
        stage.net.write(first, {f"{POST}/a": None, f"{POST}/b": {"n": 2}})
        stage.net.delete_account(doomed)
        stage.run()
        return stage, first, stage.cluster.messages("events")

    for kept in range(len(history()[2])):
        stage, first, events = history()
        lose(stage, events[:kept])
        stage.run()
        stage.assert_true_copy()
        assert first in stage.fold.synced
        assert problems(stage) == []


def test_only_the_repos_that_differ_are_fetched_and_the_status_counts_them(stage):
    stage.synced()
    did = stage.synced()
    events = stage.cluster.messages("events")
    lose(stage, events)
    assert problems(stage) == []
    stage.net.write(did, {f"{POST}/a": {"n": 1}})
    stage.deliver()
    lose(stage, events)
    stage.wait(5)
    assert problems(stage) == [1]
    stage.run()
    assert [job.did for job in stage.jobs("export")] == [did]
    assert problems(stage) == []


def test_a_table_that_has_lost_everything_takes_the_topic_as_it_is(stage):
    did = stage.synced()
    fresh = Stage()
    fresh.net, fresh.fold = stage.net, stage.fold
    stage.net.write(did, {f"{POST}/a": {"n": 1}})
    lose(fresh, stage.cluster.messages("events"))
    fresh.run()
    fresh.assert_true_copy()
    assert fresh.changes() == [("create", f"{POST}/a")]


def test_a_large_repo_is_compared_over_several_steps(stage, monkeypatch):
    monkeypatch.setattr(mend, "STEP_RECORDS", 100)
    monkeypatch.setattr(topic_copy, "WINDOW_RECORDS", 40)
    stage.synced(records=300)
    assert lose(stage, stage.cluster.messages("events")[::2]) > 3
    stage.run()
    stage.assert_true_copy()


def test_a_correction_mends_records_and_the_identity_event(stage):
    did = stage.synced()
    path, stray = next(iter(stage.fold.records[did])), f"{POST}/stray"
    cid = cid_text(CBOR_PREFIX + bytes(32))
    del stage.fold.records[did][path], stage.fold.identities[did]
    stage.fold.records[did][stray] = cid, None
    stage.send("repos-commands", m.Correct(did=did, records={path: None, stray: cid}, announced=""))
    stage.run()
    stage.assert_true_copy()
    assert sorted(stage.changes()) == [("create", path), ("delete", stray)]


@pytest.mark.parametrize(
    ("key", "value"),
    [(b"\0", None), (b"\xff", b"{}"), (b"at://did:web:a.com/x", b"{}"), (b"did:web:a.com", b"[")],
)
def test_records_that_standpipe_cannot_have_written_are_passed_over(key, value):
    assert topic_copy.summarize(key, value) is None
