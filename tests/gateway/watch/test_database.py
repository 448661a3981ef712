from types import SimpleNamespace

import pytest

from streams.database import schema
from streams.database.location import DatabaseLocation
from streams.database.queries.pool import QueryPool
from streams.database.writer import refill
from streams.gateway.watch import database as watch_module
from streams.gateway.watch.database import DatabaseLag, DatabaseWatch
from streams.runtime.cluster.registry import WorkerStatus
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.settings import KafkaSettings
from tests.database.events import identity, write
from tests.support.kafka import create_topic, produce


def test_a_database_that_keeps_up_with_a_busy_topic_is_only_briefly_behind():
    lag = DatabaseLag()
    assert lag.measure({0: 10}, {0: 9}, now=100) == (1, 0)
    assert lag.measure({0: 20}, {0: 19}, now=200) == (1, 0)
    assert lag.measure({0: 30}, {0: 19}, now=300) == (11, 100)
    assert lag.measure({0: 30}, {0: 25}, now=400) == (5, 100)
    assert lag.measure({0: 30}, {0: 30}, now=500) == (0, 0)


@pytest.mark.parametrize(
    ("working", "meta", "kind"),
    [
        ([0, 1], {}, "database-behind"),
        ([0], {}, "database-no-writer"),
        ([], {"deployment": "another"}, "database-refused"),
        ([0, 1], {refill.REASON: "the topic has moved"}, "database-refilling"),
    ],
)
async def test_a_database_that_is_not_the_topic_is_a_problem(
    kafka, prefix, tmp_path, monkeypatch, working, meta, kind
):
    monkeypatch.setattr(watch_module, "BEHIND_AFTER", 0)
    create_topic(kafka, prefix + "events", 2)
    produce(kafka, prefix + "events", [("a", "1"), ("b", "2")])
    location = DatabaseLocation.parse(str(tmp_path / "app.db"))
    write(location, [identity("did:plc:a")])
    with location.writer() as session:
        for name, value in meta.items():
            schema.set_meta(session, name, value)

    async def statuses(_):
        return [WorkerStatus(working=working, restoring=[], standby=[])]

    async def documents():
        return {}

    peers = SimpleNamespace(statuses=statuses, partitions=lambda _: 2)
    watch, settings = DatabaseWatch(), KafkaSettings(broker=kafka, topic_prefix=prefix)
    async with QueryPool(location) as pool, PartitionLogs(settings) as logs:

        async def look():
            return await watch.look(pool, peers, logs, SimpleNamespace(documents=documents))

        await until_measured(look)
        view, problems = await until_measured(look)
    assert (view.lag_events, [each.kind for each in problems]) == (2, [kind])


async def until_measured(look):
    """On a busy machine, Kafka may not answer within the moment that a status gives it."""
    while (seen := await look())[0].lag_events is None:
        pass
    return seen
