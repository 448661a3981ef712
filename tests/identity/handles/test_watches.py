import logging

import pytest

from streams.identity.did.fetches import due_fetches
from streams.identity.tables import CHECKS, FetchLane, Stage
from streams.messages import INVALID_HANDLE, Forget

HOUR, DAY = 3600, 86400
with_local_pds = pytest.mark.parametrize("world", [{"local": True}], indirect=True)


def watch(world, *dids):
    for did in dids:
        world.ask(did, watch=True)
    return world.handles()


def true_handle(world, did):
    return did, world.net.truth(did).handle


def test_a_handle_is_verified_at_once_and_then_served_from_the_table(world):
    assert watch(world, world.did, world.did) == [true_handle(world, world.did)] * 2
    assert (world.fetches(), len(world.net.requests("resolveHandle"))) == (1, 1)


def test_a_handle_must_agree_both_ways(world):
    world.net.change_handle(world.did, verifies=False)
    nameless = world.net.create_account(also_known_as=False)
    dids = [world.did, nameless, "did:key:z6"]
    assert watch(world, *dids) == [(did, INVALID_HANDLE) for did in dids]


def test_a_first_check_in_an_outage_is_invalid_and_tried_again(world):
    world.net.set_down(world.net.resolver, True)
    assert watch(world, world.did) == [(world.did, INVALID_HANDLE)]
    world.net.set_down(world.net.resolver, False)
    world.wait(121)
    assert world.handles() == [true_handle(world, world.did)]
    assert world.fetches() == 1


def test_a_passing_outage_keeps_a_good_handle(world):
    good = watch(world, world.did)
    world.net.set_down(world.net.resolver, True)
    world.wait(DAY + 61)
    world.ask(world.did, 2, fresh=True, watch=True)
    assert world.handles() == good


def test_an_outage_does_not_keep_a_handle_that_the_document_gave_up(world):
    watch(world, world.did)
    world.net.change_handle(world.did)
    world.net.set_down(world.net.resolver, True)
    world.ask(world.did, 2, fresh=True, watch=True)
    assert world.handles() == [(world.did, INVALID_HANDLE)]


def test_a_429_from_the_resolver_is_waited_out_and_condemns_no_handle(world):
    world.net.fault(world.net.resolver, "status", status=429, count=1)
    assert watch(world, *world.here[:2]) == []
    world.wait(60)
    assert sorted(world.handles()) == sorted(true_handle(world, did) for did in world.here[:2])


def test_a_handle_that_moves_leaves_its_first_did_in_another_partition(world):
    ((_, handle),) = watch(world, world.did)
    world.net.change_handle(world.there[0], handle)
    assert watch(world, world.there[0]) == [(world.there[0], handle), (world.did, INVALID_HANDLE)]


def test_a_slow_check_does_not_take_a_handle_from_its_new_did(world):
    handle = world.net.truth(world.did).handle
    world.send(world.did, watch=True)
    world.commit(world.resolver.begin())
    slow = world.resolver.begin()
    world.cluster.advance(1)
    world.net.change_handle(world.there[0], handle)
    world.send(world.there[0], watch=True)
    for _ in range(2):
        for work in world.resolver.begin(partition=1):
            world.cluster.submit("identity", work, partition=1)
    world.cluster.settle()
    world.commit(slow)
    world.wait()
    assert dict(world.handles()) == {world.did: INVALID_HANDLE, world.there[0]: handle}


def test_a_slow_check_never_overwrites_a_newer_one(world):
    world.send(world.did, watch=True)
    world.commit(world.resolver.begin())
    slow = world.resolver.begin()
    world.net.change_handle(world.did)
    world.ask(world.did, 2, fresh=True, watch=True)
    world.commit(slow)
    assert world.handles() == [true_handle(world, world.did)]


def test_the_pass_finds_changes_whose_frames_were_lost(world):
    watch(world, world.did)
    handle = world.net.change_handle(world.did)
    world.net.migrate(world.did)
    world.wait(DAY + 61)
    moved, renamed = world.said()
    assert (moved.lookup, moved.pds, renamed.handle) == (0, world.net.truth(world.did).pds, handle)


@pytest.mark.parametrize("world", [{"handle_batch": 3}], indirect=True)
def test_a_pass_goes_batch_by_batch_and_reports(world, caplog):
    caplog.set_level(logging.INFO)
    watch(world, *world.here[:7])
    world.net.change_handle(world.did, verifies=False)
    world.cluster.advance(DAY + 30)
    world.cluster.advance(world.cluster.next_timer() - world.cluster.now)
    table = world.cluster.table("identity")
    assert CHECKS.depth(table, Stage.RESTING) in (1, 4)
    world.wait()
    assert "Handle pass: 6 resolved, 1 failed, 0 skipped" in caplog.text


def test_a_key_goes_ahead_of_the_pass(world):
    watch(world, *world.here[:3])
    world.cluster.advance(DAY + 61)
    world.send(world.here[3])
    table = world.cluster.table("identity")
    due = due_fetches(table, world.settings, FetchLane.PLC, world.cluster.now, 9)
    assert (due[0].did, len(due)) == (world.here[3], 4)


def test_an_unresolvable_did_rests_for_an_hour_or_until_a_fresh_lookup(world):
    assert watch(world, "did:plc:nobody") == [("did:plc:nobody", INVALID_HANDLE)]
    world.wait(HOUR - 1)
    assert world.fetches() == 1
    world.wait(62)
    assert world.fetches() == 2
    world.ask("did:plc:nobody", 2, fresh=True, watch=True)
    assert world.fetches() == 3


def test_a_forgotten_did_is_left_alone_and_then_leaves_the_table(world):
    watch(world, world.did)
    world.cluster.feed("lookups", world.did, Forget(did=world.did))
    world.wait(DAY + 61)
    assert world.fetches() == 1
    assert not any(world.did.encode() in key for key in world.cluster.table("identity").rows)


@with_local_pds
def test_the_local_pds_is_asked_first_for_handles_and_never_for_keys(world):
    world.net.set_down(world.net.plc, True)
    world.ask(world.did, watch=True)
    assert [(each.did, each.handle) for each in world.said()] == [true_handle(world, world.did)]


@with_local_pds
def test_the_pass_needs_no_directory_for_the_local_pdss_accounts(world):
    watch(world, world.did)
    world.net.change_handle(world.did)
    world.wait(DAY + 61)
    assert (world.handles(), world.fetches()) == ([true_handle(world, world.did)], 1)


@with_local_pds
def test_an_outage_of_the_local_pds_falls_through(world):
    world.net.set_down(world.net.pdses[0], True)
    assert watch(world, world.did) == [true_handle(world, world.did)]


@with_local_pds
def test_the_local_pds_is_asked_whatever_the_method(world):
    assert watch(world, "did:key:z6") == [("did:key:z6", INVALID_HANDLE)]
    assert len(world.net.requests("describeRepo", did="did:key:z6")) == 1
