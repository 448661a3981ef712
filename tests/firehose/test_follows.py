"""Frames of repos that nobody tracks stay out of Kafka."""

import pytest

from streams import metrics
from streams.firehose import follows
from streams.messages import Dialled, Follow, Following, FollowsSent, Sweep
from streams.runtime.api.step import partition_for
from streams.scope import Mode, Scope
from tests.firehose.world import World

NOTE = "com.example.note"


def dropping(world, **scope):
    world.configure(world.relay, drop_unwanted=True, scope=Scope(**scope))


@pytest.fixture
def world():
    """It tracks `did`, and not `stranger`."""
    world = World()
    (world.stranger,) = world.net.populate(1, 1)
    world.follow(world.relay)
    dropping(world, mode=Mode.SIGNAL, signals=[NOTE])
    world.track(world.did)
    return world


def senders(world):
    world.wait()
    return [frame.key.decode() for frame in world.cluster.take("frames")]


def test_only_tracked_repos_and_writes_of_a_signal_pass(world):
    world.write()
    world.net.create(world.stranger)
    world.net.change_handle(world.stranger)
    assert senders(world) == [world.did]
    assert world.cluster.count(metrics.FRAMES_DROPPED, world.relay.url) == 2
    world.net.create(world.stranger, NOTE)
    world.net.sync(world.stranger)
    assert senders(world) == [world.stranger] * 2


def test_a_frame_that_only_mentions_the_signal_is_dropped(world):
    post = {"$type": "app.bsky.feed.post", "text": f"{NOTE}/a"}
    world.net.create(world.stranger, value=post)
    assert senders(world) == []


def test_nothing_is_dropped_for_a_partition_until_it_has_named_all():
    world = World({"repos": 2})
    dids = {partition_for(did, 2): did for did in world.net.populate(8, 1)}
    dropping(world)
    world.command(FollowsSent(partition=0, version=world.version))
    for did in dids.values():
        world.net.create(did)
    assert senders(world) == [dids[1]]


def test_a_did_passes_from_its_confirmation_until_it_is_unfollowed(world):
    world.command(Follow(dids=[world.stranger], confirm=True))
    answers = world.cluster.decoded("repos-commands", Following, Sweep)
    assert answers == [Following(did=world.stranger, partition=0)]
    world.net.create(world.stranger)
    assert senders(world) == [world.stranger]
    world.command(Follow(dids=[world.stranger], wanted=False))
    world.net.create(world.stranger)
    assert senders(world) == []


def test_dropped_frames_move_the_cursor_in_few_transactions(world):
    world.transactions()
    for _ in range(70):
        world.net.create(world.stranger)
        world.wait(1)
    assert world.transactions() == 2
    world.idle(10)
    assert (world.view.cursor, world.transactions()) == (world.relay.log.seq, 1)
    world.idle(600)
    assert world.transactions() == 5
    assert world.orders() == []


def test_a_crash_that_loses_the_held_cursor_loses_no_frame_and_sweeps_nothing(world):
    world.net.create(world.stranger)
    world.wait()
    world.crash()
    world.write()
    assert (senders(world), world.orders()) == ([world.did], [])


@pytest.mark.parametrize(
    ("scope", "orders"),
    [
        ({"mode": Mode.FULL}, ["wider-scope"]),
        ({"mode": Mode.SIGNAL, "signals": ["com.example.*"]}, ["wider-scope"]),
        ({"mode": Mode.SIGNAL, "signals": [NOTE], "collections": [NOTE]}, []),
        ({"mode": Mode.MANUAL}, []),
    ],
)
def test_a_scope_that_wants_what_was_dropped_sweeps(world, scope, orders):
    dropping(world, **scope)
    assert world.orders() == orders


def test_the_whole_network_forgets_every_follow(world, monkeypatch):
    monkeypatch.setattr(follows, "_ERASED_AT_ONCE", 2)
    world.track(*(f"did:web:user{n}.test" for n in range(5)))
    stale = FollowsSent(partition=0, version=world.version)
    dropping(world, mode=Mode.FULL)
    assert not list(world.cluster.table("firehose").scan(b"followed/"))
    dropping(world)
    world.command(stale)
    world.net.create(world.stranger)
    assert senders(world) == [world.stranger]


@pytest.mark.parametrize("sources", [0, 1])
def test_directories_are_announced_once_the_first_dial_is_over(sources):
    world, directory = World(), "https://directory.test"
    hosts = [world.relay][:sources]
    for _ in range(2):
        world.configure(*hosts, directories=[directory])
        world.wait()
    announced = [each.host for each in world.cluster.decoded("hosts-commands", Dialled)]
    assert announced == [*(host.url for host in hosts), directory]


def test_without_backfill_what_follows_a_signal_passes_before_its_did_is_named(world):
    scope = Scope(mode=Mode.SIGNAL, signals=[NOTE])
    world.configure(world.relay, drop_unwanted=True, scope=scope, backfill="none")
    world.net.create(world.stranger, NOTE)
    world.wait()
    world.net.create(world.stranger)
    assert senders(world) == [world.stranger] * 2
    world.command(Follow(dids=[world.stranger], wanted=False))
    world.net.create(world.stranger)
    assert senders(world) == []
