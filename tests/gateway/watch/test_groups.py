"""Consumer groups' lag, on real Kafka."""

import time

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.gateway.replicas import commit_offset
from tests.gateway.samples import ALICE, change
from tests.support.waiting import async_wait_until

DAY = 86400


def commit_as_another_client(deployment, group, offset):
    config = {"bootstrap.servers": deployment.broker, "group.id": deployment.prefix + group}
    with Consumer(config) as theirs:
        at = TopicPartition(deployment.prefix + "events", 0, offset)
        theirs.commit(offsets=[at], asynchronous=False)


async def test_each_group_shows_how_far_it_is_behind_and_half_the_horizon_is_a_problem(deployment):
    prefix = deployment.prefix
    producer = Producer({"bootstrap.servers": deployment.broker, "transactional.id": prefix})
    producer.init_transactions()
    producer.begin_transaction()
    for days in (20, 2):
        key, value = change(ALICE, days)
        written = int((time.time() - days * DAY) * 1000)
        producer.produce(prefix + "events", value, key, partition=0, timestamp=written)
    producer.commit_transaction()
    for group, offset in {"late": 0, "slow": 1, "at-the-marker": 2}.items():
        commit_as_another_client(deployment, group, offset)
    await commit_offset(deployment.broker, prefix, prefix + "began-lately", 0, days_ago=1)
    gateway = await deployment.start()

    async def measured():
        _, status = await gateway.ask("GET", "/admin/status")
        return status if status["consumer_groups"] else None

    status = await async_wait_until(measured, what="the groups")
    assert [
        (each["group"].removeprefix(prefix), each["lag_events"], round(each["lag_seconds"] / DAY))
        for each in status["consumer_groups"]["items"]
    ] == [("late", 3, 20), ("slow", 2, 2), ("began-lately", 3, 1), ("at-the-marker", 0, 0)]
    behind = [each for each in status["problem_details"] if each["kind"] == "group-behind"]
    assert [each["subject"] for each in behind] == [prefix + "late"]
    assert (
        round(await gateway.metric(f'group_tombstone_life_used{{group="{prefix}late"}}'), 2) == 0.67
    )
    assert await gateway.metric(f'group_lag_events{{group="{prefix}slow"}}') == 2
    assert await gateway.metric('problems{kind="group-behind"}') == 1
