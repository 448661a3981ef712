from streams.consumer.offsets import CommittedOffset, OffsetTracker, Span
from tests.gateway.samples import ALICE, change, stored, tombstone


def spans(*offsets, written_at=0):
    return [Span(offset, offset + 1, written_at) for offset in offsets]


def after_reading(position, initial=None, time=0):
    tracker = OffsetTracker(initial or CommittedOffset(read=0, as_of=0))
    tracker.advance(position, time)
    return tracker


def offsets_left(committed, count):
    batch = stored([change(ALICE, n) for n in range(count)])[committed.offset :]
    return [record.offset for record in committed.unfinished(batch)]


def test_the_lowest_unfinished_offset_is_committed_and_finished_ones_are_not_repeated():
    committed = after_reading(8).to_commit(spans(2, 3, 6))
    assert committed.offset == 2
    assert committed.remaining(10) == 5
    restored = CommittedOffset.restore(2, committed.model_dump_json(), now=0)
    assert offsets_left(restored, 10) == [2, 3, 6, 8, 9]


def test_what_has_not_been_read_again_yet_stays_unfinished():
    initial = after_reading(20).to_commit(spans(2, 3, 4, 15))
    committed = after_reading(4, initial).to_commit(spans(2))
    assert offsets_left(committed, 21) == [2, 4, 15, 20]


def test_too_many_gaps_for_a_commit_cost_repeats_and_lose_nothing():
    base, unfinished = 10**15, range(0, 1000, 2)
    committed = after_reading(base + 1000).to_commit(spans(*(base + n for n in unfinished)))
    assert len(committed.model_dump_json()) < 4096
    batch = stored([change(ALICE, n) for n in range(1000)], first=base)
    assert {record.offset - base for record in committed.unfinished(batch)} > set(unfinished)


def test_the_tombstone_of_an_unfinished_delete_is_not_skipped():
    committed = after_reading(5).to_commit(spans(1))
    compacted = stored([tombstone(ALICE, "a"), change(ALICE, "b")], first=2)
    assert committed.unfinished(compacted) == compacted[:1]


def test_an_offset_that_another_tool_set_is_taken_as_it_is():
    old_metadata = after_reading(8).to_commit(spans(2)).model_dump_json()
    for metadata in ("", None, "anything", old_metadata):
        assert CommittedOffset.restore(5, metadata, now=9) == CommittedOffset(read=5, as_of=9)


def test_a_consumer_is_as_current_as_its_oldest_unfinished_event_or_its_fresh_start():
    tracker = after_reading(8, CommittedOffset(read=0, as_of=100), time=900)
    assert tracker.to_commit([]).as_of == 900
    assert tracker.to_commit(spans(2, written_at=500)).as_of == 500
    assert tracker.to_commit(spans(2, written_at=5)).as_of == 100
