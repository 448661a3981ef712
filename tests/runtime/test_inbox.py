from streams.runtime.api.step import Incoming
from streams.runtime.engine.input_buffer import MAX_BYTES, Inbox
from streams.runtime.kafka.fetcher import Fetched


def batch(start, position, offsets=(), *, at=100, end=None, value=b"x", **more):
    messages = [Incoming("frames", None, value, (), offset) for offset in offsets]
    end = position if end is None else end
    fields = {"complete": position == end, "messages": messages, "offsets": list(offsets)}
    return Fetched("frames", 0, start, position, end, at, **fields | more)


def take(inbox, count):
    for _ in range(count):
        inbox.messages.popleft()
    inbox.taken()


def test_the_watermark_follows_what_was_taken_across_holes():
    inbox = Inbox(10)
    inbox.accept(batch(10, 20, [12, 15]))
    take(inbox, 1)
    assert inbox.watermark == 15
    take(inbox, 1)
    assert inbox.watermark == 20


def test_a_batch_from_any_other_offset_is_ignored():
    inbox = Inbox(10)
    for start in (9, 10, 10, 12):
        inbox.accept(batch(start, start + 1, [start]))
    assert [message.time for message in inbox.messages] == [10]


def test_nothing_more_is_wanted_until_a_large_batch_is_taken():
    inbox = Inbox(0)
    inbox.accept(batch(0, 1, [0], value=bytes(MAX_BYTES)))
    assert not inbox.has_room
    take(inbox, 1)
    assert inbox.has_room


def test_read_up_to_is_the_next_messages_time_or_that_of_the_fetch_that_found_the_end():
    inbox = Inbox(0)
    inbox.accept(batch(0, 8, [5, 7], end=9))
    assert (inbox.read_up_to(), inbox.lag(100)) == (5, 95)
    take(inbox, 2)
    assert inbox.read_up_to() == 5
    for at in (110, 120):
        inbox.accept(batch(inbox.position, 9, at=at))
        assert (inbox.read_up_to(), inbox.lag(130)) == (at, 0)


def test_a_message_from_a_fast_clock_does_not_move_read_up_to_into_the_future():
    inbox = Inbox(0)
    inbox.accept(batch(0, 1000, [999], at=100))
    assert inbox.read_up_to() == 100
