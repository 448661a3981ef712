from streams import messages as m
from streams.repos.handlers import scans
from tests.repos.stage import Stage


def test_a_pass_fetches_only_the_repos_whose_head_differs(stage):
    dids = [stage.synced() for _ in range(6)]
    backup = stage.net.back_up(dids[1])
    stage.net.create(dids[1])
    stage.run()
    with stage.net.frames("lost"):
        stage.net.create(dids[0])
        stage.net.restore(dids[1], backup)
        stage.net.take_down(dids[2])
    for did in dids:
        stage.list(did)
    stage.run(20)
    assert {job.did for job in stage.jobs("head")} == set(dids[:3])
    assert sorted(job.did for job in stage.jobs("export")) == sorted(dids[:2])
    stage.assert_true_copy()


def test_a_listing_that_is_only_ahead_of_its_frame_costs_nothing(stage):
    did = stage.synced()
    stage.net.create(did)
    stage.list(did)
    stage.wait(1)
    stage.run()
    assert stage.jobs() == []


def test_the_comparison_waits_for_frames_that_are_already_in_the_topic(stage):
    did = stage.synced()
    stage.net.create(did)
    stage.list(did)
    stage.cluster.now -= 1
    stage.cluster.feed("frames", did, stage.frames()[0])
    stage.cluster.now += 60
    stage.cluster.crash("repos")  # a watermark never goes back, but a new owner starts with none
    stage.cluster.step("repos", topics=[])
    stage.run()
    assert stage.jobs() == []
    stage.assert_true_copy()


def test_a_repo_that_a_complete_pass_left_out_is_checked(stage):
    pds = stage.net.pdses[0]
    kept, gone = stage.synced(pds=pds), stage.synced(pds=pds)
    elsewhere = stage.synced(pds=stage.net.pdses[1])
    with stage.net.frames("lost"):
        stage.net.delete_account(gone)
    started = stage.cluster.now
    stage.list(kept)
    stage.send("discovered", m.PassEnded(lister=pds.url, started=started))
    stage.run()
    assert [job.did for job in stage.jobs()] == [gone]
    stage.assert_true_copy([kept, gone, elsewhere])


def test_a_migration_with_every_frame_lost_is_found_by_the_new_listing(stage):
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.migrate(did)
        stage.net.create(did)
    stage.list(did)
    stage.run()
    stage.assert_true_copy()


def test_a_sweep_checks_the_repos_added_by_hand_a_slice_at_a_time(monkeypatch):
    monkeypatch.setattr("streams.runtime.api.scans.SLICE", 2)
    stage = Stage("manual")
    dids = [stage.synced() for _ in range(5)]
    with stage.net.frames("lost"):
        stage.net.create(dids[3])
    stage.send("repos-commands", m.Sweep(reason="test", at=stage.cluster.now))
    stage.run()
    assert sorted(job.did for job in stage.jobs("head")) == sorted(dids)
    assert [job.did for job in stage.jobs("export")] == [dids[3]]
    stage.assert_true_copy()


def test_a_sweep_also_runs_on_a_timer():
    stage = Stage("manual")
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.create(did)
    stage.wait(stage.settings.sweep_interval)
    stage.run()
    stage.assert_true_copy()


def test_a_repo_whose_listing_has_long_been_silent_is_checked_by_itself(stage):
    did = stage.synced()
    with stage.net.frames("lost"):
        stage.net.create(did)
    stage.wait(stage.settings.sweep_interval * 2)
    assert stage.jobs() == []
    stage.wait(stage.settings.sweep_interval * scans.STALE_INTERVALS)
    stage.run()
    stage.assert_true_copy()


def test_resync_of_a_host_leaves_other_hosts_alone(stage):
    here, _ = (stage.synced(pds=pds) for pds in stage.net.pdses)
    stage.send("repos-commands", m.ResyncAll(host=stage.net.pdses[0].url))
    stage.run()
    assert [job.did for job in stage.jobs()] == [here]
