import pytest

from streams.broker.server import Broker
from tests.support.kafka_servers import PATIENT


@pytest.fixture
def own_broker(tmp_path):
    """A broker that a test may kill, and whose cleaner is eager."""
    broker = Broker(tmp_path / "kafka", properties=PATIENT | {"log.cleaner.backoff.ms": "200"})
    broker.start()
    yield broker
    broker.kill()
