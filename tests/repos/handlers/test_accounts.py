import pytest

from streams import messages as m
from tests.repos.stage import POST


def test_deactivation_is_announced_at_once_and_erases_nothing(stage):
    did = stage.synced({f"{POST}/a": {"text": "1"}})
    stage.net.deactivate(did)
    stage.deliver()
    assert stage.statuses() == ["deactivated"]
    assert stage.holders(POST).items == []
    stage.run()
    stage.net.activate(did)
    stage.run()
    assert (stage.statuses(), stage.changes()) == (["deactivated", "active"], [])
    assert stage.holders(POST).items == [did]
    assert stage.jobs("export") == []


def test_an_inactive_account_loses_its_job_and_is_fetched_on_return(stage):
    did = stage.net.create_account(records=3)
    stage.deliver()
    stage.resolve(did)
    stage.wait(1)
    stage.net.take_down(did)
    stage.deliver()
    assert did not in stage.asked.jobs
    stage.run()
    assert stage.changes() == []
    stage.net.activate(did)
    stage.run()
    stage.assert_true_copy()


def test_deletion_is_called_deactivation_until_the_resolved_pds_confirms_it(stage):
    did = stage.synced()
    stage.net.delete_account(did)
    stage.deliver()
    stage.answer(did)
    assert (stage.statuses(), stage.changes()) == (["deactivated"], [])
    assert stage.asked.lookups[did].fresh
    stage.resolve(did)
    stage.run()
    assert stage.statuses() == ["deactivated", "deleted"]
    assert [action for action, _ in stage.changes()] == ["delete"] * 3
    stage.assert_true_copy()


def test_a_false_report_of_deletion_erases_nothing(stage):
    did = stage.synced()
    stage.net.delete_account(did)
    report = stage.frames()
    stage.net.activate(did)
    stage.frames()
    stage.deliver(report)
    stage.run()
    assert stage.statuses() == ["deactivated", "active"]
    stage.assert_true_copy()


def test_not_found_at_a_former_pds_erases_nothing(stage):
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.migrate(did)
    stage.send("repos-commands", m.Resync(did=did))
    job = stage.asked.jobs.pop(did)
    stage.send("heads", m.Head(did=did, job=job.id, status="deleted"))
    stage.run()
    assert (stage.statuses(), stage.changes()) == ([], [])
    assert stage.view(did).pds == stage.net.truth(did).pds
    stage.assert_true_copy()


def test_an_unconfirmed_deletion_hides_and_waits(stage):
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.delete_account(did)
    stage.send("repos-commands", m.Resync(did=did))
    stage.answer(did)
    stage.fail_lookup(did)
    assert (stage.statuses(), stage.changes()) == (["deactivated"], [])
    stage.run()
    stage.assert_true_copy()


def test_a_tombstone_erases_the_account(stage):
    did = stage.synced()
    stage.net.tombstone(did)
    stage.run()
    assert (stage.statuses()[-1], stage.view(did).records) == ("deleted", 0)
    stage.assert_true_copy()


def test_erasing_a_large_account_lets_other_repos_through(stage, monkeypatch):
    monkeypatch.setattr("streams.repos.tables.records.WINDOW_CHUNKS", 1)
    large, other = stage.synced(records=1500), stage.synced()
    stage.net.delete_account(large)
    stage.deliver()
    stage.answer(large)
    stage.resolve_in_one_step(large)
    assert stage.view(large).status == "deleted"
    path = stage.net.create(other)
    stage.run()
    assert stage.changes().index(("create", path)) < 1500
    stage.assert_true_copy()


def test_an_account_that_returns_during_its_erasure_is_emitted_whole(stage, monkeypatch):
    monkeypatch.setattr("streams.repos.tables.records.WINDOW_CHUNKS", 1)
    did = stage.synced(records=3000)
    stage.net.delete_account(did)
    stage.deliver()
    stage.answer(did)
    stage.resolve_in_one_step(did)
    assert (stage.view(did).status, stage.view(did).records) == ("deleted", 3000)
    stage.net.activate(did)
    stage.run()
    created = len(stage.net.truth(did).cids)
    assert [action for action, _ in stage.changes()] == ["delete"] * 3000 + ["create"] * created
    stage.assert_true_copy()


@pytest.mark.parametrize("sign", ["create", "sync"])
def test_a_signed_frame_reactivates_an_account_once_its_pds_agrees(stage, sign):
    did = stage.synced()
    stage.net.deactivate(did)
    stage.run()
    with stage.net.frames("lost"):
        stage.net.activate(did)
    getattr(stage.net, sign)(did)
    stage.deliver()
    assert (stage.statuses(), stage.view(did).held) == (["deactivated"], 1)
    stage.run()
    assert stage.statuses() == ["deactivated", "active"]
    assert stage.jobs("export") == []
    stage.assert_true_copy()


def test_account_frames_from_a_second_relay_or_a_replay_repeat_no_event(stage):
    did = stage.synced()
    stage.net.deactivate(did)
    stage.wait(1)
    stage.net.activate(did)
    frames = stage.frames()
    stage.deliver(frames + frames)
    stage.run()
    stage.deliver(frames)
    stage.run()
    assert stage.statuses() == ["deactivated", "active"]


def test_a_clean_migration_fetches_nothing(stage):
    did = stage.synced()
    stage.net.migrate(did)
    path = stage.net.create(did)
    stage.run()
    assert stage.changes() == [("create", path)]
    assert [(job.kind, job.host) for job in stage.jobs()][-1] == ("head", stage.net.truth(did).pds)
    assert stage.jobs("export") == []
    stage.assert_true_copy()


def test_a_handle_is_announced_only_when_it_changes(stage):
    did = stage.synced()
    old = stage.net.truth(did).handle
    stage.send("identities", m.Handle(did=did, handle=old))
    new = stage.net.change_handle(did)
    stage.run()
    assert [event["identity"]["handle"] for event in stage.events] == [new]
    assert stage.cluster.query("repos", "handle", {"handle": new.upper()}).did == did
    assert stage.cluster.query("repos", "handle", {"handle": old}) is None
