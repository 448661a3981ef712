import pytest

from streams import messages as m
from tests.repos.stage import NOTE, POST, Stage

WITH_NOTE = {f"{NOTE}/a": {"text": "1"}, f"{POST}/a": {"text": "2"}}
WITHOUT = {f"{POST}/a": {"text": "2"}}


@pytest.fixture
def stage():
    return Stage("signal", signals=["com.example.*"])


def account(stage, records, **more):
    did = stage.net.create_account(records=records, **more)
    stage.frames()
    return did


def pending(stage, host):
    stage.send("discovered", m.CountPending(host=host.url, id=7))
    return stage.asked.log[-1].pending


def test_only_repos_with_a_signal_are_tracked_and_the_rest_cost_no_look_up(stage):
    wanted, unwanted = account(stage, WITH_NOTE), account(stage, WITHOUT)
    stage.list(wanted)
    stage.list(unwanted)
    stage.run()
    assert (stage.view(wanted).state, stage.view(unwanted).state) == ("active", "no-signal")
    assert {lookup.did for lookup in stage.lookups()} == {wanted}
    assert {event[event["type"]]["did"] for event in stage.events} == {wanted}
    stage.assert_true_copy([wanted])


def test_a_did_listed_by_three_sources_twice_is_checked_once(stage):
    did = account(stage, WITHOUT)
    for _ in range(2):
        stage.list(did, stage.net.relay, rev="", head="")
        stage.list(did, stage.net.relay)
        stage.list(did)
        stage.run()
    assert len(stage.jobs()) == 1


def test_no_signal_is_checked_again_when_the_rev_or_the_signals_change(stage):
    did = account(stage, WITHOUT)
    stage.list(did)
    stage.run()
    with stage.net.frames("lost"):
        stage.net.create(did, POST)
    stage.list(did)
    stage.run()
    assert (len(stage.jobs()), stage.view(did).state) == (2, "no-signal")
    stage.configure(signals=[POST])
    stage.list(did)
    stage.run()
    stage.assert_true_copy()


def test_a_live_write_to_a_signal_collection_promotes_with_history(stage):
    did = account(stage, WITHOUT)
    stage.net.create(did, POST)
    stage.run()
    assert stage.view(did) is None
    stage.net.create(did, NOTE)
    stage.run()
    assert [job.kind for job in stage.jobs()] == ["export"]
    stage.assert_true_copy()


def test_a_forged_write_to_a_signal_collection_promotes_nothing():
    stage = Stage("signal", signals=["app.bsky.*"])
    did = account(stage, {f"{NOTE}/a": {"text": "1"}})
    stage.net.forge(did)
    stage.run()
    assert (stage.view(did).state, stage.events) == ("no-signal", [])


@pytest.mark.parametrize("cause", ["refused", "host", "other", "bad-json"])
def test_a_failed_check_is_not_no_signal(stage, cause):
    did = account(stage, WITH_NOTE)
    stage.list(did)
    stage.fail_job(did, cause)
    assert stage.view(did).state == "discovered"
    stage.wait(1000)
    stage.run()
    stage.assert_true_copy()


def test_a_repo_error_means_no_signal_only_from_its_own_pds(stage):
    old, new = stage.net.pdses
    moved, gone = account(stage, WITH_NOTE, pds=old), account(stage, WITH_NOTE)
    stage.list(moved, stage.net.relay)
    stage.list(gone)
    stage.resolve(moved)
    with stage.net.frames("lost"):
        stage.net.migrate(moved, new)
        stage.net.deactivate(gone)
    stage.run()
    assert (stage.view(moved).state, stage.view(gone).state) == ("active", "no-signal")
    with stage.net.frames("lost"):
        stage.net.activate(gone)
    stage.list(gone)
    stage.run()
    stage.assert_true_copy()


def test_a_did_named_only_by_someone_elses_pds_is_not_tracked():
    stage = Stage("full")
    own, other = stage.net.pdses
    did = account(stage, WITHOUT, pds=own)
    stage.list(did, other)
    stage.run()
    assert (stage.view(did).state, stage.events, stage.jobs()) == ("untracked", [], [])
    stage.list(did, own)
    stage.run()
    stage.assert_true_copy()


def test_excluded_and_inactive_dids_cost_no_request(stage):
    excluded, inactive = account(stage, WITH_NOTE), account(stage, WITH_NOTE)
    stage.configure(excludes=[excluded])
    stage.list(excluded)
    stage.list(inactive, active=False)
    stage.net.create(excluded, NOTE)
    stage.send("repos-commands", m.Track(did=excluded))
    stage.run()
    assert stage.asked.log == []
    assert stage.view(excluded).state == "excluded"


@pytest.mark.parametrize("mode", ["manual", "signal", "full"])
def test_a_bare_did_is_picked_up_from_any_partition(mode):
    stage = Stage(mode, signals=[NOTE], partitions=4)
    dids = [account(stage, WITH_NOTE) for _ in range(4)]
    for did, form in zip(dids, ("{}", "\ufeff{}\r\n", " {} ", '"{}"'), strict=True):
        stage.cluster.feed("discovered", None, form.format(did).encode(), partition=0)
    stage.cluster.feed("discovered", None, b"alice", partition=0)
    stage.run()
    assert stage.fold.differences(stage.net) == []
    assert stage.refusals() == ["bad-message"]


def test_pending_work_counts_for_the_relay_until_the_host_is_known(stage):
    relay, pds = stage.net.relay, stage.net.pdses[0]
    first, second = (account(stage, WITH_NOTE, pds=pds) for _ in range(2))
    stage.list(first, relay)
    stage.list(second, relay)
    assert (pending(stage, relay), pending(stage, pds)) == (2, 0)
    stage.resolve(first)
    stage.resolve(second)
    assert (pending(stage, relay), pending(stage, pds)) == (0, 2)
    stage.fail_job(first, "other")
    assert pending(stage, pds) == 1
    stage.run()
    assert pending(stage, pds) == 0
