import pytest

from streams import metrics
from streams.identity.did.fetches import PROBE_DID
from streams.messages import Priority

DAY = 86400


def outcomes(world):
    return {answer.did: answer.resolution for answer in world.said()}


@pytest.mark.parametrize("method", ["plc", "web"])
def test_a_lookup_gives_the_key_and_pds_and_keeps_the_document(world, method):
    did = world.net.create_account(method=method)
    world.ask(did, 7)
    (answer,), document = world.said(), world.net.document(did)
    assert (answer.lookup, answer.resolution, answer.pds) == (7, "found", world.net.truth(did).pds)
    assert answer.key == document["verificationMethod"][0]["publicKeyMultibase"]
    assert world.query("document", did).document == document


def test_a_cached_answer_serves_unless_it_is_old_or_a_fresh_one_is_asked_for(world):
    counts = []
    for id, seconds, fresh in [(1, 0, False), (2, 60, False), (3, 0, True), (4, DAY + 1, False)]:
        world.wait(seconds)
        world.ask(world.did, id, fresh=fresh)
        counts.append(world.fetches())
    assert counts == [1, 1, 2, 3]
    assert [answer.lookup for answer in world.said()] == [1, 2, 3, 4]


def test_a_fresh_lookup_is_not_answered_by_a_request_that_began_before_it(world):
    world.send(world.did, 1)
    slow = world.resolver.begin()
    world.net.rotate_key(world.did)
    world.send(world.did, 2, fresh=True)
    world.commit(slow)
    assert world.said() == []
    world.wait()
    world.commit(slow)
    world.ask(world.did, 3)
    key = world.net.document(world.did)["verificationMethod"][0]["publicKeyMultibase"]
    assert [(answer.lookup, answer.key) for answer in world.said()] == [(2, key), (3, key)]


def test_a_lookup_with_no_id_fetches_and_displaces_nothing(world):
    world.send(world.did, 5)
    world.send(world.did, 0)
    world.ask(world.here[1], 0)
    assert [answer.lookup for answer in world.said()] == [5]
    assert world.query("document", world.here[1])


def test_only_watched_dids_are_kept_for_good(world):
    world.ask(world.here[0], watch=True)
    world.ask(world.here[1])
    world.wait(DAY + 1)
    assert [bool(world.query("lookup", did)) for did in world.here[:2]] == [True, False]


def test_lookups_go_by_priority(world):
    priorities = [Priority.BULK, Priority.REPAIR, Priority.HAND]
    for did, priority in zip(world.here, priorities, strict=False):
        world.send(did, priority=priority)
    world.wait()
    assert list(outcomes(world)) == world.here[2::-1]


def test_tombstones_strangers_and_other_methods_are_told_apart(world):
    world.net.tombstone(world.did)
    expected = {world.did: "tombstoned", "did:plc:nobody": "failed", "did:key:z6": "failed"}
    for did in expected:
        world.ask(did)
    assert outcomes(world) == expected
    assert world.fetches() == 2


def test_a_did_web_that_hangs_gets_three_tries(world):
    did = world.net.create_account(method="web")
    fault = world.net.fault(world.net.resolver, "hang", method="document")
    world.ask(did)
    assert (outcomes(world), fault.hits) == ({did: "failed"}, 3)
    view = world.query("lookup", did)
    assert (view.outage, view.settled_at, view.waiting_for) == (True, world.cluster.now, "")


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "hang"},
        *({"kind": "status", "status": status} for status in (403, 429, 500, 503)),
    ],
)
def test_while_the_directory_fails_lookups_wait_and_no_did_is_charged(world, fault):
    world.net.fault(world.net.plc, **fault)
    dids = world.here + world.there
    for did in dids:
        world.send(did)
    for _ in range(30):
        world.wait(20)
    assert world.said() == []
    assert world.fetches() < 30
    assert world.cluster.gauges("identity")[metrics.DIRECTORY_BLOCKED, ()]
    assert world.cluster.gauges("identity")[metrics.QUEUE_DEPTH, ("lookups",)] == len(dids)
    world.net.clear_faults()
    world.wait(400)
    assert outcomes(world) == dict.fromkeys(dids, "found")


def test_a_ban_holds_for_every_partition_and_one_probe_ends_it(world):
    world.net.fault(world.net.plc, "status", status=503, count=1)
    world.ask(world.did)
    world.ask(world.there[0])
    world.wait(14)
    assert world.fetches() == 1
    assert "PLC directory, which is down" in world.query("lookup", world.there[0]).waiting_for
    world.wait(1)
    assert world.fetches(PROBE_DID) == 1
    assert outcomes(world) == {world.did: "found", world.there[0]: "found"}


def test_a_pause_holds_for_every_partition(world):
    world.net.fault(world.net.plc, "status", status=429, headers={"Retry-After": "9"}, count=1)
    world.ask(world.did)
    world.ask(world.there[0])
    world.wait(8)
    assert world.fetches() == 1
    world.wait(1)
    assert len(world.said()) == 2


@pytest.mark.parametrize(
    "fault",
    [{"kind": "hang"}, {"kind": "status", "status": 500}, {"kind": "status", "status": 502}],
)
def test_a_did_that_alone_keeps_failing_is_failed_and_bans_once_at_most(world, fault):
    world.net.fault(world.net.plc, did=world.did, **fault)
    world.send(world.did)
    world.ask(world.here[1])
    world.wait(15)
    assert outcomes(world) == {world.did: "failed", world.here[1]: "found"}
    assert not world.cluster.gauges("identity")[metrics.DIRECTORY_BLOCKED, ()]


@pytest.mark.parametrize(("status", "words"), [(503, "is down"), (429, "asks for a pause")])
def test_a_blocked_directory_is_one_problem_from_start_to_end_and_floods_no_log(
    world, caplog, status, words
):
    began = world.cluster.now
    world.net.fault(world.net.plc, "status", status=status)
    world.ask(world.did)
    for _ in range(5):
        world.wait(61)
        (problem,) = world.problems()
        assert (problem.kind, problem.count) == ("directory-blocked", 1)
        assert (words in problem.message, problem.since) == (True, pytest.approx(began, abs=1))
    world.net.clear_faults()
    world.wait(301)
    assert (world.problems(0), world.problems(1), caplog.messages) == ([], [], [])
