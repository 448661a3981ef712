import pytest

from streams import messages as m
from streams import metrics
from streams.simulator.data.identifiers import tid
from tests.repos.stage import LIKE, NOTE, POST, Stage

JETSTREAM = {"jetstreams": ["https://jetstream.sim.test"], "backfill": "ranges"}
HOUR = 3600


@pytest.fixture
def stage():
    stage = Stage()
    stage.configure(JETSTREAM, collections=[NOTE])
    return stage


def write(stage, did, *paths, hinted=True):
    """Write each path, or delete it if it begins with a minus. No frame tells of it."""
    values = {
        path.lstrip("-"): None if path[0] == "-" else {"n": stage.cluster.now} for path in paths
    }
    stage.wait(0.01)
    stage.net.write(did, values)
    stage.frames()
    if hinted:
        stage.hint(did, *values)


def pinned(stage):
    did = stage.synced()
    stage.send("repos-commands", m.Track(did=did))
    return did


def answer_for(stage, seconds, stride=60):
    for _ in range(seconds // stride):
        stage.wait(stride - 1)
        stage.run(1)


def soon(stage):
    return tid(int((stage.cluster.now + 100) * 1e6))


def test_a_hint_is_read_at_once_and_gives_a_live_event_at_the_rev_of_the_proof(stage):
    did = stage.synced()
    write(stage, did, f"{NOTE}/a")
    assert stage.events == []
    assert [(job.kind, job.paths) for job in stage.jobs()] == [("range", [f"{NOTE}/a"])]
    write(stage, did, f"{POST}/unwanted")
    stage.answer(did)
    [event] = stage.events
    assert (event["record"]["live"], event["record"]["rev"]) == (True, stage.net.truth(did).rev)
    assert len(stage.jobs()) == 1


def test_hints_gather_while_a_range_is_out(stage):
    did = stage.synced()
    write(stage, did, f"{NOTE}/a", f"{NOTE}/b")
    answers = stage.answers(did)
    for path in (f"{NOTE}/a", f"-{NOTE}/b", f"{NOTE}/c"):
        write(stage, did, path)
    stage.send(*answers[0])
    stage.answer(did)
    assert [len(job.paths) for job in stage.jobs()] == [2, 3]
    assert [action for action, _ in stage.changes()[2:]] == ["update", "delete", "create"]
    stage.assert_true_copy(collections=[NOTE])


def test_a_busy_repo_is_never_slowed(stage):
    did = stage.synced()
    for number in range(40):
        write(stage, did, f"{NOTE}/{number}")
        stage.answer(did)
    assert len(stage.changes()) == 40


def test_every_hop_of_a_hint_is_urgent_and_a_backfill_is_not(stage, monkeypatch):
    urgent = []
    monkeypatch.setattr(
        "streams.runtime.api.step.Step.committed",
        lambda step, *_: step.outputs and urgent.append(step.urgent),
    )
    did = stage.synced()
    assert not any(urgent)
    urgent.clear()
    write(stage, did, f"{NOTE}/a")
    stage.answer(did)
    assert urgent == [True, True]


def test_more_paths_than_a_range_holds_are_read_whole(stage):
    did = stage.synced()
    for batch in range(2):
        write(stage, did, *(f"{NOTE}/{batch}-{number}" for number in range(150)))
    stage.run(1)
    assert [job.kind for job in stage.jobs()][:2] == ["range", "export"]
    stage.assert_true_copy(collections=[NOTE])


def test_a_pds_that_lags_behind_a_hint_is_asked_again(stage):
    did = stage.synced()
    stage.hint(did, f"{NOTE}/a", rev=soon(stage))
    stage.answer(did)
    write(stage, did, f"{NOTE}/a", hinted=False)
    stage.wait(0.3)
    stage.answer(did)
    assert stage.changes() == [("create", f"{NOTE}/a")]


def test_a_forged_hint_yields_nothing_and_costs_five_requests(stage):
    did = stage.synced()
    stage.hint(did, f"{NOTE}/forged", rev=soon(stage))
    stage.run(60)
    assert (stage.events, len(stage.jobs()), stage.view(did).waiting_for) == ([], 5, "")
    assert stage.cluster.count(metrics.HINTS, "unproven") == 1


@pytest.mark.parametrize("kind", ["commit", "sync", "identity", "account"])
def test_a_flood_of_forged_hints_yields_nothing_and_is_slowed(stage, kind):
    did = stage.synced()
    for number in range(120):
        stage.hint(did, f"{NOTE}/{number}", kind=kind, rev="", deleted=True)
        stage.run(1)
    assert stage.events == []
    assert len(stage.asked.log) < 30


def test_an_older_commit_does_not_overwrite_a_newer_one(stage):
    did = stage.synced()
    write(stage, did, f"{NOTE}/a")
    [(_, old)] = stage.answers(did)
    write(stage, did, f"-{NOTE}/a")
    stage.send("retries", m.JobFailed(did=did, job=old.job, cause="other", detail="500"))
    stage.answer(did)  # it finds no difference, and its rev counts all the same
    stage.hint(did, f"{NOTE}/a")
    old.job = stage.asked.jobs.pop(did).id
    stage.send("snapshots", old)
    stage.run(3)
    assert stage.events == []


def test_a_hint_during_a_backfill_is_read_after_it(stage):
    did = stage.net.create_account(records={f"{NOTE}/old": {}})
    stage.frames()
    stage.list(did)
    stage.resolve(did)
    answers = stage.answers(did)
    write(stage, did, f"{NOTE}/new")
    stage.send(*answers[0])
    stage.run(1)
    assert stage.changes() == [("create", f"{NOTE}/old"), ("create", f"{NOTE}/new")]


def test_paths_that_cannot_be_read_lead_to_a_whole_read(stage):
    did = stage.synced()
    write(stage, did, f"{NOTE}/a")
    stage.fail_job(did, "other", unserved=True)
    stage.run(1)
    assert stage.changes() == [("create", f"{NOTE}/a")]


@pytest.mark.parametrize("real", [True, False])
def test_a_hint_of_a_signal_leads_to_a_signal_check(stage, real):
    stage.configure(mode="signal", signals=[NOTE])
    did = stage.net.create_account(records={f"{NOTE if real else POST}/a": {}})
    stage.frames()
    stage.hint(did, f"{NOTE}/a")
    stage.run(1)
    assert stage.view(did).tracked is real
    assert [job.kind for job in stage.jobs()] == ["describe", "export"][: 1 + real]


def test_an_account_hint_is_checked_with_the_pds_and_the_relay(stage):
    gone, taken = stage.synced(records={f"{NOTE}/a": {}}), stage.synced()
    stage.net.delete_account(gone)
    stage.net.relay_take_down(taken)
    stage.frames()
    for did in (gone, taken):
        stage.hint(did, kind="account")
    stage.run(2)
    assert [stage.view(did).status for did in (gone, taken)] == ["deleted", "takendown"]
    stage.assert_true_copy(collections=[NOTE])


def test_the_sweep_finds_a_lost_hint_although_a_later_one_was_read_at_the_head(stage):
    did = pinned(stage)
    write(stage, did, f"{NOTE}/lost", hinted=False)
    write(stage, did, f"{NOTE}/told")
    answer_for(stage, HOUR + 120)
    stage.assert_true_copy(collections=[NOTE])


def test_a_repo_whose_wanted_records_stay_unchanged_is_read_less_often_and_silently(stage):
    did = pinned(stage)
    for _ in range(48):
        write(stage, did, f"{POST}/unwanted", hinted=False)
        stage.wait(HOUR - 5)
        stage.run(5)
    assert stage.events == []
    assert 8 <= len(stage.distinct_jobs("head")) == len(stage.jobs("export")) <= 11
    write(stage, did, f"{NOTE}/lost", hinted=False)
    write(stage, did, f"{NOTE}/told")
    answer_for(stage, HOUR + 120)
    stage.assert_true_copy(collections=[NOTE])


def test_sweeps_are_spread_over_their_interval(stage):
    for _ in range(24):
        pinned(stage)
    counts = []
    for _ in range(4):
        answer_for(stage, HOUR // 4, stride=100)
        counts.append(len(stage.jobs("head")) - sum(counts))
    assert min(counts) >= 2
    assert sum(counts) == 24


def test_a_wider_filter_gets_history_that_the_collection_index_does_not_know_of(stage):
    did = stage.synced(records=0)
    write(stage, did, f"{LIKE}/unseen", hinted=False)
    stage.configure(collections=[NOTE, LIKE])
    stage.run(1)
    assert stage.changes() == [("create", f"{LIKE}/unseen")]


def test_the_firehose_takes_over_from_hints(stage):
    did = stage.synced()
    write(stage, did, f"{NOTE}/lost", hinted=False)
    write(stage, did, f"{NOTE}/told")
    stage.answer(did)
    stage.configure({"jetstreams": []})
    stage.run(5)
    stage.assert_true_copy(collections=[NOTE])
    stage.asked.log.clear()
    stage.net.write(did, {f"{NOTE}/framed": {}})
    stage.deliver()
    assert (stage.changes()[-1], stage.jobs()) == (("create", f"{NOTE}/framed"), [])
