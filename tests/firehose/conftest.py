import pytest

from tests.firehose.world import World


@pytest.fixture
def world():
    return World()
