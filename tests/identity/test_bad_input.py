"""Nothing that a directory or a producer sends is a handler's error, or makes a step long."""

import json
from random import Random

import pytest

from streams.identity.did.fetches import due_fetches, on_fetched
from streams.identity.handles import watches
from streams.identity.handles.watches import HandleTaken
from streams.identity.tables import WATCHES, FetchLane, PendingFetch, PlcThrottleUpdate, put_pending
from streams.messages import INVALID_HANDLE, Configure, Forget, Lookup
from streams.net.handles import HandleResolution
from streams.net.outcomes import Reply
from streams.net.throttle import Throttle, Verdict
from streams.scope import Config
from tests.hosts.bad_input import (
    STEP_WRITES,
    assert_only_the_input_is_blamed,
    garbage,
    small_steps,
    spoiled,
)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("world", [{"strict": False}], indirect=True)
def test_garbage_on_either_topic_is_never_a_handlers_error(world, seed):
    random, cluster, did = Random(seed), world.cluster, world.did
    for number in range(1, 120):
        now, verdict = cluster.now, random.choice(list(Verdict))
        throttle = Throttle(bans=1, banned_until=now + 1)
        for topic, message in [
            ("lookups", Lookup(did=did, id=number, fresh=True, watch=True)),
            ("lookups", Forget(did=did)),
            ("identity-commands", Configure(config=Config(version=number))),
            ("identity-commands", HandleTaken(handle=world.net.truth(did).handle, did=did, at=now)),
            (
                "identity-commands",
                PlcThrottleUpdate(
                    host=world.settings.plc, partition=1, at=now, verdict=verdict, throttle=throttle
                ),
            ),
        ]:
            cluster.feed(topic, did, garbage(random, message))
        world.wait(2)
        cluster.gauges("identity")
    assert_only_the_input_is_blamed(cluster)


def test_every_lookup_is_answered_whatever_its_document_holds(world):
    random, cluster = Random(1), world.cluster
    for number in range(1, 200):
        world.send(world.did, number, fresh=True, watch=True)
        [fetch] = due_fetches(
            cluster.table("identity"), world.settings, FetchLane.PLC, cluster.now, 1
        )
        document = spoiled(random, world.net.document(world.did))
        reply = Reply(fetch.url, 200, body=json.dumps(document).encode().replace(b"\\ud800", b""))
        if reply.json() is None:  # the directory's outage, which a look-up waits out
            reply = Reply(fetch.url, 404, body=reply.body)
        cluster.submit(
            "identity",
            lambda step, f=fetch, r=reply: on_fetched(step, world.settings, f, r, step.now),
        )
        assert number in [getattr(each, "lookup", 0) for each in world.said()]


def test_a_probe_fails_many_lookups_in_bounded_steps(world, monkeypatch):
    dids = [f"did:plc:a{n}" for n in range(100)]

    def set_aside(step):
        for did in dids:
            pending = PendingFetch(ticket=1, priority=0, since=step.now, lookup=1, error="HTTP 500")
            put_pending(step, did, pending, FetchLane.AWAITING_PROBE)

    world.commit([set_aside])
    most_writes = small_steps(monkeypatch)
    world.wait()
    assert sorted(each.did for each in world.said()) == sorted(dids)
    assert most_writes() < 2 * STEP_WRITES


def test_a_handle_verified_for_many_dids_at_once_stays_with_the_last(world, monkeypatch):
    monkeypatch.setattr(watches, "_MAX_PER_STEP", 4)
    cluster, dids = world.cluster, sorted(world.here)
    assert len(dids) > 8
    for did in dids:
        world.ask(did, watch=True)

    def verify_all(step):
        for number, did in enumerate(dids):
            watch, claim = WATCHES.get(step, did), HandleResolution(did)
            watches.conclude(step, world.settings, did, watch, "one.test", claim, step.now + number)

    world.commit([verify_all])
    cluster.settle()
    assert dict(world.handles()) == dict.fromkeys(dids, INVALID_HANDLE) | {dids[-1]: "one.test"}


@pytest.mark.parametrize("world", [{"handle_batch": 10_000}], indirect=True)
def test_a_pass_takes_a_bounded_batch_however_large_the_setting(world, monkeypatch):
    monkeypatch.setattr(watches, "_MAX_PER_STEP", 4)
    for did in world.here:
        world.ask(did, watch=True)
    world.cluster.now += world.settings.identity_ttl + 60
    world.cluster.settle()
    assert len(world.resolver.begin(limit=100)) == 4
    world.wait()
    assert {world.fetches(did) for did in world.here} <= {2, 3}
