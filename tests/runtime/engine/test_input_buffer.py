from streams.runtime.api.step import Incoming
from streams.runtime.engine.input_buffer import MAX_BYTES, InputBuffer
from streams.runtime.kafka.fetcher import FetchedBatch


def batch(start, position, offsets=(), *, at=100, end=None, value=b"x", **more):
    messages = [Incoming("frames", None, value, (), offset) for offset in offsets]
    end = position if end is None else end
    fields = {"complete": position == end, "messages": messages, "offsets": list(offsets)}
    return FetchedBatch("frames", 0, start, position, end, at, **fields | more)


def take(buffer, count):
    for _ in range(count):
        buffer.messages.popleft()
    buffer.taken()


def test_the_offset_follows_what_was_taken_across_holes():
    buffer = InputBuffer(10)
    buffer.accept(batch(10, 20, [12, 15]))
    take(buffer, 1)
    assert buffer.offset == 15
    take(buffer, 1)
    assert buffer.offset == 20


def test_a_batch_from_any_other_offset_is_ignored():
    buffer = InputBuffer(10)
    for start in (9, 10, 10, 12):
        buffer.accept(batch(start, start + 1, [start]))
    assert [message.time for message in buffer.messages] == [10]


def test_nothing_more_is_wanted_until_a_large_batch_is_taken():
    buffer = InputBuffer(0)
    buffer.accept(batch(0, 1, [0], value=bytes(MAX_BYTES)))
    assert not buffer.has_room
    take(buffer, 1)
    assert buffer.has_room


def test_the_watermark_is_the_next_messages_time_or_that_of_the_fetch_that_found_the_end():
    buffer = InputBuffer(0)
    buffer.accept(batch(0, 8, [5, 7], end=9))
    assert (buffer.watermark(), buffer.lag(100)) == (5, 95)
    take(buffer, 2)
    assert buffer.watermark() == 5
    for at in (110, 120):
        buffer.accept(batch(buffer.position, 9, at=at))
        assert (buffer.watermark(), buffer.lag(130)) == (at, 0)


def test_a_message_from_a_fast_clock_does_not_move_the_watermark_into_the_future():
    buffer = InputBuffer(0)
    buffer.accept(batch(0, 1000, [999], at=100))
    assert buffer.watermark() == 100
