"""A real broker with a policy that refuses topic settings."""

import os
import subprocess
from pathlib import Path

import pytest

from streams.broker.jars import kafka_classpath
from streams.broker.java import find_java
from streams.broker.server import Broker
from streams.runtime.errors import TopicsUnfit
from streams.runtime.kafka import provision
from streams.runtime.kafka.admin.tombstones import life_in_force
from streams.settings import Settings
from tests.support.kafka import admin, topic_config
from tests.support.kafka_servers import PATIENT
from tests.support.waiting import async_wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    folder, jars = tmp_path_factory.mktemp("managed"), kafka_classpath()
    javac = [find_java(), "-m", "jdk.compiler/com.sun.tools.javac.Main"]
    source = Path(__file__).with_name("ManagedPolicy.java")
    subprocess.run(
        [*javac, "-cp", os.pathsep.join(map(str, jars)), "-d", folder, source], check=True
    )
    policies = dict.fromkeys(
        ("create.topic.policy.class.name", "alter.config.policy.class.name"), "ManagedPolicy"
    )
    broker = Broker(folder / "kafka", properties=PATIENT | policies, classpath=[*jars, folder])
    broker.start()
    yield broker.bootstrap
    broker.kill()


def settings_for(broker, prefix, **more):
    return Settings(
        broker=broker, topic_prefix=prefix, partitions="repos=1,hosts=1,identity=1", **more
    )


@pytest.mark.parametrize("prefix", ["serverless.", "terse."])
async def test_tuning_that_is_refused_is_left_out_and_each_loss_is_named(managed, prefix):
    settings = settings_for(managed, prefix)
    made = await provision.apply(settings)
    lost = {note.split()[6] for note in made.notes}
    assert lost == {
        "segment.bytes",
        "segment.ms",
        "min.compaction.lag.ms",
        "max.compaction.lag.ms",
        "delete.retention.ms",
    }
    assert [n for n in made.notes if f"{prefix}events and" in n and "(it has 86400000)" in n]
    events = topic_config(managed, prefix + "events")
    assert (events["cleanup.policy"], events["max.message.bytes"]) == ("compact", "8388608")
    assert await life_in_force(settings, "events") == 86400

    again = await provision.apply(settings)
    assert again.changes == []
    assert [note for note in again.notes if "delete.retention.ms" in note]


async def test_a_setting_is_changed_without_restating_the_cleanup_policy(managed):
    await provision.apply(settings_for(managed, "serverless2."))
    shorter = settings_for(managed, "serverless2.", topic_config="frames:retention.ms=3600000")
    assert len((await provision.apply(shorter)).changes) == 1
    await async_wait_until(
        lambda: topic_config(managed, "serverless2.frames")["retention.ms"] == "3600000"
    )


async def test_a_value_below_the_brokers_minimum_is_raised_to_it(managed):
    settings = settings_for(managed, "minimums.")
    (note,) = (await provision.apply(settings)).notes
    assert "segment.ms for minimums.snapshots (it has 14400000)" in note
    assert topic_config(managed, "minimums.snapshots")["segment.ms"] == "14400000"
    assert topic_config(managed, "minimums.frames")["segment.ms"] == "21600000"
    again = await provision.apply(settings)
    assert (again.changes, again.notes) == ([], [note])


@pytest.mark.parametrize(
    ("prefix", "more", "cause"),
    [
        ("small.", {}, "max.message.bytes=8388608 .*2097164.* could not be written"),
        ("uncompacted.", {}, "cleanup.policy=compact .*not offered.* would expire"),
        ("serverless3.", {"topic_config": "events:segment.bytes=2000000"}, "refused to create"),
    ],
)
async def test_what_is_needed_or_was_asked_for_is_not_given_up(managed, prefix, more, cause):
    with pytest.raises(TopicsUnfit, match=cause):
        await provision.apply(settings_for(managed, prefix, **more))
    topics = admin(managed).list_topics(timeout=60).topics
    assert [name for name in topics if name.startswith(prefix)] == []
