import pytest

from streams import messages as m
from streams import metrics


def awaiting_export(stage):
    did = stage.net.create_account(records=2)
    stage.frames()
    stage.list(did)
    stage.resolve(did)
    return did


def delay(stage, did):
    return stage.view(did).next_attempt - stage.cluster.now


def spend_attempts(stage, did):
    for _ in range(4):
        stage.fail_job(did, "other")
        stage.wait(delay(stage, did))
    stage.fail_job(did, "other")


@pytest.mark.parametrize(
    ("cause", "first"), [("cut", 5), ("unreadable", 300), ("bad-json", 600), ("other", 900)]
)
def test_delays_start_by_cause_and_double_with_jitter(stage, cause, first):
    did = awaiting_export(stage)
    for attempt in range(4):
        stage.fail_job(did, cause)
        assert 1.009 <= delay(stage, did) / (first * 2**attempt) <= 1.07
        stage.wait(delay(stage, did) - 1)
        assert did not in stage.asked.jobs
        stage.wait(1)
        assert did in stage.asked.jobs


def test_an_identity_failure_waits_a_minute(stage):
    did = stage.net.create_account()
    stage.list(did)
    stage.fail_lookup(did)
    assert 60 < delay(stage, did) < 65


def test_a_repo_asked_for_by_hand_and_a_repair_start_at_five_seconds(stage):
    repaired, pinned = stage.synced(), stage.net.create_account()
    stage.frames()
    stage.send("repos-commands", m.Track(did=pinned))
    stage.fail_lookup(pinned)
    assert 5 < delay(stage, pinned) < 5.4
    with stage.net.frames("lost"):
        stage.net.create(repaired)
    stage.net.create(repaired)
    stage.deliver()
    stage.wait(stage.settings.grace)
    stage.fail_job(repaired, "other")
    assert 5 < delay(stage, repaired) < 5.4


def test_after_five_attempts_a_repo_is_failed_visible_and_tried_daily(stage):
    did = awaiting_export(stage)
    spend_attempts(stage, did)
    [view] = stage.cluster.query("repos", "list", {"list": "failed"}).items
    assert (view.did, view.attempts, view.error) == (did, 5, "no luck")
    assert view.waiting_for == "another attempt at an export"
    assert stage.cluster.count(metrics.GIVEN_UP) == 1
    assert delay(stage, did) > 86400
    stage.wait(delay(stage, did))
    stage.run()
    assert stage.view(did).state == "active"
    stage.assert_true_copy()


def test_a_sign_of_life_revives_a_failed_repo(stage):
    did = awaiting_export(stage)
    spend_attempts(stage, did)
    stage.net.create(did)
    stage.run()
    stage.assert_true_copy()


def test_a_busy_repo_that_always_fails_is_not_fetched_for_every_commit(stage):
    did = awaiting_export(stage)
    spend_attempts(stage, did)
    for _ in range(300):
        stage.net.create(did)
        stage.deliver()
        stage.wait(1)
        if did in stage.asked.jobs:
            stage.fail_job(did, "other")
    assert len(stage.jobs("export")) <= 5 + 6
    assert len(stage.jobs("head")) <= 6  # for the status that its live commits need


@pytest.mark.parametrize("cause", ["host", "refused"])
def test_a_hosts_trouble_is_never_charged_and_its_end_wakes_the_repo(stage, cause):
    did = awaiting_export(stage)
    for _ in range(10):
        stage.wait(0 if did in stage.asked.jobs else delay(stage, did))
        stage.fail_job(did, cause, retry_at=stage.cluster.now + 300)
    assert (stage.view(did).state, stage.view(did).attempts) == ("pending", 0)
    stage.send("repos-commands", m.HostBack(host=stage.net.truth(did).pds))
    stage.run(2)
    stage.assert_true_copy()


def test_a_hosts_return_that_overtakes_the_failure_is_not_missed(stage):
    did = awaiting_export(stage)
    stage.send("repos-commands", m.HostBack(host=stage.net.truth(did).pds))
    stage.fail_job(did, "refused", retry_at=stage.cluster.now + 3600)
    stage.run()
    stage.assert_true_copy()


def test_an_unanswered_look_up_is_sent_again_under_its_id(stage):
    did = stage.net.create_account()
    stage.list(did)
    stage.wait(stage.settings.request_deadline)
    first, second = stage.lookups()
    assert first.id == second.id
    assert stage.view(did).waiting_for.startswith("its DID to be resolved")


def test_the_retry_queue_is_paged_oldest_first_and_has_gauges(stage):
    dids = [awaiting_export(stage) for _ in range(3)]
    for did in dids:
        stage.fail_job(did, "other")
        stage.wait(10)
    first = stage.cluster.query("repos", "list", {"list": "retry", "limit": 2})
    rest = stage.cluster.query("repos", "list", {"list": "retry", "after": first.cursor})
    assert ([view.did for view in first.items + rest.items], rest.cursor) == (dids, None)
    gauges = stage.cluster.gauges("repos")
    assert gauges[metrics.QUEUE_DEPTH, ("retry",)] == gauges[metrics.REPOS, ("pending",)] == 3
    assert gauges[metrics.QUEUE_AGE, ("retry",)] == pytest.approx(30, abs=1)
