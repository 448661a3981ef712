"""`--backfill none`."""

import pytest

from streams import messages as m
from tests.repos.stage import LIKE, NOTE, POST, Stage

PROFILE = "app.bsky.actor.profile/self"
YES, NO = {"text": "heron"}, {"text": "crow"}
WHERE = [f"{POST}=text == 'heron'"]


def without_backfill(mode="full", ways=None, signals=(), **scope):
    stage = Stage(mode, signals=signals)
    stage.configure({"backfill": "none"} | (ways or {}), **scope)
    return stage


def with_history(stage, count=3):
    """An account that was there before we came, and the paths of its posts."""
    did = stage.net.create_account()
    paths = [stage.net.create(did, POST, YES) for _ in range(count)]
    stage.frames()
    stage.wait(10)
    return did, paths


def followed(stage):
    did, paths = with_history(stage)
    first = stage.net.create(did, POST, YES)
    stage.run()
    assert stage.changes() == [("create", first)]
    stage.events.clear()
    return did, paths


@pytest.mark.parametrize("mode", ["full", "signal", "manual"])
def test_changes_are_delivered_and_no_host_is_ever_asked(mode):
    stage = without_backfill(mode, {"drop_unwanted": True}, [POST] * (mode == "signal"))
    did, (edited, deleted, _) = with_history(stage)
    if mode == "manual":
        stage.send("repos-commands", m.Track(did=did))
        stage.send("repos-commands", m.Sweep(reason="new-source", at=stage.cluster.now))
    new = stage.net.create(did, POST)
    stage.net.write(did, {edited: NO})
    stage.net.delete(did, deleted)
    stage.run()
    stage.send("repos-commands", m.Following(did=did, partition=0))
    stage.wait(30 * stage.settings.sweep_interval)
    assert stage.changes() == [("create", new), ("update", edited), ("delete", deleted)]
    assert [event["record"]["live"] for event in stage.events] == [True] * 3
    assert (stage.view(did).state, stage.view(did).records) == ("active", 2)
    assert stage.jobs() == []
    assert not any(lookup.watch for lookup in stage.lookups())


def test_news_of_an_account_is_delivered_without_asking_its_pds():
    stage = without_backfill()
    did = stage.net.create_account(records=1)
    for act in (stage.net.change_handle, stage.net.deactivate, stage.net.activate):
        stage.run()
        act(did)
        frames = stage.frames()
        stage.deliver(frames + frames)
    stage.run()
    assert stage.statuses() == ["active", "active", "deactivated", "active"]
    assert stage.fold.identities[did]["handle"] == stage.net.truth(did).handle
    assert stage.jobs() == []


def test_a_deleted_account_loses_what_was_delivered_once_its_pds_agrees():
    stage = without_backfill()
    did, _ = followed(stage)
    stage.net.delete_account(did)
    stage.run()
    assert (stage.statuses()[-1], stage.fold.records[did]) == ("deleted", {})


def test_a_first_commit_that_is_forged_starts_nothing():
    stage = without_backfill()
    did, _ = with_history(stage)
    stage.net.forge(did)
    stage.run()
    assert (stage.changes(), stage.view(did).rev) == ([], "")
    assert "bad-signature" in stage.refusals()


def test_a_repair_that_finds_only_history_and_an_empty_index_sends_none_of_it():
    stage = without_backfill()
    did, paths = followed(stage)
    [known] = stage.fold.records[did]
    stage.net.write(did, {known: None})
    stage.run()
    stage.net.write(did, {paths[0]: NO})
    stage.frames()
    stage.net.sync(did)
    stage.run()
    assert stage.jobs("export")
    assert stage.changes() == [("delete", known)]


def test_a_gap_is_repaired_without_the_history():
    stage = without_backfill()
    did, (old, edited, deleted) = followed(stage)
    known = next(iter(stage.fold.records[did]))
    hidden = stage.net.create(did, POST)
    stage.net.write(did, {known: None, PROFILE: NO})
    stage.frames()
    stage.net.write(did, {edited: NO, deleted: None})
    stage.run()
    assert set(stage.changes()) == {
        ("create", hidden),
        ("delete", known),
        ("create", PROFILE),
        ("create", edited),
        ("delete", deleted),
    }
    assert all(event["record"]["repair"] for event in stage.events)
    assert old not in stage.fold.records[did]
    assert stage.view(did).records == 3
    stage.events.clear()
    following = stage.net.create(did)
    stage.run()
    assert (stage.changes(), len(stage.jobs())) == ([("create", following)], 1)


def test_a_source_that_lost_frames_has_the_chains_checked():
    stage = without_backfill()
    did, _ = followed(stage)
    hidden = stage.net.create(did, POST)
    stage.frames()
    stage.send("repos-commands", m.Sweep(reason="outdated-cursor", at=stage.cluster.now))
    stage.run()
    assert stage.changes() == [("create", hidden)]


def test_turning_backfill_on_fetches_the_history_and_repeats_nothing():
    stage = without_backfill()
    did, (edited, *rest) = followed(stage)
    stage.net.write(did, {edited: NO})
    stage.run()
    stage.events.clear()
    stage.configure({"backfill": "export"})
    stage.run()
    assert stage.changes() == [("create", path) for path in rest]
    assert stage.fold.differences(stage.net) == []
    assert stage.fold.synced[did] == stage.net.truth(did).rev


def test_turning_backfill_off_withdraws_first_exports_and_releases_held_frames():
    stage = Stage()
    did, _ = with_history(stage)
    path = stage.net.create(did)
    stage.deliver()
    stage.resolve(did)
    assert stage.view(did).state == "syncing"
    stage.configure({"backfill": "none"})
    stage.wait(1)
    assert (stage.changes(), stage.asked.jobs) == ([("create", path)], {})


@pytest.mark.parametrize("asked", [False, True])
def test_backfill_can_go_off_again_before_a_silent_repo_s_history_has_come(asked):
    stage = without_backfill("manual")
    did, _ = with_history(stage)
    stage.send("repos-commands", m.Track(did=did))
    if asked:
        stage.resolve(did)
    stage.configure({"backfill": "auto"})
    assert stage.view(did).state == ("syncing" if asked else "desynchronized")
    stage.configure({"backfill": "none"})
    assert (stage.view(did).state, stage.asked.jobs) == ("active", {})
    path = stage.net.create(did)
    stage.run()
    assert stage.changes() == [("create", path)]
    stage.configure({"backfill": "auto"})
    stage.run()
    stage.assert_true_copy()


def test_a_wider_filter_fetches_nothing_until_backfill_is_on():
    stage = Stage()
    stage.configure(collections=[POST])
    did = stage.synced({f"{POST}/a": YES, f"{LIKE}/a": NO})
    stage.configure({"backfill": "none"}, collections=[])
    stage.run()
    assert stage.jobs() == []
    assert stage.view(did).history_until == stage.net.truth(did).rev
    stage.configure({"backfill": "auto"})
    stage.run()
    stage.assert_true_copy()


def test_nobody_is_asked_for_a_signal():
    stage = without_backfill("signal", signals=[NOTE])
    did, _ = with_history(stage)
    stage.list(did)
    assert stage.view(did) is None
    stage.send("discovered", m.Discovered(did=did))
    stage.run()
    assert (stage.view(did).state, stage.jobs()) == ("untracked", [])


def test_with_where_only_a_record_never_seen_gets_a_needless_delete():
    stage = without_backfill(where=WHERE)
    did, (unseen, edited_out, edited_in) = followed(stage)
    never_matched = stage.net.create(did, POST, NO)
    stage.net.write(did, {edited_out: NO, edited_in: YES | {"n": 1}, f"{POST}/named": NO})
    stage.net.write(did, dict.fromkeys([unseen, edited_out, never_matched, f"{POST}/named"]))
    stage.run()
    assert stage.changes() == [("create", edited_in), ("delete", unseen)]
    assert (stage.view(did).records, stage.jobs()) == (2, [])


def test_under_hints_only_the_named_paths_are_read():
    stage = without_backfill("signal", {"jetstreams": ["https://jetstream.test"]}, [POST])
    did, (deleted, *_) = with_history(stage)
    new = stage.net.create(did, POST)
    stage.hint(did, new)
    stage.net.delete(did, deleted)
    stage.frames()
    stage.run()
    for _ in range(2):  # a Jetstream repeats events when it is dialled again
        stage.hint(did, deleted, deleted=True)
        stage.run()
    assert stage.changes() == [("create", new), ("delete", deleted)]
    assert stage.jobs("export") == []
    lost = stage.net.create(did, POST)
    stage.frames()
    stage.wait(stage.settings.sweep_interval)
    stage.run()
    assert stage.changes()[2:] == [("create", lost)]
