"""However input is shaped, a step passes its limit by one commit or one window at most."""

import pytest

from streams import messages as m
from streams.atproto.limits import MAX_COMMIT_RECORDS_BYTES
from streams.repos.model.repo import REPOS
from streams.repos.tables import records
from streams.runtime.api.step import MAX_BYTES
from streams.runtime.engine.executor import Executor
from tests.repos.stage import NOTE


@pytest.fixture
def steps(monkeypatch):
    """The size and writes of each step."""
    seen, run = [], Executor.run

    def note(executor, step, *args, **more):
        run(executor, step, *args, **more)
        seen.append((step.size, step.writes))

    monkeypatch.setattr(Executor, "run", note)
    return seen


def share_one_block(stage, did, name, paths, text):
    stage.net.write(
        did, {f"{NOTE}/{name}-{n}": {"$type": NOTE, "text": text} for n in range(paths)}
    )


def row(stage, did):
    return REPOS.get(stage.cluster.table("repos"), did)


def test_held_frames_whose_paths_share_blocks_are_applied_over_many_steps(stage, steps):
    did = stage.synced()
    for number in range(13):
        share_one_block(stage, did, number, 100, "x" * 20_000)
    first, *rest = stage.frames()
    stage.deliver(rest)
    assert stage.view(did).held == 12
    stage.deliver([first])
    assert sum(size for size, _ in steps) > 26_000_000
    assert max(size for size, _ in steps) < MAX_BYTES + 2_100_000
    assert stage.jobs() == []
    stage.assert_true_copy()


@pytest.fixture
def draining(stage, monkeypatch):
    """A repo with one step of its drain done, and several to come."""
    did = stage.synced()
    for _ in range(40):
        stage.net.create(did)
    first, *rest = stage.frames()
    stage.deliver(rest)
    monkeypatch.setattr("streams.runtime.api.step.MAX_WRITES", 20)
    stage.cluster.feed("frames", did, first)
    stage.cluster.step("repos")
    assert 20 < stage.view(did).held < 39
    assert "its held frames to be applied" in stage.view(did).waiting_for
    return did


def assert_applied_in_order(stage, commits):
    revs = [event["record"]["rev"] for event in stage.events if event["type"] == "record"]
    assert (len(revs), revs) == (commits, sorted(revs))
    stage.assert_true_copy()


def test_new_frames_wait_behind_a_drain(stage, draining):
    stage.net.create(draining)
    stage.net.sync(draining)
    for frame in stage.frames():
        stage.cluster.feed("frames", draining, frame)
    held = stage.view(draining).held
    stage.cluster.step("repos")
    assert stage.view(draining).held == held + 2
    stage.wait(0)
    assert stage.jobs() == []
    assert_applied_in_order(stage, 41)


def test_a_drain_goes_on_after_a_crash_and_outlasts_the_grace_period(stage, draining):
    stage.cluster.now += stage.settings.grace * 2
    stage.cluster.step("repos", lose=True)
    stage.wait(0)
    assert stage.jobs() == []
    assert_applied_in_order(stage, 40)


def test_a_new_key_during_a_drain_costs_no_frame(stage, draining):
    stage.net.rotate_key(draining)
    stage.net.create(draining)
    for frame in stage.frames():
        stage.cluster.feed("frames", draining, frame)
    stage.cluster.step("repos")
    (lookup,) = stage.cluster.decoded("lookups", m.Lookup)
    stage.asked.lookups[draining] = lookup
    stage.resolve_in_one_step(draining)
    assert row(stage, draining).draining
    stage.wait(0)
    assert (stage.jobs(), stage.refusals()) == ([], [])
    assert_applied_in_order(stage, 41)


def test_an_export_asked_for_during_a_drain_takes_over_from_it(stage, draining):
    stage.cluster.feed("repos-commands", draining, m.Resync(did=draining))
    stage.cluster.step("repos")
    stage.run()
    assert len(stage.jobs("export")) == 1
    assert_applied_in_order(stage, 40)


def test_a_commit_too_large_as_json_comes_by_an_export(stage, steps):
    did = stage.synced()
    share_one_block(stage, did, "big", 20, "\0" * (MAX_COMMIT_RECORDS_BYTES // 110))
    stage.page_records = 1
    stage.run()
    assert stage.refusals() == ["too-large"]
    assert max(size for size, _ in steps) < MAX_BYTES + 1_000_000
    stage.assert_true_copy()


def test_a_full_step_folds_no_deltas(stage, monkeypatch):
    did = stage.synced()
    monkeypatch.setattr(records, "FOLD_ODDS", 1)
    monkeypatch.setattr("streams.runtime.api.step.MAX_WRITES", 5)
    share_one_block(stage, did, "many", 50, "x")
    stage.deliver()
    assert len(list(stage.cluster.table("repos").scan(b"delta/"))) > 40
    stage.assert_true_copy()


def test_many_excludes_at_once_are_applied_over_many_steps(stage, steps, monkeypatch):
    dids = [stage.synced(records=1) for _ in range(20)]
    monkeypatch.setattr("streams.runtime.api.step.MAX_WRITES", 20)
    steps.clear()
    stage.configure(excludes=dids)
    assert {stage.view(did).state for did in dids} == {"excluded"}
    assert max(writes for _, writes in steps) < 45
