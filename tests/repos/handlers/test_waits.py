"""The hint of a writer who waits for a rev, and `synced_rev`, which tells that it is there."""

from streams.messages import Track
from tests.repos.handlers.test_hints import JETSTREAM, write
from tests.repos.stage import NOTE, POST


def hinted(stage):
    stage.configure(JETSTREAM, collections=[NOTE])
    return stage.synced()


def test_under_hints_all_that_is_wanted_is_read_at_once_however_often(stage):
    did = hinted(stage)
    for number in range(8):
        write(stage, did, f"{NOTE}/{number}", hinted=False)
        stage.hint(did, kind="wait")
        stage.run(1)
        assert stage.view(did).synced_rev == stage.net.truth(did).rev
    written = [event["record"] for event in stage.events if event["type"] == "record"]
    assert [(each["live"], "repair" in each) for each in written] == [(True, False)] * 8


def test_a_range_of_some_paths_does_not_vouch_for_its_rev(stage):
    did = hinted(stage)
    before = stage.view(did).synced_rev
    write(stage, did, f"{NOTE}/lost", hinted=False)
    write(stage, did, f"{NOTE}/hinted")
    stage.answer(did)
    assert (stage.view(did).rev, stage.view(did).synced_rev) == (stage.net.truth(did).rev, before)


def test_a_rev_that_wrote_nothing_wanted_is_reached_and_then_asks_for_no_more(stage):
    did = hinted(stage)
    write(stage, did, f"{POST}/unwanted", hinted=False)
    stage.hint(did, kind="wait")
    stage.answer(did)
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    jobs = len(stage.jobs())
    stage.hint(did, kind="wait")
    assert len(stage.jobs()) == jobs


def test_on_the_firehose_the_pds_is_asked_only_if_the_frame_does_not_come(stage):
    did = stage.synced()
    stage.net.create(did)
    stage.hint(did, kind="wait")
    stage.deliver()
    stage.run()
    assert (stage.view(did).synced_rev, stage.jobs()) == (stage.net.truth(did).rev, [])
    write(stage, did, f"{NOTE}/lost", hinted=False)
    stage.hint(did, kind="wait")
    stage.run()
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    stage.assert_true_copy()


def test_without_backfill_the_write_that_is_waited_for_is_not_history(stage):
    stage.configure({"backfill": "none"}, mode="manual")
    did = stage.net.create_account(records=3)
    stage.wait(60)
    path = stage.net.create(did, NOTE)
    stage.frames()
    stage.wait(5)
    stage.send("repos-commands", Track(did=did))
    stage.hint(did, kind="wait")
    stage.run()
    assert stage.view(did).synced_rev == stage.net.truth(did).rev
    assert stage.changes() == [("create", path)]
