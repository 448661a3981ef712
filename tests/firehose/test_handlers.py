from functools import partial

import pytest

from streams import metrics
from streams.firehose.frames import on_lull
from streams.firehose.role import build
from streams.messages import Configure, DeadLetter, Sweep
from streams.net.grants import Grants
from streams.runtime.testing import Cluster
from streams.scope import Activity, Config
from streams.settings import Settings


def test_frames_are_keyed_by_did_and_say_whether_a_pds_sent_them(world):
    world.configure(world.relay, world.pds)
    world.write()
    world.wait()
    frames = {dict(f.headers)["source"].decode(): f for f in world.cluster.take("frames")}
    for host in (world.relay, world.pds):
        frame = frames[host.url]
        assert (frame.key.decode(), frame.value) == (world.did, host.log.frames[-1][1])
        assert ("pds" in dict(frame.headers)) is (host is world.pds)


def test_the_first_dial_lets_the_listing_begin_and_sweeps_only_tracked_repos(world):
    world.configure(world.relay)
    assert world.orders() == ["dialled"]
    assert len(world.cluster.decoded("repos-commands", Sweep)) == 1


def test_a_source_that_is_down_at_first_is_announced_and_swept_when_it_answers(world):
    world.net.set_down(world.relay, True)
    world.configure(world.relay)
    assert (world.orders(), world.view.dialled) == (["dialled"], True)
    world.net.set_down(world.relay, False)
    world.wait(1)
    assert world.orders() == ["no-cursor"]


@pytest.mark.parametrize("fault", ["hang", "status", "bad-json"])
def test_an_outage_does_not_make_a_pds_a_relay(world, fault):
    world.net.fault(world.pds, fault, method="describeServer", count=1)
    world.configure(world.pds)
    assert (world.view.state, world.view.kind) == ("waiting", "unknown")
    world.wait(1)
    assert (world.view.state, world.view.kind) == ("connected", "pds")


def test_a_restart_goes_on_from_the_cursor(world):
    world.follow(world.relay, writes=2)
    world.crash()
    world.write(2)
    world.wait(60)
    assert (world.seqs(), world.orders()) == ([3, 4], [])


def test_commits_need_no_transaction_and_a_crash_repeats_only_the_last_second(world):
    world.follow(world.relay)
    world.transactions()
    for _ in range(6):
        world.write()
        world.wait(0.3)
    assert (world.seqs(), world.transactions()) == ([2, 3, 4, 5, 6, 7], 1)
    world.crash()
    world.wait(60)
    assert (world.seqs(), world.orders()) == ([6, 7], [])


def test_a_lull_saves_the_cursor_once(world):
    world.follow(world.relay)
    world.write()
    world.wait()
    world.transactions()
    for _ in range(2):
        world.cluster.submit("firehose", partial(on_lull, dial=world.dial))
    assert (world.transactions(), world.view.cursor) == (1, 2)


@pytest.mark.parametrize("change", ["deactivate", "change_handle", "rotate_key"])
def test_no_other_frame_is_ever_repeated(world, change):
    world.follow(world.relay)
    world.write()
    getattr(world.net, change)(world.did)
    world.wait()
    assert len(world.seqs()) > 1
    world.crash()
    world.wait(60)
    assert world.seqs() == []


def test_a_quiet_source_is_replayed_rather_than_swept(world):
    world.follow(world.relay, writes=0)
    world.follower.pong()
    world.crash()
    world.write()
    world.wait()
    assert (world.seqs(), world.orders()) == ([1], [])


def test_that_replay_leaves_out_what_came_before_the_first_dial(world):
    world.net.deactivate(world.did)
    world.net.activate(world.did)
    world.wait(60)
    world.follow(world.relay, writes=0)
    world.follower.pong()
    world.crash()
    world.cluster.advance(60)
    world.write()
    world.wait()
    assert (world.seqs(), world.orders()) == ([world.relay.log.seq], ["old-replay"])


def test_a_reconnect_with_no_cursor_sweeps(world):
    world.follow(world.relay, writes=0)
    world.crash()
    world.wait()
    assert world.orders() == ["no-cursor"]


def test_an_outdated_cursor_sweeps(world):
    world.follow(world.pds)
    world.crash()
    world.write(3)
    world.net.trim(world.pds, keep=1)
    world.wait()
    assert (world.seqs(), world.orders()) == ([4], ["outdated-cursor"])


def test_a_future_cursor_is_dropped_and_sweeps(world):
    world.follow(world.pds, writes=3)
    world.net.reset_sequence(world.pds)
    for _ in range(3):
        world.wait(2)
    world.write()
    world.wait()
    assert (world.seqs(), world.orders()) == ([1], ["future-cursor"])


@pytest.mark.parametrize("cursor", [1, 3])
def test_a_relay_that_silently_begins_again_resets_the_cursor_and_sweeps(world, cursor):
    world.follow(world.relay, writes=cursor)
    world.net.reset_sequence(world.relay)
    world.wait()
    world.wait(1)
    world.write()
    world.wait()
    assert (world.seqs(), world.orders(), world.view.cursor) == ([1], ["sequence-reset"], 1)


def test_the_cursors_own_frame_may_come_again(world):
    world.follow(world.relay)
    world.crash()
    world.wait()
    world.net.inject(world.relay, world.relay.log.frames[-1][1])
    world.wait()
    assert (world.seqs(), world.orders()) == ([], [])


@pytest.mark.parametrize(
    ("away", "keep", "orders"),
    [
        (60, 1, ["sequence-gap"]),
        (7200, 1, ["replay-gap"]),
        (7200, 3, []),
        (73 * 3600, 0, ["window-passed"]),
    ],
)
def test_a_replay_that_skips_ahead_sweeps(world, away, keep, orders):
    world.follow(world.relay)
    world.crash()
    world.write(3)
    world.net.trim(world.relay, keep=keep)
    world.wait(away)
    assert world.orders() == orders


def test_a_bad_frame_is_dead_lettered_once_and_the_rest_go_on(world):
    world.follow(world.relay)
    world.net.inject(world.relay, b"\xff not CBOR")
    world.wait()
    world.crash()
    world.wait()
    world.write()
    world.wait()
    (letter,) = world.cluster.decoded("dead-letters", DeadLetter)
    assert (letter.subject, letter.payload) == (world.relay.url, b"\xff not CBOR")
    assert world.seqs() == [world.relay.log.seq]


def test_redials_back_off_to_thirty_seconds(world):
    world.net.set_down(world.relay, True)
    world.configure(world.relay)
    delays = []
    for _ in range(7):
        delays.append(world.view.next_attempt - world.cluster.now)
        world.wait(delays[-1])
    assert delays == [1, 2, 4, 8, 16, 30, 30]


def test_a_429_is_waited_out(world):
    world.net.fault(
        world.relay, "status", method="subscribeRepos", status=429, headers={"Retry-After": "90"}
    )
    world.configure(world.relay)
    assert world.view.next_attempt == world.cluster.now + 90


def test_a_refused_stream_rests_an_hour_or_until_a_new_grant(world, tmp_path, caplog):
    file = tmp_path / "grants"
    file.write_text(f"{world.relay.url}: stale")
    world.follower.grants = Grants(file, lambda: world.cluster.now)
    world.relay.authorization = "Bearer renewed"
    world.configure(world.relay)
    world.wait(3599)
    assert (world.view.state, len(world.net.requests("subscribeRepos"))) == ("refused", 1)
    world.wait(1)
    assert world.cluster.count(metrics.REFUSALS, "stream") == 2
    assert caplog.text.count("No stream") == 1
    file.write_text(f"{world.relay.url}: renewed")
    world.wait(1)
    assert world.view.state == "connected"


def test_a_pause_stops_frames_and_a_resume_loses_none(world):
    world.follow(world.relay)
    world.configure(world.relay, paused=[Activity.FIREHOSE])
    world.write()
    world.wait(60)
    assert (world.seqs(), world.view.state) == ([], "paused")
    world.configure(world.relay)
    assert (world.seqs(), world.orders()) == ([2], [])


def test_a_source_that_is_added_again_is_announced_again(world):
    world.follow(world.relay)
    world.configure()
    world.write()
    world.wait()
    world.configure(world.relay)
    assert (world.seqs(), world.orders()) == ([], ["dialled"])


def test_lag_is_the_latest_frames_age_plus_the_time_away(world):
    world.follow(world.relay)
    world.write()
    world.wait(5)
    world.net.set_down(world.relay, True)
    world.wait()
    world.wait(10)
    gauges, labels = world.cluster.gauges("firehose"), (world.relay.url,)
    assert gauges[metrics.SOURCE_LAG, labels] == pytest.approx(15, abs=0.1)
    assert gauges[metrics.SOURCE_WINDOW, labels] == pytest.approx(72 * 3600 - 15, abs=0.1)
    assert not gauges[metrics.SOURCE_CONNECTED, labels]


def test_each_source_belongs_to_one_partition():
    cluster = Cluster(build(Settings()), partitions={"firehose": 3})
    sources = [f"https://relay{number}.test" for number in range(8)]
    cluster.feed("firehose-commands", None, Configure(config=Config(version=1, sources=sources)))
    cluster.settle()
    answers = [cluster.query("firehose", "sources", partition=number) for number in range(3)]
    assert sorted(view.source for answer in answers for view in answer.items) == sources
