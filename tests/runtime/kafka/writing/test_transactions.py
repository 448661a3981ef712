"""Partitions that share a transactional id, on real Kafka."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from streams.runtime.kafka.writing.producer import CommitFailed
from streams.runtime.kafka.writing.transactions import SharedProducer, take_partition
from streams.settings import Settings
from tests.support.kafka import create_topic, read_topic


class Worker:
    def __init__(self, settings, stack):
        self.alone = True
        self.shared = SharedProducer(settings, "role", lambda: self.alone)
        self.producers = {}
        self._settings, self._stack = settings, stack
        stack.push_async_callback(self.shared.close)

    async def take(self, *partitions):
        for number in partitions:
            barrier = ("log", number, b"barrier", b"\1", ())
            taking = take_partition(self._settings, "role", barrier, self.shared)
            self.producers[number] = await self._stack.enter_async_context(taking)
        return self

    async def commit(self, number, value):
        """Returns the offset of `value` in `out`."""
        producer = self.producers[number]
        await producer.commit([("out", number, b"k", value, ())], ("log", number, b"k", value, ()))
        return producer.written["out", number]


@pytest.fixture
async def start(kafka, prefix):
    for topic in ("log", "out"):
        create_topic(kafka, prefix + topic, 2)
    async with AsyncExitStack() as stack:
        yield lambda *held: Worker(Settings(broker=kafka, topic_prefix=prefix), stack).take(*held)


@pytest.fixture
def values(kafka, prefix):
    return lambda number: [
        each.value for each in read_topic(kafka, prefix + "out") if each.partition == number
    ]


async def test_partitions_that_are_ready_together_make_one_transaction(start, values):
    worker = await start(0, 1)
    for number in (0, 1):
        await worker.commit(number, b"joined")
    await asyncio.gather(worker.commit(0, b"a"), worker.commit(1, b"b"))
    assert set(worker.producers[0].written) == {(t, n) for t in ("log", "out") for n in (0, 1)}
    assert (values(0), values(1)) == ([b"joined", b"a"], [b"joined", b"b"])


async def test_a_successor_fences_a_worker_that_was_sharing(start, values):
    old = await start(0, 1)
    await old.commit(0, b"old")
    new = await start(0)
    with pytest.raises(CommitFailed):
        await old.commit(0, b"stale")
    await new.commit(0, b"new")
    assert values(0) == [b"old", b"new"]


@pytest.mark.parametrize("alone", [True, False])
async def test_no_new_epoch_lets_a_worker_write_a_partition_that_it_has_lost(start, values, alone):
    old = await start(0, 1)
    await old.commit(0, b"old")
    await start(0)
    await old.take(1)
    old.alone = alone
    await old.commit(1, b"its own")
    with pytest.raises(CommitFailed):
        await old.commit(0, b"stale")
    assert (values(0), values(1)) == ([b"old"], [b"its own"])


async def test_a_replaced_worker_does_not_fence_its_successor(start, values):
    old = await start(0)
    await old.commit(0, b"old")
    new = await start(0)
    await new.commit(0, b"first")
    old.alone = False
    with pytest.raises(CommitFailed):
        await old.commit(0, b"stale")
    await new.commit(0, b"second")
    assert values(0) == [b"old", b"first", b"second"]


async def test_a_partition_goes_on_while_another_leaves_and_comes_back(start, values):
    worker = await start(0, 1)
    offsets = [await worker.commit(0, b"alone")]
    worker.alone = False
    offsets.append(await worker.commit(0, b"in company"))
    await start(1)
    offsets.append(await worker.commit(0, b"after the other took one"))
    worker.alone = True
    offsets.append(await worker.commit(0, b"alone again"))
    await worker.take(1)
    offsets.append(await worker.commit(0, b"with both"))
    assert offsets == [0, 2, 4, 6, 8], "each should follow the marker of the one before"
    assert len(values(0)) == 5


async def test_a_partition_that_is_cancelled_takes_no_other_with_it(start, values):
    worker = await start(0, 1)
    for number in (0, 1):
        await worker.commit(number, b"joined")
    leaving, staying = (asyncio.create_task(worker.commit(n, b"next")) for n in (0, 1))
    await asyncio.sleep(0)
    leaving.cancel()
    await staying
    assert values(1) == [b"joined", b"next"]
