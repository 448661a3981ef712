import time
from itertools import pairwise

import pytest

from streams.identity.handles import operators
from streams.identity.role import build
from streams.identity.tables import CHECKS, HELD_CHECKS, WATCHES, Stage
from streams.messages import INVALID_HANDLE, Forget, Handle, Lookup
from streams.net.handles import HandleResolution, HandleResolver
from streams.net.outcomes import Reply
from streams.runtime.testing import Cluster
from streams.settings import Settings
from streams.simulator.server import Simulator
from tests.identity.test_tasks import answers

BY_SITES = pytest.mark.parametrize("world", [{"handle_resolver": None}], indirect=True)


def limit_the_shared_domain(world, count):
    world.net.fault(world.net.resolver, "status", status=429, count=count)
    world.ask(world.did, watch=True)


@pytest.mark.parametrize(
    ("handle", "operator"),
    [
        ("alice.bsky.social", "bsky.social"),
        ("a.b.example.com", "example.com"),
        ("example.com", "example.com"),
        ("alice.co.uk", "alice.co.uk"),
        ("alice.app.co.uk", "app.co.uk"),
    ],
)
def test_a_handles_operator_is_the_domain_that_it_is_registered_under(handle, operator):
    assert operators.operator_of(Settings(), handle) == operator


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 20),
        ({"host_rate": {"app.test": 3}}, 3),
        ({"handle_resolver": "resolver.test"}, 20),
        ({"handle_resolver": "resolver.test", "host_rate": {"resolver.test": 90}}, 90),
        ({"handle_resolver": "http://127.0.0.1:2583"}, float("inf")),
    ],
)
def test_the_rate_is_polite_unless_it_is_set_or_the_service_is_local(settings, rate):
    settings = Settings(**settings)
    assert operators.rate(settings, operators.operator_of(settings, "a.app.test")) == rate


@BY_SITES
def test_a_429_pauses_its_domain_in_every_partition_and_no_other_domain(world):
    limit_the_shared_domain(world, 1)
    began, loner = world.cluster.now, world.there[0]
    world.net.change_handle(loner, "loner.test")
    for did in world.there:
        world.ask(did, watch=True)
    assert world.handles() == [(loner, "loner.test")]
    (problem,) = world.problems(partition=1)
    assert (problem.kind, problem.subject) == ("handles-held", "sim.test")
    assert (problem.since, problem.count) == (pytest.approx(began, abs=1), len(world.there) - 1)
    assert "sim.test" in world.query("lookup", world.there[1]).waiting_for

    world.wait(61)
    expected = {did: world.net.truth(did).handle for did in (world.did, *world.there[1:])}
    assert dict(world.handles()) == expected
    assert world.problems(0) == world.problems(1) == []


def test_a_429_from_the_resolver_pauses_every_partition(world):
    limit_the_shared_domain(world, 1)
    world.ask(world.there[0], watch=True)
    assert len(world.net.resolver.requests) == 1
    assert [problem.kind for problem in world.problems(1)] == ["handles-held"]


def test_a_resolver_that_keeps_failing_is_a_problem_until_it_answers(world):
    world.net.fault(world.net.resolver, "status", status=503)
    for did in world.here[:3]:
        world.ask(did, watch=True)
    assert "HTTP 503" in world.problems()[0].message
    world.net.clear_faults()
    world.wait(130)
    assert world.problems() == []


@BY_SITES
def test_a_site_that_gives_nothing_but_429_does_not_hold_its_accounts_for_good(world):
    limit_the_shared_domain(world, 1000)
    for _ in range(11):
        world.wait(61)
    assert world.handles() == [(world.did, INVALID_HANDLE)]


@BY_SITES
@pytest.mark.parametrize("by_an_older_worker", [False, True])
def test_a_held_check_that_is_over_leaves_its_lane(world, by_an_older_worker):
    def forget_without_lanes(step):
        CHECKS.remove(step, Stage.QUEUED, world.did)
        WATCHES.delete(step, world.did)

    limit_the_shared_domain(world, 1)
    table = world.cluster.table("identity")
    assert HELD_CHECKS.depths(table) == {"sim.test": 1}
    if by_an_older_worker:
        world.cluster.submit("identity", forget_without_lanes)
    else:
        world.cluster.feed("lookups", world.did, Forget(did=world.did))
    world.wait(61)
    assert (HELD_CHECKS.depths(table), world.handles()) == ({}, [])


@pytest.mark.parametrize("failed_check", ["under way", "over"])
@pytest.mark.parametrize("id", [0, 2])
def test_an_account_that_returns_has_its_handle_checked_at_once(world, failed_check, id):
    handle = world.net.truth(world.did).handle
    world.net.set_profile(world.net.pdses[0], "reference")
    world.net.take_down(world.did)
    world.send(world.did, watch=True)
    world.commit(world.resolver.begin())
    check = world.resolver.begin()
    if failed_check == "over":
        world.commit(check)
        assert world.handles() == [(world.did, INVALID_HANDLE)]
    world.net.activate(world.did)
    world.send(world.did, id, fresh=True, watch=True)
    if failed_check == "under way":
        world.commit(check)
    world.wait()
    assert world.handles() == [(world.did, handle)]


async def test_a_crowd_keeps_to_its_rate_through_a_pause_and_holds_up_no_other(monkeypatch):
    asked = []

    async def resolve(_, handle):
        asked.append((handle, time.time()))
        if handle != "loner.test" and sum(name != "loner.test" for name, _ in asked) == 5:
            return HandleResolution("", True, "429", Reply("", 429))
        return HandleResolution(owners[handle])

    monkeypatch.setattr(HandleResolver, "resolve", resolve)
    with Simulator(seed=1) as simulator:
        net = simulator.network
        dids = [*net.populate(90), net.create_account(handle="loner.test")]
        owners = {net.truth(did).handle: did for did in dids}
        settings = Settings(
            plc=net.plc.url, host_rate={"sim.test": 40}, rate_limit_pause=0.5, request_timeout=30
        )
        cluster = Cluster(build(settings))
        for did in dids:
            cluster.feed("lookups", did, Lookup(did=did, id=1, watch=True))
        async with cluster.running():
            handles = await answers(cluster, Handle, len(dids))
    assert {each.handle: each.did for each in handles} == owners
    times = [at for handle, at in asked if handle != "loner.test"]
    assert times[-1] - times[0] > 89 / 40
    assert max(later - at for at, later in pairwise(times)) >= 0.5
    assert asked[-1][0] != "loner.test"
