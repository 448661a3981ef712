import asyncio

import pytest

from streams.runtime.engine.pacing import Pacer, send_interval


def interval(partitions, *, shared):
    pacer = Pacer(1)
    pacer.own(partitions, shared=shared)
    return pacer.interval


@pytest.mark.parametrize("partitions", [1, 2, 3, 4, 8, 32, 1000])
def test_no_worker_makes_more_than_a_transaction_a_partition_in_a_commit_interval(partitions):
    assert 1 / interval(partitions, shared=True) <= partitions
    assert 1 <= interval(partitions, shared=False) <= 3


def test_sharing_shortens_the_wait_and_many_partitions_lengthen_it():
    assert [interval(n, shared=True) for n in (1, 2, 14)] == [1, 0.5, 1]
    assert [interval(n, shared=False) for n in (0, 4, 8, 32)] == [1, 1, 2, 3]


@pytest.mark.parametrize("partitions", [4, 32])
def test_a_reader_is_ready_again_before_the_next_send(partitions):
    assert interval(partitions, shared=True) < send_interval(1, partitions)


async def test_the_first_turn_comes_at_once_and_the_next_waits_for_the_interval():
    pacer = Pacer(3600)
    await pacer.turn()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pacer.turn(), 0.01)


async def test_a_cheap_turn_is_followed_sooner():
    pacer = Pacer(3600)
    await pacer.turn()
    pacer.next_within(0)
    await asyncio.wait_for(pacer.turn(), 60)


async def test_those_who_ask_during_a_hold_get_one_turn_after_it():
    pacer = Pacer(3600)
    with pacer.held():
        first = asyncio.create_task(pacer.turn())
        done, _ = await asyncio.wait([first], timeout=0.01)
        second = asyncio.create_task(pacer.turn())
        await asyncio.sleep(0)
    assert not done
    await asyncio.wait_for(asyncio.gather(first, second), 60)
