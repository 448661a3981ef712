import pytest

from streams import messages as m
from streams import metrics
from tests.repos.stage import LIKE, POST, Stage


def test_a_commit_that_chains_is_emitted_live_with_no_request(stage):
    did = stage.synced({f"{POST}/a": {"text": "1"}, f"{POST}/b": {"text": "2"}})
    stage.net.write(did, {f"{POST}/a": {"text": "3"}, f"{POST}/b": None, f"{POST}/c": {"n": 4}})
    stage.deliver()
    assert sorted(stage.changes()) == [
        ("create", f"{POST}/c"),
        ("delete", f"{POST}/b"),
        ("update", f"{POST}/a"),
    ]
    assert all(event["record"]["live"] for event in stage.events)
    assert stage.asked.log == []
    stage.assert_true_copy()


def test_a_delete_is_followed_by_a_tombstone_that_can_stand_in_for_it(stage):
    did = stage.synced({f"{POST}/a": {"text": "1"}})
    rev = stage.net.write(did, {f"{POST}/a": None})
    stage.deliver()
    delete, tombstone = stage.cluster.messages("events")[-2:]
    assert delete.key == tombstone.key == f"at://{did}/{POST}/a".encode()
    assert b'"cid"' not in delete.value
    assert tombstone.value is None
    assert dict(tombstone.headers).items() >= {"rev": rev.encode(), "live": b"true"}.items()


def test_a_repeated_commit_is_emitted_once(stage):
    did = stage.synced()
    path = stage.net.create(did)
    frames = stage.frames()
    stage.deliver(frames + frames)
    assert stage.changes() == [("create", path)]
    assert stage.cluster.count(metrics.OUTCOMES, "commit", "duplicate") == 1


def test_a_gap_that_another_relay_fills_fetches_nothing(stage):
    did = stage.synced()
    paths = [stage.net.create(did) for _ in range(3)]
    first, *rest = stage.frames()
    stage.deliver(rest)
    assert stage.view(did).state == "desynchronized"
    stage.wait(1)
    stage.deliver([first])
    stage.run()
    assert stage.changes() == [("create", path) for path in paths]
    assert stage.jobs() == []
    stage.assert_true_copy()


def test_a_gap_that_stays_is_repaired_by_one_export_with_its_deletes(stage):
    did = stage.synced({f"{POST}/a": {"text": "1"}, f"{POST}/b": {"text": "2"}})
    stage.net.delete(did, f"{POST}/a")
    stage.frames()
    paths = [stage.net.create(did) for _ in range(3)]
    stage.deliver()
    assert stage.view(did).resync_reason == "gap"
    stage.wait(stage.settings.grace - 0.5)
    assert stage.jobs() == []
    stage.run()
    assert [job.priority for job in stage.jobs("export")] == [m.Priority.REPAIR]
    assert stage.changes() == [("delete", f"{POST}/a"), *(("create", path) for path in paths)]
    stage.assert_true_copy()


def test_a_repo_that_keeps_breaking_is_fetched_less_and_less_often(stage):
    did = stage.synced()
    for _ in range(120):
        stage.net.create(did)
        stage.frames()
        stage.net.create(did)
        stage.run(1)
    assert 4 <= len(stage.jobs("export")) <= 8
    stage.run(200)
    stage.assert_true_copy()


@pytest.mark.parametrize(
    ("how", "reason"),
    [("forged", "bad-signature"), ("tampered-block", "bad-hash"), ("future-rev", "future-rev")],
)
def test_a_false_commit_is_dead_lettered_and_the_next_goes_on(stage, how, reason):
    did = stage.synced()
    stage.net.forge(did, how)
    path = stage.net.create(did)
    stage.run()
    assert stage.refusals() == [reason]
    assert stage.changes() == [("create", path)]
    assert stage.jobs("export") == []
    stage.assert_true_copy()


@pytest.mark.parametrize("fault", ["forged", "tampered-block", "tampered-ops"])
def test_a_real_change_whose_frame_was_damaged_still_arrives(stage, fault):
    did = stage.synced()
    with stage.net.frames(fault):
        stage.net.create(did)
    stage.deliver()
    assert stage.changes() == []
    stage.run()
    assert len(stage.refusals()) == 1
    stage.assert_true_copy()


def test_a_bad_signature_waits_for_a_look_up_begun_after_it(stage):
    did = stage.synced()
    stage.net.change_handle(did)
    stage.deliver()
    earlier = stage.asked.lookups[did]
    stage.net.forge(did)
    stage.deliver()
    stage.resolve(did)
    assert stage.refusals() == []
    assert stage.asked.lookups[did].id > earlier.id
    stage.resolve(did)
    assert stage.refusals() == ["bad-signature"]
    assert did not in stage.asked.lookups


def test_a_commit_under_a_new_key_is_applied_after_one_look_up(stage):
    did = stage.synced()
    stage.net.rotate_key(did)
    stage.frames()
    path = stage.net.create(did)
    stage.run()
    assert [lookup.fresh for lookup in stage.lookups()] == [True]
    assert stage.changes() == [("create", path)]
    assert stage.jobs("export") == []


def test_frames_stay_held_while_the_identity_cannot_be_resolved(stage):
    did = stage.synced()
    stage.net.rotate_key(did)
    stage.net.create(did)
    stage.deliver()
    for _ in range(5):
        stage.fail_lookup(did)
        stage.wait(stage.settings.failed_retry_delay * 1.1)
    assert (stage.view(did).state, stage.view(did).held) == ("failed", 2)
    stage.run()
    assert stage.refusals() == []
    stage.assert_true_copy()


def test_an_unreadable_record_keeps_its_cid_and_does_not_cost_the_commit(stage):
    did = stage.synced()
    stage.net.write_unreadable(did)
    stage.net.create(did)
    stage.run()
    bad, good = (event["record"] for event in stage.events)
    assert ("record" in bad, "cid" in bad, "record" in good) == (False, True, True)
    assert len(stage.refusals()) == 1
    stage.assert_true_copy()


def test_an_unwanted_commit_still_advances_the_chain(stage):
    stage.configure(collections=[POST])
    did = stage.synced()
    stage.net.create(did, LIKE)
    path = stage.net.create(did, POST)
    stage.run()
    assert stage.changes() == [("create", path)]
    assert stage.jobs() == []


def test_a_pds_is_believed_only_about_its_own_repos(stage):
    own, other = stage.net.pdses
    did = stage.synced(pds=own)
    stage.net.create(did)
    stage.net.deactivate(did)
    stage.deliver(pds=other)
    stage.run()
    assert stage.events == []
    assert stage.view(did).held == 0


def test_a_lenient_host_chains_on_since(stage):
    stage.net.pdses[0].legacy = True
    did = stage.synced(pds=stage.net.pdses[0])
    path = stage.net.create(did)
    stage.net.update(did, path)
    stage.run()
    assert stage.changes() == [("create", path), ("update", path)]
    assert stage.jobs() == []
    with stage.net.frames("lost"):
        stage.net.create(did)
    stage.net.create(did)
    stage.run()
    assert len(stage.jobs("export")) == 1
    stage.assert_true_copy()


def test_one_valid_commit_makes_a_host_strict_in_every_partition():
    stage = Stage(partitions=4)
    pds = stage.net.pdses[0]
    dids = [stage.synced(pds=pds) for _ in range(6)]
    stage.net.create(dids[0])
    stage.run()
    pds.legacy = True
    for did in dids:
        stage.net.create(did)
    stage.run()
    assert {job.did for job in stage.jobs("export")} == set(dids)
    assert stage.cluster.count(metrics.OUTCOMES, "commit", "applied-lenient") == 0


def test_sync_with_the_same_root_stores_the_rev_and_fetches_nothing(stage):
    did = stage.synced()
    stage.net.rotate_key(did)
    stage.run()
    assert stage.view(did).rev == stage.net.truth(did).rev
    assert stage.jobs() == []


def test_sync_with_a_newer_root_resyncs(stage):
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.create(did)
    stage.net.sync(did)
    stage.deliver()
    assert (stage.view(did).state, stage.view(did).resync_reason) == ("desynchronized", "sync")
    stage.run()
    assert [job.kind for job in stage.jobs()] == ["export"]
    stage.assert_true_copy()


def test_a_replayed_sync_costs_a_head_check_and_no_export(stage):
    did = stage.synced()
    stage.net.sync(did)
    old = stage.frames()
    stage.net.create(did)
    stage.run()
    stage.deliver(old)
    stage.run()
    assert [job.kind for job in stage.jobs()] == ["head"]


def test_a_restored_backup_wins_and_undone_commits_do_not_return(stage):
    did = stage.synced()
    backup = stage.net.back_up(did)
    path = stage.net.create(did)
    undone = stage.frames()
    stage.deliver(undone)
    stage.net.restore(did, backup)
    stage.run()
    stage.deliver(undone)
    later = stage.net.create(did)
    stage.run()
    assert stage.changes() == [("create", path), ("delete", path), ("create", later)]
    assert len(stage.jobs("export")) == 1
    stage.assert_true_copy()


def test_a_far_future_sync_is_dropped(stage):
    did = stage.synced()
    rev = stage.view(did).rev
    with stage.net.frames("future-rev"):
        stage.net.rotate_key(did)
    stage.run()
    assert stage.view(did).rev == rev
    assert stage.jobs() == []


def test_frames_of_untracked_repos_are_dropped_unread():
    stage = Stage("manual")
    rows = dict(stage.cluster.table("repos").rows)
    stage.cluster.feed("frames", "did:plc:nobody", b"not even CBOR")
    stage.net.sync(stage.net.create_account(records=2))
    stage.run()
    assert (stage.refusals(), stage.asked.log) == ([], [])
    assert stage.cluster.table("repos").rows == rows


def test_an_undecodable_frame_of_a_tracked_repo_is_dead_lettered(stage):
    did = stage.synced()
    stage.cluster.feed("frames", did, b"not even CBOR")
    stage.run()
    [letter] = stage.cluster.decoded("dead-letters", m.DeadLetter)
    assert (letter.subject, letter.topic, letter.payload) == (did, "frames", b"not even CBOR")
    assert [job.kind for job in stage.jobs()] == ["head"]


def test_a_handler_that_raises_desynchronizes_only_its_repo(monkeypatch):
    stage = Stage(strict=False)
    broken, other = stage.synced(), stage.synced()
    with monkeypatch.context() as patch:
        patch.setattr("streams.repos.sync.apply.emit_records", lambda *_, **__: 1 / 0)
        stage.net.create(broken)
        stage.deliver()
    assert stage.refusals() == ["handler-error"]
    assert (stage.view(broken).resync_reason, stage.view(other).state) == ("fault", "active")
    stage.run()
    stage.assert_true_copy()
