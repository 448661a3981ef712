from streams import messages as m
from streams.runtime.api import step as steps
from tests.repos.stage import POST, Stage


def awaiting_export(stage, records):
    did = stage.net.create_account(records=records)
    stage.frames()
    stage.list(did)
    stage.resolve(did)
    return did


def test_history_opens_with_the_identity_and_ends_with_synced(stage):
    stage.page_records = 4
    did = awaiting_export(stage, 10)
    stage.answer(did)
    assert [event["type"] for event in stage.events] == ["identity", *["record"] * 10, "synced"]
    rev = stage.net.truth(did).rev
    assert {(e["record"]["live"], e["record"]["rev"]) for e in stage.events[1:-1]} == {(False, rev)}
    assert [each.state for each in stage.view(did).transitions] == ["pending", "syncing", "active"]
    stage.assert_true_copy()


def test_records_do_not_wait_for_a_handle(stage):
    did = stage.net.create_account(records=2)
    stage.frames()
    stage.list(did)
    stage.asked.lookups[did].watch = False  # so the stage keeps the handle back
    stage.run()
    assert (len(stage.changes()), stage.statuses()) == (2, [])
    stage.send("identities", m.Handle(did=did, handle=stage.net.truth(did).handle))
    stage.assert_true_copy()


def test_an_empty_repo_is_synced(stage):
    did = stage.synced(records=0)
    assert stage.fold.synced[did] == stage.net.truth(did).rev


def test_commits_during_a_backfill_hurry_it_and_follow_it(stage):
    did = awaiting_export(stage, 3)
    before = stage.net.create(did)
    pages = stage.answers(did)
    after = stage.net.create(did)
    stage.deliver()
    assert [each.priority for each in stage.asked.log if isinstance(each, m.Hurry)] == [1]
    assert stage.changes() == []
    for page in pages:
        stage.send(*page)
    assert stage.changes().count(("create", before)) == 1
    assert stage.changes()[-1] == ("create", after)
    assert [event["type"] for event in stage.events[-2:]] == ["synced", "record"]
    assert len(stage.jobs()) == 1
    stage.assert_true_copy()


def test_held_commits_past_the_limit_cost_an_export_only_if_the_rest_do_not_chain():
    for exported_after, exports in ((3, 1), (0, 2)):
        stage = Stage(max_held_frames=2)
        did = awaiting_export(stage, 1)
        for count in range(5):
            if count == exported_after:
                pages = stage.answers(did)
            stage.net.create(did)
        stage.deliver()
        assert stage.view(did).held == 2
        stage.send(*pages[0])
        stage.run()
        assert len(stage.jobs("export")) == exports
        stage.assert_true_copy()


def test_an_interrupted_backfill_starts_over_and_repeats_nothing(stage):
    stage.page_records = 3
    did = awaiting_export(stage, {f"{POST}/{n:02d}": {"n": n} for n in range(10)})
    job = stage.asked.jobs[did]
    for page in stage.answers(did)[:2]:
        stage.send(*page)
    stage.net.write(did, {f"{POST}/00": None, f"{POST}/01": {"n": -1}})
    stage.frames()
    stage.asked.jobs[did] = job  # as when `hosts` restarts and fetches it again
    stage.run()
    assert len(stage.changes()) == 12
    stage.assert_true_copy()


def test_a_lost_page_leaves_the_repo_unsynced_until_the_job_is_sent_again(stage):
    stage.page_records = 2
    did = awaiting_export(stage, 6)
    first, _, last = stage.answers(did)
    stage.send(*first)
    stage.send(*last)
    assert (stage.view(did).state, len(stage.changes())) == ("syncing", 2)
    stage.wait(stage.settings.request_deadline)
    assert len({job.id for job in stage.jobs()}) == 1
    stage.run()
    stage.assert_true_copy()


def test_pages_of_a_superseded_job_are_ignored(stage):
    did = awaiting_export(stage, 3)
    [page] = stage.answers(did)
    stage.net.rotate_key(did)
    stage.deliver()
    stage.resolve(did)
    stage.send(*page)
    assert stage.changes() == []
    stage.run()
    stage.assert_true_copy()


def test_a_resync_of_an_unchanged_repo_emits_no_record(stage):
    did = stage.synced(records=600)
    stage.send("repos-commands", m.Resync(did=did))
    stage.send("repos-commands", m.Resync(did=did))
    stage.run()
    assert [job.priority for job in stage.jobs("export")] == [m.Priority.HAND]
    assert [event["type"] for event in stage.events] == ["synced"]


def test_a_page_that_deletes_more_than_a_step_holds_goes_on_in_later_steps(stage, monkeypatch):
    monkeypatch.setattr(steps, "MAX_WRITES", 300)
    monkeypatch.setattr("streams.repos.tables.records.WINDOW_CHUNKS", 1)
    did = stage.net.create_account(records={f"{POST}/z{n}": {"n": n} for n in range(3)})
    backup = stage.net.back_up(did)
    for start in range(0, 2000, 200):
        stage.net.write(did, {f"{POST}/{n:04d}": {"n": n} for n in range(start, start + 200)})
    stage.run()
    stage.net.restore(did, backup)
    stage.deliver()
    stage.answer(did)
    stage.page_records = 1
    for topic, page in stage.answers(did):
        stage.cluster.feed(topic, did, page.encode())
    before = len(stage.cluster.messages("events"))
    stage.cluster.step("repos")
    assert 0 < len(stage.cluster.messages("events")) - before <= 2 * 256 + 300
    stage.run()
    assert stage.view(did).records == 3
    stage.assert_true_copy()
