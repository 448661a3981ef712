from random import Random

import orjson
import pytest

from streams import metrics
from streams.firehose.jetstream import filters, position
from streams.firehose.jetstream.hints import on_events
from streams.messages import DeadLetter, Dialled, Follow
from streams.scope import Activity, Mode, Scope, matches
from tests.firehose.world import World

NOTE, LIKE = "com.example.note", "app.bsky.feed.like"
APP = Scope(mode=Mode.SIGNAL, signals=[NOTE], collections=[LIKE])


class JetstreamWorld(World):
    def __init__(self, version="v2"):
        super().__init__(jetstreams=2)
        self.first, self.second = self.net.jetstreams
        self.first.version = self.second.version = version
        (self.stranger,) = self.net.populate(1, 1)
        self.cluster.advance(3600)  # so that no step back reaches the making of the network

    def use(self, *jetstreams, **fields):
        urls = [each.url for each in jetstreams or [self.first]]
        self.configure(self.relay, jetstreams=urls, drop_unwanted=True, **fields)
        self.wait(1)

    def start(self, *jetstreams, **fields):
        """Connect, read one event, and forget what that sent."""
        self.use(*jetstreams, **fields)
        self.own = self.net.create(self.did, LIKE)
        self.wait(1)
        assert self.paths() == [self.own]
        self.orders()

    def new_paths(self):
        return [path for path in self.paths() if path != self.own]

    def dials(self, host=None):
        return [r for r in self.net.requests(host=host or self.first) if "subscribe" in r.path]

    def receive(self, *messages):
        attempt, _ = self.follower.streams[self.first.url]
        self.cluster.submit("firehose", lambda s: on_events(s, self.settings, attempt, messages))


@pytest.fixture(params=["v2", "legacy"])
def world(request):
    return JetstreamWorld(request.param)


@pytest.fixture
def v2():
    return JetstreamWorld()


def test_the_relay_is_announced_for_listing_and_never_dialled(world):
    world.use(world.first, world.second, directories=["https://directory.test"])
    announced = [each.host for each in world.cluster.decoded("hosts-commands", Dialled)]
    assert announced == [world.relay.url, "https://directory.test"]
    assert not world.net.requests(host=world.relay)
    assert {url: (view.state, view.dialled) for url, view in world.views().items()} == {
        world.first.url: ("connected", True),
        world.second.url: ("standby", True),
        world.relay.url: ("listing-only", True),
    }
    connected = [k for m, k in world.cluster.gauges("firehose") if m is metrics.SOURCE_CONNECTED]
    assert connected == [(world.first.url,)]


def test_the_operations_of_a_commit_become_one_hint(world):
    world.start()
    like = {"$type": LIKE}
    rev = world.net.write(world.did, {f"{LIKE}/a": like, world.own: None})
    world.net.delete(world.did, f"{LIKE}/a")
    world.net.change_handle(world.did)
    world.net.delete_account(world.did)
    world.wait()
    hints = world.hints()
    assert (hints[0].rev, sorted(hints[0].paths)) == (rev, sorted([f"{LIKE}/a", world.own]))
    assert [(hint.kind, hint.deleted) for hint in hints] == [
        ("commit", False),
        ("commit", True),
        ("identity", False),
        ("account", True),
    ]
    assert dict(world.cluster.messages("frames")[0].headers)["hint"] == b"1"


def test_v2_is_read_compressed_and_tells_of_syncs(v2):
    v2.start()
    v2.net.sync(v2.did)
    v2.wait()
    assert [hint.kind for hint in v2.hints()] == ["sync"]
    assert v2.dials()[0].params["zstdDictionary"] == str(v2.first.dictionary_id)


def test_a_restart_misses_nothing_and_sweeps_nothing(world):
    world.start()
    world.crash()
    path = world.net.create(world.did)
    world.wait(7200)
    world.idle(10)
    repeats = [world.own] * (world.first.version == "legacy")
    assert (world.paths(), world.orders()) == ([*repeats, path], [])


@pytest.mark.parametrize("keep", [0, 1])
def test_a_cursor_that_the_server_has_lost_sweeps_once(world, keep):
    world.start()
    world.crash()
    world.cluster.advance(30)
    world.write(3)
    world.net.trim(world.first, keep=keep)
    world.idle(30)
    assert world.orders() == [
        {"v2": "outdated-cursor", "legacy": "replay-gap"}[world.first.version]
    ]
    world.paths()
    path = world.net.create(world.did)
    world.wait()
    assert world.paths() == [path]


@pytest.mark.parametrize("writes", [0, 1, 50])
def test_a_v2_server_that_numbers_afresh_sweeps(v2, writes):
    v2.start()
    v2.crash()
    v2.net.reset_sequence(v2.first)
    v2.write(writes)
    v2.idle(30)
    assert len(v2.orders()) == 1


def test_days_away_sweep(world):
    world.start()
    world.idle(700)
    world.crash()
    world.wait(48 * 3600)
    assert "window-passed" in world.orders()


def test_a_quiet_streams_cursor_keeps_up_with_the_clock_in_few_transactions(world):
    world.first.lookback = 1200
    world.start()
    world.transactions()
    world.idle(2400)
    assert world.transactions() <= 21
    world.crash()
    path = world.net.create(world.did)
    world.idle(30)
    assert (world.paths(), world.orders()) == ([path], [])


def test_failover_steps_back_and_one_cut_does_not_cause_it(world):
    world.start(world.first, world.second)
    world.net.drop_sockets(world.first)
    world.idle(20)
    assert not world.dials(world.second)
    world.net.set_down(world.first, True)
    path = world.net.create(world.did)
    world.idle(30)
    assert (world.new_paths(), world.orders(), world.problems()) == ([path], [], {})
    assert int(world.dials(world.second)[0].params["cursor"]) > 10**15
    assert world.views()[world.first.url].state == "standby"


def test_when_all_are_down_that_is_a_problem_and_the_first_to_return_is_used(world):
    world.start(world.first, world.second)
    for each in world.net.jetstreams:
        world.net.set_down(each, True)
    world.wait()
    began = world.cluster.now
    world.idle(120)
    assert world.problems()["no-live-source"].since == began
    path = world.net.create(world.did)
    world.net.set_down(world.first, False)
    world.idle(60)
    assert (world.new_paths(), world.problems()) == ([path], {})


def test_one_that_falls_silent_is_left_and_swept(world):
    world.start(world.first, world.second)
    for _ in range(31):
        world.write()
        world.wait(20)
    with world.net.hints("lost", on=world.first):
        path = world.net.create(world.did)
    world.idle(30)
    assert path in world.paths()
    assert (world.orders(), world.problems()) == (["silent-source"], {})


def test_when_all_fall_silent_that_is_a_problem(world):
    world.start(world.first, world.second)
    for _ in range(31):
        world.write()
        world.wait(20)
    world.idle(120)
    assert "source-silent" in world.problems()
    world.write()
    world.idle(20)
    assert world.problems() == {}


def test_a_pause_and_another_server_keep_the_cursor(world):
    world.start()
    world.use(paused=[Activity.FIREHOSE])
    path = world.net.create(world.did)
    world.wait(60)
    assert world.paths() == []
    world.use(world.second)
    assert (world.new_paths(), world.orders()) == ([path], [])


def test_changing_between_the_firehose_and_jetstream_sweeps(world):
    world.follow(world.relay)
    world.use()
    assert (world.orders(), world.relay.subscribers) == (["no-cursor"], 0)
    world.configure(world.relay)
    world.write()
    world.wait()
    assert (world.orders(), world.seqs()) == (["no-cursor"], [world.relay.log.seq])


def test_the_server_filters_collections_and_strangers_pass_only_with_a_signal(world):
    world.start(scope=APP)
    world.track(world.did)
    world.transactions()
    world.net.create(world.did)
    world.net.create(world.stranger, LIKE)
    world.net.change_handle(world.stranger)
    world.wait()
    assert (world.hints(), world.transactions()) == ([], 0)
    assert world.cluster.count(metrics.FRAMES_DROPPED, world.first.url) == 2
    path = world.net.create(world.stranger, NOTE)
    world.wait()
    assert world.paths() == [path]


def test_a_wider_scope_is_asked_for_and_swept(world):
    world.start(scope=APP)
    world.use(scope=APP.model_copy(update={"collections": ()}))
    path = world.net.create(world.did)
    world.wait()
    assert (world.new_paths(), world.orders()) == ([path], ["wider-scope"])


@pytest.mark.parametrize("others", [0, 500])
def test_a_did_that_is_added_misses_nothing_while_the_old_filter_is_still_in_use(world, others):
    world.start()
    world.track(world.did, *(f"did:web:user{n}.test" for n in range(others)))
    assert len(world.follower.streams[world.first.url][1].filter.dids) == others + 1
    world.command(Follow(dids=[world.stranger], confirm=True))
    unseen = world.net.create(world.stranger)
    world.cluster.advance(0.5)
    later = world.net.create(world.did)
    world.wait()
    assert world.new_paths() == [later]
    world.idle(20)
    assert unseen in world.paths()
    assert world.orders() == []


def test_with_nobody_tracked_nothing_is_sent_and_with_too_many_all_is(world, monkeypatch):
    monkeypatch.setattr(filters, "MAX_DIDS", 1)
    world.start()
    world.track()
    world.write()
    assert world.follower.streams[world.first.url][1].read() == []
    world.track(world.did, world.stranger)
    world.wait(2)
    assert not world.follower.streams[world.first.url][1].filter.dids


@pytest.mark.parametrize(
    ("patterns", "count"),
    [
        ([f"com.example.app{n % 3}.kind{n}" for n in range(150)], 3),
        ([f"com.example.app{n}.*" for n in range(150)], 1),
        ([f"com.example{n}.note" for n in range(150)], 0),
        (["com.*", LIKE], 0),
    ],
)
def test_patterns_that_a_server_would_refuse_are_widened(v2, patterns, count):
    v2.use(scope=Scope(collections=patterns))
    asked = v2.follower.streams[v2.first.url][1].filter.collections
    assert len(asked) == count
    assert not asked or all(matches(asked, pattern) for pattern in patterns)


def test_a_bad_event_is_dead_lettered_and_swept_and_the_rest_go_on(world):
    world.start()
    world.receive(b"{not JSON", b'{"kind":"commit"}', b'{"kind":"new-kind"}')
    path = world.net.create(world.did)
    world.wait()
    assert (world.paths(), world.orders()) == ([path], ["unreadable-events"])
    assert [x.subject for x in world.cluster.decoded("dead-letters", DeadLetter)] == [
        world.first.url
    ]


def test_a_flood_of_bad_events_is_left_behind(world):
    world.start()
    world.receive(*[b"junk"] * 100)
    assert world.views()[world.first.url].state == "waiting"
    world.wait(1)
    assert "cursor" not in world.dials()[-1].params
    assert "unreadable-events" in world.orders()


def test_a_time_in_the_future_cannot_carry_the_cursor_past_a_change(world):
    world.start()
    event = {"did": world.did, "kind": "identity", "time_us": int((world.cluster.now + 9999) * 1e6)}
    world.receive(orjson.dumps(event))
    world.crash()
    path = world.net.create(world.did)
    world.wait(60)
    assert path in world.paths()


def test_heavy_wanted_traffic_is_a_problem_while_it_lasts(v2, monkeypatch):
    monkeypatch.setattr(position, "BUSY_RATE", 0.5)
    v2.start()
    for _ in range(61):
        v2.write()
        v2.wait(1)
    assert "--relay" in v2.problems()["jetstream-busy"].remedy
    v2.idle(70)
    assert v2.problems() == {}


@pytest.mark.parametrize("seed", range(10))
def test_no_write_of_a_followed_did_is_missed_and_nothing_needs_a_sweep(world, seed):
    random, net = Random(seed), world.net
    unfollowed, followed, written = net.populate(6, 1), [world.did], set()
    world.start(world.first, world.second)
    world.track(world.did)
    for _ in range(150):
        server = random.choice(net.jetstreams)
        match random.randrange(12):
            case 0:
                world.crash()
            case 1:
                net.drop_sockets(server)
            case 2:
                net.set_down(server, random.random() < 0.4)
            case 3 if unfollowed:
                followed.append(unfollowed.pop())
                world.cluster.feed("firehose-commands", None, Follow(dids=followed[-1:]))
                world.cluster.settle()
            case 4:
                world.idle(random.choice([10, 10, 700]))
            case 5 | 6:
                world.cluster.advance(random.choice([0.3, 2, 40]))
            case 7 | 8:
                world.follower.poll(random.choice([1, 3, None]))
            case _:
                written.add(net.create(random.choice(followed)))
    for server in net.jetstreams:
        net.set_down(server, False)
    world.idle(60)
    assert written <= set(world.paths())
    assert (world.orders(), world.problems()) == ([], {})
