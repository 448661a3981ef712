"""Hosts that differ from the reference PDS, or are broken, and who may say what."""

from dataclasses import replace

import pytest

from streams import messages as m
from streams.repos.handlers import frames
from streams.simulator.data.identifiers import tid
from streams.simulator.network import PROFILES
from tests.repos.stage import NOTE, Stage

HOUR = 3600
A, B, C = (f"{NOTE}/{rkey}" for rkey in "abc")


def sweep(stage, hours=1):
    stage.wait(hours * HOUR)
    stage.run(5)


def awaiting_export(stage):
    did = stage.net.create_account(records={A: {"n": 0}})
    stage.frames()
    stage.list(did)
    stage.resolve(did)
    return did


def disown(stage, did, seconds):
    """The PDS fails every question about the repo, and all else is answered."""
    for _ in range(seconds):
        stage.wait(1)
        if did in stage.asked.lookups:
            stage.resolve(did)
        if job := stage.asked.jobs.get(did):
            if job.host == stage.net.relay.url:
                stage.answer(did)
            else:
                stage.fail_job(did, "other", disowned=True)


@pytest.mark.parametrize("end", ["frame", "lost frame", "source removed"])
def test_a_relays_takedown_stands_until_that_relay_lifts_it_or_is_no_longer_followed(stage, end):
    did = stage.synced()
    stage.net.relay_take_down(did)
    stage.run()
    stage.net.create(did)
    stage.list(did, active=True)
    stage.run()
    assert (stage.statuses(), stage.changes()) == (["takendown"], [])
    assert stage.net.relay.url in stage.view(did).caveats[0]
    if end == "source removed":
        stage.configure({"sources": []})
    else:
        stage.net.relay_reinstate(did)
    if end == "lost frame":
        stage.frames()
        stage.list(did)
    stage.run(30)
    assert (stage.statuses(), len(stage.changes())) == (["takendown", "active"], 1)


def test_an_operator_can_ignore_takedowns_by_relays_but_not_by_the_pds():
    stage = Stage(ignore_relay_takedowns=True)
    did = stage.synced()
    stage.net.relay_take_down(did)
    stage.run()
    assert stage.statuses() == []
    stage.net.relay_reinstate(did)
    stage.net.take_down(did)
    stage.run()
    assert stage.statuses() == ["takendown"]


def test_a_takedown_whose_frame_is_lost_is_found_when_the_relay_stops_listing_it(stage):
    did = stage.net.create_account()
    stage.frames()
    stage.list(did, stage.net.relay)
    stage.run()
    stage.net.relay_take_down(did)
    stage.frames()
    stage.send("discovered", m.PassEnded(lister=stage.net.relay.url, started=stage.cluster.now))
    stage.run()
    assert stage.statuses() == ["active", "takendown"]


@pytest.mark.parametrize("frame", ["delivered", "lost"])
def test_a_deleted_account_is_erased_although_its_pds_answers_with_errors(stage, frame):
    did = stage.synced()
    stage.net.delete_account(did)
    if frame == "lost":
        stage.frames()
        stage.send("repos-commands", m.Resync(did=did))
    stage.deliver()
    disown(stage, did, 30)
    assert (stage.statuses()[-1], stage.problems()) == ("deleted", {})
    stage.assert_true_copy()


def test_a_deleted_account_is_erased_although_its_pds_calls_it_deactivated(stage):
    did = stage.synced()
    stage.net.delete_account(did)
    stage.deliver()
    stage.send("heads", m.Head(did=did, job=stage.asked.jobs.pop(did).id, status="deactivated"))
    stage.run()
    stage.assert_true_copy()


def test_a_broken_repo_that_nobody_calls_deleted_is_kept(stage):
    did = stage.synced()
    stage.send("repos-commands", m.Resync(did=did))
    disown(stage, did, 120)
    assert (stage.events, stage.problems()) == ([], {"repos-failed-other": 1})


@pytest.mark.parametrize("cause", ["other", "host"])
def test_a_host_that_is_down_or_broken_erases_nobody(stage, cause):
    did = stage.synced()
    stage.net.delete_account(did)
    stage.deliver()
    for _ in range(6):
        stage.fail_job(did, cause)
        stage.resolve(did)
        stage.wait(200 if cause == "host" else 100_000)
    assert (set(stage.statuses()), stage.changes()) == ({"deactivated"}, [])


def test_a_deleted_account_that_returns_with_no_frame_and_in_no_listing_is_noticed(stage):
    did = stage.synced()
    stage.net.delete_account(did)
    stage.run()
    stage.send(
        "discovered", m.PassEnded(lister=stage.net.truth(did).pds, started=stage.cluster.now)
    )
    for _ in range(48):
        sweep(stage)
    assert len(stage.distinct_jobs("head")) < 12
    stage.net.activate(did)
    stage.frames()
    sweep(stage, 24)
    stage.assert_true_copy()


@pytest.mark.parametrize("lost", [False, True])
def test_commits_are_delivered_after_a_move_to_a_pds_whose_revs_are_lower(stage, lost):
    stage.net.set_profile(1, "arroba")
    did = stage.synced(pds=0)
    stage.net.migrate(did, 1)
    stage.deliver(stage.frames()[:2] if lost else None)
    stage.run()
    stage.asked.log.clear()
    stage.net.write(did, {A: {}})
    stage.deliver()
    assert (stage.changes(), stage.jobs()) == ([("create", A)], [])


def test_a_lower_commit_is_delivered_if_the_new_pds_first_serves_the_old_head(stage):
    did = stage.synced(pds=0)
    stage.net.migrate(did, 1)
    stage.deliver(stage.frames()[:2])
    stage.run()
    stage.net.pdses[1].profile = PROFILES["arroba"]
    for path in (A, B):
        stage.net.write(did, {path: {}})
        stage.run(1)
    assert [event["record"]["live"] for event in stage.events if "record" in event] == [False, True]


@pytest.mark.parametrize("unserved", [True, False])
def test_live_commits_flow_when_history_cannot_be_had_and_it_comes_later(stage, unserved):
    did = awaiting_export(stage)
    stage.net.write(did, {A: {"n": 1}, B: {}})
    stage.deliver()
    for _ in range(45):
        if did in stage.asked.lookups:
            stage.resolve(did)
        if (job := stage.asked.jobs.get(did)) and job.kind == "export":
            stage.fail_job(did, "other", unserved=unserved)
        elif job:
            stage.answer(did)
        stage.wait(1)
    assert sorted(stage.changes()) == [("create", A), ("create", B)]
    assert stage.statuses() == ["active"]
    assert "Its history is missing" in stage.view(did).caveats[0]
    assert stage.problems() == {"repos-without-history": 1}
    sweep(stage, 26)
    assert (stage.view(did).caveats, stage.problems()) == ([], {})
    stage.assert_true_copy()


def test_an_update_without_its_old_value_is_applied_with_no_download(stage):
    stage.net.set_profile(0, "cocoon")
    did = stage.synced(pds=0, records={A: {"n": 0}})
    for number in range(1, 4):
        stage.net.write(did, {A: {"n": number}})
        stage.run(5)
    assert (stage.changes(), stage.jobs()) == ([("update", A)] * 3, [])
    assert "not proven" in stage.view(did).caveats[0]
    sweep(stage)
    assert (len(stage.events), len(stage.distinct_jobs()), stage.view(did).caveats) == (3, 1, [])


def test_an_operation_that_a_relay_hides_behind_a_missing_old_value_is_found(stage, monkeypatch):
    def stripped(raw, decode=frames.decode_frame):
        frame = decode(raw)
        return replace(frame, ops=[replace(op, prev=None) for op in frame.ops if op.path == A])

    did = stage.synced(records={A: {"n": 0}})
    monkeypatch.setattr(frames, "decode_frame", stripped)
    stage.net.write(did, {A: {"n": 1}, B: {}})
    stage.run()
    assert stage.changes() == [("update", A)]
    sweep(stage)
    stage.assert_true_copy()


@pytest.mark.parametrize("news", ["gap", "damaged frame"])
def test_a_repair_does_not_inherit_the_delay_of_a_failed_sweep(stage, news):
    did = stage.synced()
    stage.send("repos-commands", m.Track(did=did))
    stage.wait(HOUR)
    stage.fail_job(did, "other")
    with stage.net.frames("lost" if news == "gap" else "garbled"):
        stage.net.create(did)
    if news == "gap":
        stage.net.create(did)
    else:
        stage.cluster.feed("frames", did, stage.frames()[0][:-9], [m.FRAME_FORMAT])
    stage.run(5 if news == "gap" else 10)
    stage.assert_true_copy()


def test_a_listed_rev_that_no_commit_has_is_checked_once(stage):
    did = stage.synced()
    made_up = tid(int(stage.cluster.now * 1e6))
    for _ in range(3):
        stage.list(did, rev=made_up)
        sweep(stage)
    assert [job.kind for job in stage.distinct_jobs()] == ["head"]


def test_a_listing_that_is_stale_does_not_hide_a_change_for_good(stage):
    did = stage.synced()
    stale = stage.net.truth(did)
    stage.net.create(did)
    stage.frames()
    for _ in range(36):
        stage.wait(20 * HOUR)
        stage.list(did, rev=stale.rev, head=stale.commit)
        stage.run(5)
    stage.assert_true_copy()


@pytest.mark.parametrize("told", [True, False])
def test_the_handle_is_checked_again_when_an_account_returns(stage, told):
    did = stage.synced()
    stage.net.take_down(did)
    stage.run()
    stage.asked.log.clear()
    stage.net.activate(did)
    if not told:
        stage.frames()
        stage.list(did)
    stage.run()
    assert [(each.fresh, each.watch) for each in stage.lookups()] == [(True, True)]


def test_a_damaged_repo_costs_only_what_is_lost_and_is_mended_when_its_host_is(stage):
    did = stage.net.create_account(records={A: {}, B: {"n": 0}, C: {}})
    stage.frames()
    stage.list(did)
    stage.resolve(did)
    stage.page_records = 1
    first, _hole, last = (page for _, page in stage.answers(did))
    stage.send("snapshots", replace(first, records=[None]))
    stage.send("snapshots", replace(last, number=1, damage="a node and a record"))
    assert stage.changes() == [("create", A), ("create", C)]
    assert "a node and a record" in stage.view(did).caveats[0]
    assert stage.problems() == {"repos-damaged": 1}
    stage.net.write(did, {B: {"n": 1}})
    stage.run(1)
    sweep(stage)
    assert stage.changes()[2:] == [("create", B), ("update", A)]
    assert stage.fold.records[did][A][1] is not None
    assert (stage.view(did).caveats, stage.problems()) == ([], {})


@pytest.mark.parametrize(("cause", "kind"), [("host", "waiting-for-host"), ("other", "retrying")])
def test_a_wait_is_a_problem_once_it_is_long_and_until_it_ends(stage, cause, kind):
    did = stage.synced()
    stage.send("repos-commands", m.Resync(did=did))
    stage.fail_job(did, cause)
    assert stage.problems() == {}
    stage.wait(40)
    assert stage.problems() == {f"repos-{kind}": 1}
    stage.run()
    assert stage.problems() == {}


def test_repos_that_a_crawl_names_on_a_dead_host_are_no_problem(stage):
    stage.fail_job(awaiting_export(stage), "host", retry_at=stage.cluster.now + HOUR)
    stage.wait(600)
    assert stage.problems() == {}


def test_repos_that_failed_under_a_worker_of_format_1_are_counted(stage):
    did = awaiting_export(stage)
    stage.fail_job(did, "other", unserved=True)
    table = stage.cluster.table("repos")
    table.write({key: None for key in table.rows if key.startswith(b"trouble")})
    stage.cluster.crash("repos")
    stage.wait(1)
    assert stage.problems() == {"repos-without-history": 1}
