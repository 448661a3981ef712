"""Streams that skip or fall silent without notice."""

from streams import metrics


def skip(world):
    """A commit whose frame is never sent, though it has its number."""
    with world.net.frames("lost"):
        world.write()
    world.relay.log.seq += 1
    world.write()
    world.wait()


def sweeps(world):
    return [order for order in world.orders() if order != "dialled"]


def test_a_gap_in_an_open_stream_sweeps_at_once(world):
    world.follow(world.relay)
    skip(world)
    assert (world.orders(), world.problems()) == (["sequence-gap"], {})


def test_a_gap_within_the_first_batch_is_seen_too(world):
    world.follow(world.relay, writes=0)
    world.write()
    skip(world)
    assert world.orders() == ["sequence-gap"]


def test_a_second_gap_waits_as_a_problem_and_is_swept_even_after_a_crash(world):
    world.follow(world.relay)
    skip(world)
    skip(world)
    assert (world.orders(), list(world.problems())) == (["sequence-gap"], ["source-gaps"])
    world.crash()
    world.idle(10)
    assert (world.orders(), world.problems()) == (["sequence-gap"], {})


def test_a_source_that_is_removed_leaves_no_sweep_owed(world):
    world.follow(world.relay)
    skip(world)
    skip(world)
    world.configure()
    assert world.orders() == ["sequence-gap"] * 2


def test_a_source_that_always_has_gaps_is_swept_ever_more_rarely(world):
    world.follow(world.relay)
    for _ in range(120):
        skip(world)
        world.wait(60)
    assert 8 <= len(world.orders()) <= 10
    assert world.problems() == {}


def test_a_relay_that_is_silent_while_another_source_sends_is_redialled_and_swept(world):
    world.configure(world.relay, world.pds)
    world.write()
    world.wait()
    for _ in range(9):
        with world.net.frames("lost", on=world.relay):
            world.write()
        world.idle(10)
    assert world.cluster.count(metrics.DISCONNECTS, world.relay.url, "silent") == 2
    assert (sweeps(world), list(world.problems())) == (["silent-source"], ["source-silent"])
    world.write()
    world.idle(10)
    assert world.problems() == {}


def test_a_lone_relay_that_stops_after_a_steady_flow_is_silent(world):
    world.follow(world.relay)
    for _ in range(31):
        world.write()
        world.wait(20)
    world.idle(80)
    assert world.problems().keys() == {"source-silent", "no-live-source"}
    assert "silent-source" in world.orders()


def test_sources_that_are_all_quiet_are_only_dialled_again_now_and_then(world):
    world.configure(world.relay, world.pds)
    world.write()
    world.idle(1000)
    assert (sweeps(world), world.problems()) == ([], {})
    assert len(world.net.requests("subscribeRepos", host=world.relay)) == 2
