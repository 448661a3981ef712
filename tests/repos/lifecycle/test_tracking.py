from streams import messages as m
from tests.repos.stage import LIKE, NOTE, POST, Stage

MIXED = {f"{POST}/a": {"text": "1"}, f"{LIKE}/a": {"n": 2}, f"{NOTE}/a": {"n": 3}}


def test_a_wider_filter_fetches_only_the_repos_that_have_the_collection(stage):
    stage.configure(collections=[POST])
    has, _ = stage.synced(MIXED), stage.synced({f"{POST}/a": {"text": "1"}})
    stage.configure(collections=[POST, NOTE])
    stage.run()
    assert [job.did for job in stage.jobs()] == [has]
    assert stage.changes() == [("create", f"{NOTE}/a")]
    stage.assert_true_copy(collections=[POST, NOTE])


def test_a_newly_wanted_collection_has_its_history_before_its_live_changes(stage):
    stage.configure(collections=[POST])
    did = stage.synced(MIXED)
    stage.configure(collections=[])
    stage.net.delete(did, f"{NOTE}/a")
    stage.deliver()
    assert stage.changes() == []
    stage.run()
    stage.assert_true_copy()


def test_a_narrower_filter_emits_deletes_and_fetches_nothing(stage):
    stage.synced(MIXED)
    stage.configure(collections=["app.bsky.feed.*"])
    stage.run()
    assert (stage.changes(), stage.jobs()) == ([("delete", f"{NOTE}/a")], [])
    stage.assert_true_copy(collections=["app.bsky.feed.*"])


def test_a_filter_change_supersedes_an_export_under_way(stage):
    stage.page_records = 1
    did = stage.net.create_account(records=MIXED)
    stage.deliver()
    stage.resolve(did)
    first, *rest = stage.answers(did)
    stage.send(*first)
    stage.configure(collections=[NOTE])
    for page in rest:
        stage.send(*page)
    stage.run()
    stage.assert_true_copy(collections=[NOTE])


def test_an_older_configuration_is_ignored(stage):
    old = stage.config
    stage.configure(collections=[POST])
    stage.synced(MIXED)
    stage.send("discovered", m.Configure(config=old))
    stage.run()
    assert stage.events == []


def test_untracking_emits_nothing_and_tracking_again_only_the_difference():
    stage = Stage("manual")
    did = stage.synced(MIXED)
    stage.send("repos-commands", m.Untrack(did=did))
    stage.net.delete(did, f"{LIKE}/a")
    path = stage.net.create(did)
    stage.run()
    assert (stage.events, stage.holders(POST).items) == ([], [])
    assert isinstance(stage.asked.log[-1], m.Forget)
    stage.send("repos-commands", m.Track(did=did))
    stage.run()
    assert stage.changes() == [("delete", f"{LIKE}/a"), ("create", path)]
    stage.assert_true_copy()


def test_a_removed_repo_stays_out_of_a_full_crawl_and_a_purge_deletes_its_records(stage):
    did = stage.synced(MIXED)
    stage.send("repos-commands", m.Untrack(did=did, purge=True))
    stage.net.create(did)
    stage.list(did)
    stage.run()
    assert sorted(stage.changes()) == sorted(("delete", path) for path in MIXED)
    assert stage.view(did).state == "untracked"


def test_a_did_that_leaves_the_start_up_list_stays_if_the_mode_wants_it(stage):
    did = stage.synced()
    stage.send("repos-commands", m.Track(did=did))
    stage.send("repos-commands", m.Untrack(did=did, keep_out=False))
    assert (stage.view(did).state, stage.view(did).by_hand) == ("active", False)
    stage.configure(mode="manual")
    stage.run()
    assert (stage.view(did).state, stage.events) == ("untracked", [])


def test_going_from_every_repo_to_signals_uses_the_index_and_no_request(stage):
    stays, goes = stage.synced(MIXED), stage.synced({f"{POST}/a": {"text": "1"}})
    stage.configure(mode="signal", signals=[NOTE])
    stage.run()
    assert (stage.view(stays).state, stage.view(goes).state) == ("active", "no-signal")
    assert (stage.jobs(), stage.events) == ([], [])


def test_an_exclusion_takes_effect_and_can_be_lifted(stage):
    did = stage.synced()
    stage.configure(excludes=[did])
    path = stage.net.create(did)
    stage.run()
    assert (stage.view(did).state, stage.events) == ("excluded", [])
    stage.configure(excludes=[])
    stage.run()
    assert stage.changes() == [("create", path)]


def test_index_only_emits_no_records_and_can_become_a_full_copy():
    stage = Stage("index")
    did = stage.synced({f"{POST}/a": {"text": "1"}})
    stage.net.create(did, NOTE)
    stage.run()
    assert not any(stage.fold.records.values())
    assert stage.holders(POST).items == stage.holders(NOTE).items == [did]
    stage.configure(mode="full")
    stage.run()
    stage.assert_true_copy()
