"""The order of `events` after a move, where groups go on, and the check of what was written."""

from random import Random

import pytest
from msgspec.structs import replace

from streams.move import ledger, merge
from streams.move.events import EventRouter
from streams.move.ledger import Ledger
from streams.move.rules import Resize
from streams.runtime.api.step import partition_for
from streams.runtime.kafka.reader import Record


def topic(random, count):
    """Partitions with holes in their offsets, in which a tombstone follows some records."""
    partitions, now = [[] for _ in range(count)], 0
    for number in range(400):
        did, now = f"did:plc:{random.randrange(30)}", now + random.choice((0, 0, 1, 5))
        records = partitions[at := partition_for(did, count)]
        key = random.choice((did, f"{did}#synced", f"at://{did}/a.b.c/{number}")).encode()
        offset = (records[-1].offset if records else 0) + random.choice((1, 1, 2))
        for value in (b"%d" % number, None)[: random.choice((1, 2))]:
            records.append(Record(at, offset + (value is None), now, key, value, [("did", did)]))
    return partitions


async def in_batches(random, records):
    while records:
        size = random.randint(1, 9)
        yield records[:size]
        records = records[size:]


async def route(random, old, router):
    new = [[] for _ in router.ends]
    async for batch in merge.by_time([in_batches(random, each) for each in old]):
        for records, share in zip(new, router.route(batch), strict=True):
            records += share
    return new


@pytest.mark.parametrize("counts", [(4, 12), (12, 4), (4, 4), (3, 5), (1, 3), (5, 1)], ids=str)
@pytest.mark.parametrize("seed", range(3))
async def test_order_is_kept_and_no_group_skips_an_event(counts, seed, monkeypatch):
    monkeypatch.setattr(merge, "BATCH_RECORDS", 20)
    random = Random(seed)
    old = topic(random, counts[0])
    ends = [each[-1].offset + 1 if each else 0 for each in old]
    groups = {"new": [0] * counts[0], "done": ends, "behind": [random.randint(0, e) for e in ends]}
    router = EventRouter(Resize(*counts), groups)

    new = await route(random, old, router)

    for did in {record.headers[0][1] for each in old for record in each}:
        before, after = (
            [r for r in each[partition_for(did, len(each))] if r.headers[0][1] == did]
            for each in (old, new)
        )
        assert after == before
    assert router.ends == [len(each) for each in new]
    for records in new:
        assert records == sorted(records, key=lambda record: record.timestamp)
        assert all(records[n - 1].key == r.key for n, r in enumerate(records) if r.value is None)

    assert router.offsets_of("new") == [0] * counts[1]
    assert router.offsets_of("done") == router.ends
    for records, offset in zip(new, router.offsets_of("behind"), strict=True):
        finished = [record.offset < groups["behind"][record.partition] for record in records]
        assert finished[: offset + 1] in ([True] * offset, [True] * offset + [False])
        if counts[1] % counts[0] == 0:
            assert not any(finished[offset:]), "a multiple of the old count repeats nothing"


@pytest.mark.parametrize(
    "change", [{"timestamp": 1}, {"key": b"x"}, {"value": None}, {"headers": [("a", b"")]}], ids=str
)
def test_the_check_finds_any_changed_record_beside_one_that_was_compacted(change, monkeypatch):
    monkeypatch.setattr(ledger, "BLOCK", 4)
    monkeypatch.setattr(ledger, "ONE_BLOCK_IN", 2)
    records = [Record(0, offset, 5, b"k", b"%d" % offset, ()) for offset in range(11)]
    written, whole, compacted, changed = Ledger(), Ledger(), Ledger(), Ledger()
    for batch in (records[:3], records[3:9], [], records[9:]):
        written.append(batch)
    whole.found(records)
    compacted.found(records[1:])
    changed.found([*records[1:9], replace(records[9], **change), records[10]])

    assert (written.count, list(written.samples())) == (11, [(0, 4), (8, 11)])
    assert written.first_difference(whole) is None
    assert written.first_difference(compacted) is None
    assert written.first_difference(changed) == 8
