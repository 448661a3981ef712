import random

import pytest

from streams import metrics
from streams.firehose.role import build as firehose
from streams.hosts.role import build as hosts
from streams.identity.role import build as identity
from streams.messages import Configure
from streams.repos.role import build as repos
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.role import Role
from streams.runtime.api.rows import Row
from streams.runtime.api.timers import Timer
from streams.runtime.engine.error_limit import (
    MAX_ERROR_AGE,
    MIN_ERRORS,
    WINDOW_KEYS,
    TooManyErrors,
)
from streams.runtime.testing import Cluster
from streams.scope import Config, Mode, Scope
from streams.settings import Settings

RING = Timer("ring")


def handle(step, message):
    match message.value:
        case b"bug":
            raise KeyError("oops")
        case b"bad":
            raise BadMessage("not ours")
        case b"unreadable row":
            Row.model_validate_json(b'{"v":2}')
        case b"good":
            step.send("events", "", message.value)


@pytest.fixture
def cluster():
    role = Role("repos", {"frames": handle, "heads": handle}, {RING: lambda *_: 1 / 0})
    return Cluster(role, strict=False)


def feed(cluster, value, keys, topic="frames"):
    for key in keys:
        cluster.feed(topic, str(key), value)


def trickle(cluster, value, keys, pause=1):
    for key in keys:
        feed(cluster, value, [key])
        cluster.advance(pause)


def refused(cluster):
    return len(cluster.messages("dead-letters"))


@pytest.mark.parametrize("value", [b"bug", b"unreadable row"])
def test_a_bug_in_one_topic_commits_nothing_and_keeps_the_input(cluster, value):
    feed(cluster, b"good", range(500), "heads")
    feed(cluster, value, range(MIN_ERRORS))
    with pytest.raises(TooManyErrors, match="frames failed for 10 of the last 10 keys"):
        cluster.settle()
    assert (refused(cluster), cluster.backlog("repos", "frames")) == (0, MIN_ERRORS)


def test_a_bug_that_begins_late_stops_at_half_the_window(cluster):
    feed(cluster, b"good", range(1000))
    with pytest.raises(TooManyErrors, match="KeyError"):
        trickle(cluster, b"bug", range(1000))
    assert refused(cluster) == WINDOW_KEYS / 2


def test_a_bug_in_one_kind_of_timer_keeps_the_timers(cluster):
    cluster.submit("repos", lambda step: [RING.set(step, str(n), 0) for n in range(MIN_ERRORS)])
    with pytest.raises(TooManyErrors, match="the ring timer"):
        cluster.settle()
    assert RING.due(cluster.table("repos"), "0") < cluster.now


def test_a_quiet_deployment_of_two_repos_stops_too_whatever_else_it_drops(cluster):
    feed(cluster, b"dropped", range(1000))
    with pytest.raises(TooManyErrors):
        trickle(cluster, b"bug", "ab" * 10, pause=3600)
    assert refused(cluster) == MIN_ERRORS - 1


def test_errors_that_are_days_apart_do_not_add_up(cluster):
    trickle(cluster, b"bug", range(30), pause=MAX_ERROR_AGE)
    assert refused(cluster) == 30


@pytest.mark.parametrize(("poisoned", "others"), [("a", 0), ("abcde", 30)])
def test_a_few_busy_repos_stop_nobody(cluster, poisoned, others):
    feed(cluster, b"good", range(others), "heads")
    feed(cluster, b"bug", poisoned * 100)
    cluster.settle()
    assert refused(cluster) == len(poisoned) * 100


def test_many_failing_repos_among_more_that_work_stop_nobody(cluster):
    for key in range(300):
        trickle(cluster, b"good" if key % 3 else b"bug", [key])
    assert refused(cluster) == 100


def test_a_flood_of_bad_messages_stops_nothing(cluster):
    feed(cluster, b"bad", range(500))
    cluster.settle()
    assert cluster.count(metrics.DEAD_LETTERS, "repos", "bad-message") == 500


@pytest.mark.parametrize("build", [firehose, hosts, identity, repos])
def test_garbage_on_any_topic_of_a_real_role_is_never_a_handler_error(build):
    role, noise = build(Settings()), random.Random(1)
    cluster = Cluster(role, strict=False)
    everyone = Config(version=1, scope=Scope(mode=Mode.FULL))
    cluster.feed(f"{role.name}-commands", None, Configure(config=everyone))
    values = [b"{", b"{}", b"[]", b"null", b'{"type":"x"}', b"\xa0", b"\xa1av\x01", b"\x81" * 5000]
    for topic in role.handlers:
        for number, value in enumerate(values + [noise.randbytes(9) for _ in range(40)]):
            for key in (None, f"did:plc:{number:024}", b"\xff%d" % number):
                cluster.feed(topic, key, value, partition=0)
    cluster.settle()
    assert refused(cluster) > len(values)
    assert cluster.count(metrics.DEAD_LETTERS, role.name, "handler-error") == 0
