"""The hint of a writer who waits for a rev, and `synced_rev`, which tells that it is there."""

import pytest

from streams.messages import Hurry, Priority, Resync, Track
from tests.repos.handlers.test_hints import JETSTREAM, write
from tests.repos.stage import NOTE, POST


def hinted(stage):
    stage.configure(JETSTREAM, collections=[NOTE])
    return stage.synced()


@pytest.fixture
def urgent(monkeypatch):
    """For each step that sent something, whether it was urgent."""
    steps = []
    monkeypatch.setattr(
        "streams.runtime.api.step.Step.committed",
        lambda step, *_: step.outputs and steps.append(step.urgent),
    )
    return steps


def hurries(stage):
    return [(each.id, each.priority) for each in stage.asked.log if isinstance(each, Hurry)]


def test_every_hop_of_a_writer_s_read_is_urgent_and_hosts_is_told(stage, urgent):
    did = hinted(stage)
    write(stage, did, f"{NOTE}/a", hinted=False)
    urgent.clear()
    stage.hint(did, kind="wait")
    [job] = stage.jobs()
    assert (job.priority, hurries(stage)) == (Priority.HAND, [(job.id, Priority.HAND)])
    stage.answer(did)
    assert urgent == [True, True]


def test_a_bulk_read_under_way_is_raised_and_then_called_awaited(stage, urgent):
    stage.configure(JETSTREAM, collections=[NOTE])
    did = stage.net.create_account(records=3)
    stage.list(did)
    stage.resolve(did)
    [job] = stage.jobs()
    urgent.clear()
    stage.hint(did, kind="wait")
    assert (job.priority, hurries(stage)) == (Priority.BULK, [(job.id, Priority.HAND)] * 2)
    stage.answer(did)
    assert urgent == [True, True]


def test_repos_that_are_added_or_resynced_by_hand_stay_bulk_work(stage, urgent):
    stage.configure(JETSTREAM, mode="manual")
    did = stage.net.create_account(records=3)
    for order in (Track, Resync):
        stage.send("repos-commands", order(did=did))
        stage.run(5)
    assert [job.priority for job in stage.jobs("export")] == [Priority.HAND] * 2
    assert (set(urgent), hurries(stage)) == ({False}, [])


def test_under_hints_all_that_is_wanted_is_read_at_once_however_often(stage):
    did = hinted(stage)
    for number in range(8):
        write(stage, did, f"{NOTE}/{number}", hinted=False)
        stage.hint(did, kind="wait")
        stage.run(1)
        assert stage.view(did).synced_rev == stage.net.truth(did).rev
    written = [event["record"] for event in stage.events if event["type"] == "record"]
    assert [(each["live"], "repair" in each) for each in written] == [(True, False)] * 8


def test_a_range_of_some_paths_does_not_vouch_for_its_rev(stage):
    did = hinted(stage)
    before = stage.view(did).synced_rev
    write(stage, did, f"{NOTE}/lost", hinted=False)
    write(stage, did, f"{NOTE}/hinted")
    stage.answer(did)
    assert (stage.view(did).rev, stage.view(did).synced_rev) == (stage.net.truth(did).rev, before)


def test_a_rev_that_wrote_nothing_wanted_is_reached_and_then_asks_for_no_more(stage):
    did = hinted(stage)
    write(stage, did, f"{POST}/unwanted", hinted=False)
    stage.hint(did, kind="wait")
    stage.answer(did)
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    jobs = len(stage.jobs())
    stage.hint(did, kind="wait")
    assert len(stage.jobs()) == jobs


def test_on_the_firehose_the_pds_is_asked_only_if_the_frame_does_not_come(stage):
    did = stage.synced()
    stage.net.create(did)
    stage.hint(did, kind="wait")
    stage.deliver()
    stage.run()
    assert (stage.view(did).synced_rev, stage.jobs()) == (stage.net.truth(did).rev, [])
    write(stage, did, f"{NOTE}/lost", hinted=False)
    stage.hint(did, kind="wait")
    stage.run()
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    stage.assert_true_copy()


def test_without_backfill_the_write_that_is_waited_for_is_not_history(stage):
    stage.configure({"backfill": "none"}, mode="manual")
    did = stage.net.create_account(records=3)
    stage.wait(60)
    path = stage.net.create(did, NOTE)
    stage.frames()
    stage.wait(5)
    stage.send("repos-commands", Track(did=did))
    stage.hint(did, kind="wait")
    stage.run()
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    assert stage.changes() == [("create", path)]
