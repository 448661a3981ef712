"""The straight path on the last Kafka 3, which many clusters still run.

`streams.broker.pin.pin_jars(VERSION, MANIFEST)` writes the list of its jars.
"""

from pathlib import Path

import pytest

from streams.broker.jars import cache_folder, fetch, pinned_jars
from streams.broker.server import Broker
from tests.e2e.test_straight_path import *  # noqa: F403
from tests.support.kafka_servers import PATIENT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

VERSION = "3.9.1"
MANIFEST = Path(__file__).with_name("kafka-3.9.txt")


@pytest.fixture(scope="module")
def old_broker(tmp_path_factory):
    jars = fetch(pinned_jars(MANIFEST), cache_folder() / f"kafka-{VERSION}")
    properties = PATIENT | {"transaction.partition.verification.enable": "true"}
    broker = Broker(tmp_path_factory.mktemp("kafka-3.9"), properties=properties, classpath=jars)
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture(scope="module")
def kafka(old_broker):
    """Takes the place of the shared broker, for the tests that are imported above."""
    return old_broker.bootstrap
