"""Unpacking by the batch, held to aiokafka's own unpacking of the same bytes."""

import struct
from random import Random

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, READ_UNCOMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from streams.runtime.kafka.fetched import Record, Unpacker

SOURCE = TopicPartition("events", 3)
CONTROL = 0x20


def batch(base, rows, producer=-1, flags=0):
    """`rows` are each an offset within the batch, a key and a value."""
    builder = DefaultRecordBatchBuilder(2, 0, producer >= 0, producer, 0, 0, 1 << 20)
    for delta, key, value in rows:
        builder.append(delta, base + delta, key, value, [("h", key)])
    data = builder.build()
    data[22] |= flags
    struct.pack_into(">q", data, 0, base)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data)


def random_log(random):
    """Two producers' transactions, interleaved with plain batches, with holes and tombstones."""
    data, aborted, begun, offset = b"", [], {}, 0
    for _ in range(30):
        producer = random.choice([-1, 7, 8])
        if producer in begun and random.random() < 0.5:
            first, commits = begun.pop(producer), random.random() < 0.5
            aborted += [] if commits else [(producer, first)]
            data += batch(offset, [(0, struct.pack(">hh", 0, commits), b"")], producer, CONTROL)
            offset += 1
            continue
        if producer >= 0:
            begun.setdefault(producer, offset)
        deltas = sorted(random.sample(range(9), random.randint(1, 6)))
        rows = [(n, random.randbytes(3), random.choice([None, b"", b"value"])) for n in deltas]
        data += batch(offset, rows, producer)
        offset += deltas[-1] + 1
    return data, aborted


def theirs(data, aborted=(), start=0, isolation=READ_COMMITTED):
    records = MemoryRecords(data)
    return PartitionRecords(SOURCE, records, aborted, start, None, None, True, isolation)


@pytest.mark.parametrize("seed", range(40))
def test_it_gives_aiokafkas_records_and_never_a_position_past_one_that_it_holds(seed):
    random = Random(seed)
    data, aborted = random_log(random)
    start = random.randrange(MemoryRecords(data).next_batch().next_offset)
    fetch = data, aborted, start, READ_COMMITTED if seed % 4 else READ_UNCOMMITTED
    reference = theirs(*fetch)
    left = [Record(3, r.offset, r.timestamp, r.key, r.value, list(r.headers)) for r in reference]
    ours = Unpacker(SOURCE, theirs(*fetch), headers=True)
    while len(taken := ours.take(limit := random.choice([1, 2, 5, 11]))) == limit:
        assert taken == left[:limit]
        del left[:limit]
        assert taken[-1].offset < ours.next_fetch_offset
        assert not left or ours.next_fetch_offset <= left[0].offset
    assert taken == left
    assert ours.next_fetch_offset == reference.next_fetch_offset


def test_without_headers_only_tombstones_keep_theirs():
    data = batch(0, [(0, b"a", b"1"), (1, b"a", None)])
    records = Unpacker(SOURCE, theirs(data), headers=False).take(None)
    assert [list(record.headers) for record in records] == [[], [("h", b"a")]]


def test_a_damaged_batch_is_refused_and_the_position_stays_before_it():
    damaged = batch(1, [(0, b"b", b"value")]).replace(b"value", b"valve")
    ours = Unpacker(SOURCE, theirs(batch(0, [(0, b"a", b"1")]) + damaged), headers=True)
    with pytest.raises(errors.CorruptRecordException):
        ours.take(None)
    assert [record.key for record in ours.take(None)] == [b"a"]
    assert ours.next_fetch_offset == 1
