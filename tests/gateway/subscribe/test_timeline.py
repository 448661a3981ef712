"""The promise of `time_us`, on made-up logs: a client may leave after any event."""

from collections import deque
from random import Random

import pytest

from streams.consumer.transactions import Boundary, PartitionNews, Transaction
from streams.gateway.subscribe.timeline import Timeline, resume_time
from tests.gateway.samples import ALICE, change, stored, tombstone

EPOCH = 1_800_000_000_000
CHANGE = change(ALICE, "a", live=True)


def transaction(time, count=1, first=0):
    return Transaction(time, first + count + 1, stored([CHANGE] * count, first=first))


def fetched(partition, *transactions, at=0.0, complete=True, behind=False):
    return PartitionNews(partition, at, list(transactions), behind=behind, complete=complete)


def times(timeline):
    chunks = iter(timeline.take, None)
    return [event.time_us for chunk in chunks for event in chunk.events(history=False)]


def two_partitions(patient=False):
    return Timeline({0: Boundary(0, EPOCH - 3_600_000), 1: Boundary(0)}, patient=patient)


@pytest.mark.parametrize("patient", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_nothing_unsent_lies_before_any_cursor(seed, patient):
    """Two brokers, whose clocks differ. Markers show late, and partitions lag or fail for long."""
    random, skews = Random(seed), (0, 1000)
    logs = {}  # for each partition: when a transaction begins, when it shows, and itself
    for number in range(4):
        logs[number], now, offset = deque(), 0.0, 0
        for _ in range(random.choice([1, 40])):
            began = now + random.expovariate(1)
            stamped = began + random.choice([0.01, 0.01, 0.01, 20])
            now, count = stamped + random.choice([0, 0, 0, 10]), random.randint(1, 4)
            time = EPOCH + int(stamped * 1000) + skews[number % 2]
            logs[number].append((began, now, transaction(time, count, offset)))
            offset += count + 1
    unsent = {(n, each.end): each.time for n, log in logs.items() for _, _, each in log}
    timeline = Timeline(dict.fromkeys(logs, Boundary(0)), patient=patient)
    down_until, now, last = dict.fromkeys(logs, 0.0), 0.0, 0
    while unsent:
        asked_at, now, broker = now, now + random.random(), random.randrange(2)
        answer = []
        for number in (each for each in timeline.wanted if each % 2 == broker):
            log, part = logs[number], PartitionNews(number, asked_at)
            answer.append(part)
            if random.random() < 0.01:
                down_until[number] = now + 40
            if now < down_until[number]:
                part.failed = True
                continue
            while log and log[0][1] <= now and len(part.transactions) < 2:
                part.transactions.append(log.popleft()[2])
            part.behind = bool(log) and log[0][1] <= now
            part.complete = not log or log[0][0] > now
        timeline.add(answer, now)
        for chunk in iter(timeline.take, None):
            for event in chunk.events(history=False):
                assert event.time_us > last
                last = event.time_us
                assert resume_time(last) <= min(unsent.values())
            del unsent[chunk.partition, chunk.end]
            assert not timeline.broken_by


def test_a_quiet_partition_does_not_make_times_old():
    timeline = two_partitions()
    timeline.add([fetched(0), fetched(1, transaction(EPOCH, 2))], 0.5)
    assert times(timeline) == [EPOCH * 1000, EPOCH * 1000 + 2]


def test_an_open_transaction_holds_back_times_and_no_event():
    timeline = two_partitions()
    timeline.add([fetched(0), fetched(1, transaction(EPOCH))], 0)
    times(timeline)
    later = transaction(EPOCH + 20_000, first=2)
    timeline.add([fetched(0, at=20, complete=False), fetched(1, later, at=20)], 20)
    assert times(timeline) == [EPOCH * 1000 + 2]


def test_a_flood_behind_an_open_transaction_cannot_push_the_cursor_past_it():
    timeline = two_partitions()
    timeline.add([fetched(0), fetched(1, transaction(EPOCH))], 0)
    records = stored([CHANGE]) * 1_200_000
    flood = Transaction(EPOCH + 20_000, 2_000_000, records)
    timeline.add([fetched(0, at=20, complete=False), fetched(1, flood, at=20)], 20)
    *_, last = iter(timeline.take, None)
    assert resume_time(last.events(history=False)[-1].time_us) <= EPOCH - 1000


def test_a_replay_waits_for_a_partition_that_is_behind():
    timeline = two_partitions(patient=True)
    timeline.add([fetched(0, complete=False, behind=True), fetched(1, transaction(EPOCH + 9))], 0)
    assert times(timeline) == []
    timeline.add([fetched(0, transaction(EPOCH), at=1)], 1)
    assert times(timeline) == [EPOCH * 1000, (EPOCH + 9) * 1000]


def test_a_clock_that_goes_back_is_noticed():
    timeline = two_partitions()
    timeline.add([fetched(0), fetched(1, transaction(EPOCH))], 0)
    times(timeline)
    timeline.add([fetched(0, transaction(EPOCH - 10_000), at=1), fetched(1, at=1)], 1)
    assert times(timeline) == [EPOCH * 1000 + 2]
    assert timeline.broken_by == 8000


def test_a_large_transaction_is_never_cut_between_a_delete_and_its_tombstone():
    pairs = [change(ALICE, "a", live=True, action="delete"), tombstone(ALICE, "a")] * 1000
    timeline = two_partitions()
    timeline.add([fetched(0), fetched(1, Transaction(EPOCH, 2001, stored(pairs)))], 0)
    chunks = list(iter(timeline.take, None))
    assert len(chunks) > 5
    assert sum(len(chunk.events(history=False)) for chunk in chunks) == 1000
    assert [chunk.start for chunk in chunks[1:]] == [chunk.end for chunk in chunks[:-1]]
