import logging

import pytest

from streams.scope import Activity


def test_a_source_that_stays_down_is_a_problem_until_it_is_back(world, caplog):
    caplog.set_level(logging.INFO, "streams.firehose")
    world.follow(world.relay)
    world.net.fault(world.relay, "status", method="subscribeRepos", status=503)
    world.net.drop_sockets(world.relay)
    began = world.cluster.now
    world.wait()
    assert world.problems() == {}
    world.idle(60)
    problems = world.problems()
    assert problems.keys() == {"source-down", "no-live-source"}
    down = problems["source-down"]
    assert (down.subject, down.since) == (world.relay.url, began)
    assert "HTTP 503" in down.message
    world.net.clear_faults()
    world.idle(40)
    assert world.problems() == {}
    assert [line.split(" https")[0] for line in caplog.messages] == [
        "Following",
        "No stream from",
        "The stream from",
    ]


def test_one_source_of_two_that_is_down_leaves_a_live_one(world):
    world.net.set_down(world.pds, True)
    world.configure(world.relay, world.pds)
    world.idle(20)
    assert list(world.problems()) == ["source-down"]


def test_a_refusal_is_a_problem_at_once(world):
    world.relay.authorization = "Bearer sesame"
    world.configure(world.relay)
    assert "--grants-file" in world.problems()["source-refused"].remedy


def test_a_source_far_behind_is_a_problem_until_it_has_caught_up(world):
    world.follow(world.relay)
    world.write(2)
    world.cluster.advance(600)
    world.follower.poll(1)
    world.cluster.advance(20)
    assert "10 min behind" in world.problems()["source-behind"].message
    world.write()
    world.wait()
    assert world.problems() == {}


def test_having_no_source_is_a_problem_since_that_configuration(world):
    world.configure()
    began = world.cluster.now
    world.wait(60)
    world.configure()
    assert world.problems()["no-live-source"].since == pytest.approx(began, abs=1)
    world.configure(world.relay)
    assert world.problems() == {}


def test_a_paused_source_is_not_down(world):
    world.configure(world.relay, paused=[Activity.FIREHOSE])
    world.wait(60)
    assert world.problems() == {}
