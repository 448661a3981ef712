"""A worker goes by the tombstones' life that its changelog has, whatever its own settings say."""

import pytest

from tests.runtime.fleet import Fleet
from tests.support.kafka import configure_topic
from tests.support.waiting import wait_until

AWAY = "away for longer than deletions are kept"


@pytest.fixture
def fleet(kafka, prefix, tmp_path):
    with Fleet(tmp_path, kafka, prefix, partitions=1) as fleet:
        yield fleet


def test_a_table_is_kept_or_restored_by_the_life_that_is_in_force(fleet):
    worker = fleet.start(topic_config="repos-state-changelog:delete.retention.ms=-1").wait_ready()
    fleet.feed(10)
    fleet.assert_exact()
    assert worker.stop() == 0
    worker.start().wait_ready()
    assert worker.stop() == 0
    assert AWAY not in worker.log()

    changelog = fleet.prefix + "repos-state-changelog"
    configure_topic(fleet.broker, changelog, {"delete.retention.ms": 1})
    worker.start()
    wait_until(lambda: AWAY in worker.log(), what="the table to be thrown away")
