import pytest

from tests.simulator.reading import heard


def revs(net, host):
    return [body["rev"] for _, body in heard(net.subscribe(host, 0))]


def seqs(subscription):
    return [body.get("seq") or body.get("name") or body["error"] for _, body in heard(subscription)]


@pytest.mark.parametrize(
    ("fault", "order"), [("lost", [2]), ("repeated", [0, 0, 1, 1, 2]), ("reordered", [1, 0, 2])]
)
def test_a_frame_fault_strikes_only_its_host(net, did, fault, order):
    with net.frames(fault, on=net.relay):
        written = [net.write(did, {}), net.write(did, {})]
    written.append(net.write(did, {}))

    assert revs(net, net.relay) == [written[number] for number in order]
    assert revs(net, "relay1") == revs(net, "pds0") == written


def test_a_late_frame_follows_the_next_one_or_a_flush(net, did):
    with net.frames("late"):
        first = net.write(did, {})
    second = net.write(did, {})
    with net.frames("late"):
        third = net.write(did, {})
    assert revs(net, net.relay) == [second, first]
    net.flush()
    assert revs(net, net.relay) == [second, first, third]


def test_held_frames_wait_for_their_release(net, did):
    with net.held():
        written = [net.write(did, {}) for _ in range(3)]
    assert revs(net, net.relay) == []
    assert (net.release(1), revs(net, net.relay)) == (1, written[:1])
    assert (net.release(), revs(net, net.relay)) == (2, written)


@pytest.mark.parametrize(
    ("cursor", "from_pds", "from_relay"),
    [
        (None, [6], [6]),
        (4, [5, 6], [5, 6]),
        (3, [4, 5, 6], [4, 5, 6]),
        (0, ["OutdatedCursor", 4, 5, 6], [4, 5, 6]),
        (9, ["FutureCursor"], [6]),
        ("abc", ["InvalidRequest"], ["InvalidRequest"]),
    ],
)
def test_only_a_pds_announces_a_bad_cursor(net, did, cursor, from_pds, from_relay):
    for _ in range(5):
        net.create(did)
    subscriptions = []
    for host in "pds0", "relay0":
        net.trim(host, keep=2)
        subscriptions.append(net.subscribe(host, cursor))
    net.create(did)
    assert [seqs(each) for each in subscriptions] == [from_pds, from_relay]


def test_a_reset_drops_subscribers_and_starts_again_at_one(net, did):
    net.create(did)
    net.create(did)
    old = net.subscribe(net.relay)
    net.reset_sequence(net.relay)
    new = net.subscribe(net.relay.url + "/xrpc/com.atproto.sync.subscribeRepos?cursor=2")
    net.create(did)
    assert (old.closed, seqs(old), seqs(new)) == (True, [], [1])


def test_a_full_window_forgets_its_oldest_frames(net, did):
    net.relay.log.window = 10
    for _ in range(11):
        net.sync(did)
    assert seqs(net.subscribe(net.relay, 0)) == list(range(3, 12))


def test_reading_can_be_limited_and_injected_bytes_are_untouched(net):
    subscription = net.subscribe(net.relay)
    for data in b"one", b"two":
        net.inject(net.relay, data)
    assert [subscription.read(1) for _ in range(3)] == [[b"one"], [b"two"], []]
