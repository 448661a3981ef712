from streams.runtime.api.step import Incoming
from streams.runtime.engine.input_buffer import MAX_BYTES, InputBuffer
from streams.runtime.kafka.fetcher import FetchedBatch


def batch(start, position, offsets=(), *, at=100, end=None, value=b"x", **more):
    messages = [Incoming("frames", None, value, (), offset) for offset in offsets]
    end = position if end is None else end
    fields = {"complete": position == end, "messages": messages, "offsets": list(offsets)}
    return FetchedBatch("frames", 0, start, position, end, at, **fields | more)


def take(inbox, count):
    for _ in range(count):
        inbox.messages.popleft()
    inbox.taken()


def test_the_watermark_follows_what_was_taken_across_holes():
    inbox = InputBuffer(10)
    inbox.accept(batch(10, 20, [12, 15]))
    take(inbox, 1)
    assert inbox.offset == 15
    take(inbox, 1)
    assert inbox.offset == 20


def test_a_batch_from_any_other_offset_is_ignored():
    inbox = InputBuffer(10)
    for start in (9, 10, 10, 12):
        inbox.accept(batch(start, start + 1, [start]))
    assert [message.time for message in inbox.messages] == [10]


def test_nothing_more_is_wanted_until_a_large_batch_is_taken():
    inbox = InputBuffer(0)
    inbox.accept(batch(0, 1, [0], value=bytes(MAX_BYTES)))
    assert not inbox.has_room
    take(inbox, 1)
    assert inbox.has_room


def test_read_up_to_is_the_next_messages_time_or_that_of_the_fetch_that_found_the_end():
    inbox = InputBuffer(0)
    inbox.accept(batch(0, 8, [5, 7], end=9))
    assert (inbox.watermark(), inbox.lag(100)) == (5, 95)
    take(inbox, 2)
    assert inbox.watermark() == 5
    for at in (110, 120):
        inbox.accept(batch(inbox.position, 9, at=at))
        assert (inbox.watermark(), inbox.lag(130)) == (at, 0)


def test_a_message_from_a_fast_clock_does_not_move_read_up_to_into_the_future():
    inbox = InputBuffer(0)
    inbox.accept(batch(0, 1000, [999], at=100))
    assert inbox.watermark() == 100
