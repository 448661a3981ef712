import random

import pytest

from streams.gateway.delivery.outbox import Envelope, Outbox, event_id


def filled(*events, max_events=100, max_bytes=1000):
    """An outbox of (DID, live) events, whose ids are 1, 2, 3..."""
    outbox = Outbox(max_events, max_bytes)
    for offset, (did, live) in enumerate(events):
        outbox.add(Envelope(offset + 1, 0, offset, offset + 1, 0, did, live, b"0123456789"))
    return outbox


def sent(outbox, subscriber="socket", now=0):
    return [envelope.id for envelope in outbox.take(subscriber, 1000, 10_000, now)]


def test_a_live_event_waits_for_all_before_it_and_holds_back_all_after_it():
    outbox = filled((b"a", False), (b"a", False), (b"a", True), (b"a", False))
    assert sent(outbox) == [1, 2]
    outbox.ack(2)
    assert sent(outbox) == []
    outbox.ack(1)
    assert sent(outbox) == [3]
    assert sent(outbox) == []
    outbox.ack(3)
    assert sent(outbox) == [4]


def test_an_event_with_no_ack_blocks_only_its_own_did():
    outbox = filled((b"a", True), (b"a", True), (b"b", True), (b"b", True))
    assert sent(outbox) == [1, 3]
    outbox.ack(3)
    assert sent(outbox) == [4]


def test_acks_of_unknown_unsent_and_finished_events_change_nothing():
    outbox = filled((b"a", True), (b"a", True))
    outbox.ack(1)
    assert sent(outbox) == [1]
    for number in (2, 99, 1, 1):
        outbox.ack(number)
    assert sent(outbox) == [2]
    assert outbox.unacked == 1


def test_what_a_subscriber_leaves_goes_out_again_first_and_in_order():
    outbox = filled(*[(b"a", False)] * 4)
    outbox.take("gone", 3, 10_000, 0)
    outbox.ack(2)
    outbox.resend(outbox.in_flight_to("gone"))
    assert sent(outbox) == [1, 3, 4]


def test_a_late_ack_spares_an_event_that_was_about_to_be_sent_again():
    outbox = filled((b"a", False), (b"b", False))
    sent(outbox)
    outbox.resend(outbox.sent_before(1))
    outbox.resend(outbox.sent_before(1))
    outbox.ack(1)
    assert sent(outbox) == [2]


def test_the_wait_for_an_ack_counts_from_the_first_sending():
    outbox = filled((b"a", False))
    assert outbox.oldest_wait(5) == 0
    sent(outbox, now=10)
    outbox.resend(outbox.sent_before(70))
    sent(outbox, now=70)
    assert outbox.sent_before(70) == []
    assert outbox.oldest_wait(100) == 90


@pytest.mark.parametrize("limit", [{"max_events": 3}, {"max_bytes": 30}])
def test_the_window_is_bounded_and_any_ack_makes_room(limit):
    outbox = filled((b"a", False), (b"b", False), (b"c", False), **limit)
    assert not outbox.has_room(0)
    assert outbox.has_room(1)
    sent(outbox)
    outbox.ack(3)
    assert outbox.has_room(0)
    assert [span.start for span in outbox.unfinished(0)] == [0, 1]


def test_ids_are_positive_and_differ_across_partitions():
    ids = [event_id(partition, offset, 3) for offset in range(4) for partition in range(3)]
    assert ids == list(range(1, 13))


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_acks_and_disconnects_keeps_the_barriers_and_delivers_all(seed):
    chance = random.Random(seed)
    events = [(chance.choice([b"a", b"b", b"c"]), chance.random() < 0.4) for _ in range(80)]
    outbox, acked, in_flight = filled(*events), set(), set()
    while len(acked) < len(events):
        for number in sent(outbox, chance.choice("xy")):
            did, live = events[number - 1]
            earlier = [n for n in range(1, number) if events[n - 1][0] == did and n not in acked]
            assert not (earlier and live)
            assert not any(events[n - 1][1] for n in earlier)
            in_flight.add(number)
        if chance.random() < 0.2:
            outbox.resend(outbox.in_flight_to("x"))
        number = chance.choice(sorted(in_flight - acked))
        acked.add(number)
        outbox.ack(number)
    assert outbox.unacked == 0
