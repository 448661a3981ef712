import asyncio

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import provision
from streams.runtime.kafka.acls import acls
from streams.runtime.kafka.topics import declared, overrides, partition_counts
from streams.settings import Settings
from tests.support.kafka import admin, create_topic
from tests.support.waiting import async_wait_until

SMALL = "repos=2,hosts=1,identity=1"


def config_of(kafka, topic):
    client = admin(kafka)
    (found,) = client.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in found.result(60).items()}


def test_existing_counts_stand_unless_another_is_asked_for():
    existing = {"repos-state-changelog": 7}
    counts = partition_counts(Settings(partitions="hosts=3"), existing)
    assert [counts[name] for name in ("events", "frames", "jobs", "config")] == [7, 7, 3, 1]
    with pytest.raises(TopicsUnfit, match=r"7 partitions where 8 .* keep --partitions repos=7"):
        partition_counts(Settings(partitions="repos=8"), existing)


@pytest.mark.parametrize(
    "item",
    ["frame:retention.ms=1", "frames=1", "frames:retention.ms=1h", "events:cleanup.policy=delete"],
)
def test_a_wrong_topic_config_is_named(item):
    with pytest.raises(TopicsUnfit, match=item.partition("=")[0]):
        overrides(Settings(topic_config=item))


def test_only_repos_may_write_events_and_no_role_may_touch_anothers_table():
    def allowed(principal, operation):
        granted = acls(principal, "p.")
        return {a.name for a in granted if a.resource == "topic" and operation in a.operations}

    for role in ("firehose", "hosts", "identity", "repos", "gateway"):
        assert ("p.events" in allowed(role, "Write")) == (role == "repos")
        tables = {
            name for name in allowed(role, "Read") | allowed(role, "Write") if "state" in name
        }
        assert tables <= {f"p.{role}-state-changelog"}
        assert not allowed(role, "Create")


async def test_apply_is_safe_to_race_and_to_repeat(kafka, prefix):
    settings = Settings(broker=kafka, topic_prefix=prefix, partitions=SMALL)
    planned = await provision.plan(settings)
    assert [change.action for change in planned.changes] == ["create"] * len(declared().topics)
    with pytest.raises(TopicsUnfit, match="does not exist"):
        await provision.check(settings)
    await asyncio.gather(*(provision.apply(settings) for _ in range(3)))
    unasked = Settings(broker=kafka, topic_prefix=prefix)
    assert (await provision.apply(unasked)).changes == []
    assert await provision.check(unasked) == planned.counts
    events = config_of(kafka, prefix + "events")
    assert (events["cleanup.policy"], events["min.compaction.lag.ms"]) == ("compact", "259200000")

    client = admin(kafka)
    client.create_partitions([NewPartitions(prefix + "frames", 3)])[prefix + "frames"].result(60)
    await async_wait_until(
        lambda: len(client.list_topics().topics[prefix + "frames"].partitions) > 2
    )
    for action in (provision.check, provision.apply):
        with pytest.raises(TopicsUnfit, match=r"frames has 3 partitions .* `standpipe move "):
            await action(unasked)


async def test_apply_keeps_an_operators_settings_and_shortens_retention_only_if_asked(
    kafka, prefix
):
    topic, week = prefix + "frames", "604800000"
    create_topic(kafka, topic, 2, {"retention.ms": week})
    entry = ConfigEntry("compression.type", "zstd", incremental_operation=AlterConfigOpType.SET)
    client = admin(kafka)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    client.incremental_alter_configs([resource])[resource].result(60)
    await async_wait_until(lambda: config_of(kafka, topic)["compression.type"] == "zstd")
    options = {"broker": kafka, "topic_prefix": prefix, "partitions": SMALL}

    done = await provision.apply(Settings(**options))
    assert [note for note in done.notes if f"retention.ms={week}" in note]
    await async_wait_until(lambda: config_of(kafka, topic)["max.message.bytes"] == "8388608")
    assert config_of(kafka, topic)["retention.ms"] == week

    done = await provision.apply(Settings(**options, topic_config="frames:retention.ms=3600000"))
    assert list(map(str, done.changes)) == [f"configure {topic}: retention.ms {week} -> 3600000"]
    await async_wait_until(lambda: config_of(kafka, topic)["retention.ms"] == "3600000")
    assert config_of(kafka, topic)["compression.type"] == "zstd"


async def test_a_topic_that_is_not_compacted_is_not_made_so(kafka, prefix):
    create_topic(kafka, prefix + "events", 4, {"cleanup.policy": "delete"})
    with pytest.raises(TopicsUnfit, match="can destroy data"):
        await provision.apply(Settings(broker=kafka, topic_prefix=prefix))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"replication": 9}, "refused to create"), ({"replication": 1, "min_isr": 2}, "--min-isr")],
)
async def test_replication_that_cannot_be_had_is_refused(kafka, prefix, options, cause):
    with pytest.raises(TopicsUnfit, match=cause):
        await provision.apply(Settings(broker=kafka, topic_prefix=prefix, **options))
