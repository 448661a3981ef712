import pytest

from streams import metrics
from tests.repos.stage import LIKE, POST, Stage

HERON = f"{POST}=contains(text, 'heron')"
A, B, C = (f"{POST}/{key}" for key in "abc")
YES, NO = {"text": "a heron, grey"}, {"text": "a crow"}
WAYS = ["commit", "hint", "repair"]


@pytest.fixture
def stage():
    stage = Stage()
    stage.configure(where=[HERON])
    return stage


def write(stage, did, writes, way):
    stage.events.clear()
    stage.net.write(did, writes)
    if way != "commit":
        stage.frames()
        stage.hint(did, *writes) if way == "hint" else stage.list(did)
    stage.run()
    assert stage.fold.violations == []
    assert stage.view(did).records == len(stage.fold.records[did])
    return stage.changes()


def test_history_keeps_what_matches_and_all_of_other_collections(stage):
    did = stage.synced({A: YES, B: NO, f"{LIKE}/a": NO})
    assert set(stage.fold.records[did]) == {A, f"{LIKE}/a"}


@pytest.mark.parametrize("way", WAYS)
def test_edits_across_the_filter_are_creates_and_deletes(stage, way):
    did = stage.synced({A: YES, B: NO})
    assert write(stage, did, {A: NO}, way) == [("delete", A)]
    assert write(stage, did, {B: YES}, way) == [("create", B)]
    assert write(stage, did, {B: YES | {"n": 1}}, way) == [("update", B)]
    assert write(stage, did, {A: NO | {"n": 1}, C: NO}, way) == []
    assert write(stage, did, {A: None, B: None, C: None}, way) == [("delete", B)]


def test_a_record_edited_in_has_no_previous_cid_and_one_edited_out_has(stage):
    did = stage.synced({A: YES, B: NO})
    before = stage.net.truth(did).cids[A]
    write(stage, did, {A: NO, B: YES}, "commit")
    told = {event["record"]["rkey"]: event["record"].get("prev_cid") for event in stage.events}
    assert told == {"a": before, "b": None}


def test_all_conditions_that_fit_a_collection_must_hold(stage):
    stage.configure(where=[HERON, "app.bsky.*=n > `1`"])
    did = stage.synced({A: YES | {"n": 2}, B: YES, C: NO | {"n": 2}, f"{LIKE}/a": {"n": 1}})
    assert set(stage.fold.records[did]) == {A}


def test_a_new_condition_fetches_only_the_repos_that_it_may_concern():
    stage = Stage()
    did, other = stage.synced({A: YES, B: NO}), stage.synced({f"{LIKE}/a": NO})
    stage.configure(where=[HERON])
    stage.run()
    assert stage.changes() == [("delete", B)]
    assert "repair" not in stage.events[0]["record"]
    stage.events.clear()
    stage.configure(where=[])
    stage.run()
    assert stage.changes() == [("create", B)]
    assert {job.did for job in stage.jobs()} == {did} != {other}
    stage.assert_true_copy()


def test_an_odd_record_is_false_and_counted(stage):
    odd = {f"{POST}/{n}": {"text": n} for n in range(20)}
    did = stage.synced({A: YES} | odd)
    assert set(stage.fold.records[did]) == {A}
    assert stage.cluster.count(metrics.WHERE, "failed") == 20
    assert (stage.problems(), stage.refusals()) == ({}, [])


def test_a_condition_that_fails_on_every_record_is_a_problem_until_it_is_mended(stage):
    stage.configure(where=[f'{POST}=contains(text, "heron")'])
    did = stage.synced({f"{POST}/{n}": YES for n in range(12)})
    assert stage.problems() == {"where-fails": 12}
    stage.configure(where=[HERON])
    stage.run()
    assert (stage.problems(), len(stage.fold.records[did])) == ({}, 12)
