import pytest

from tests.gateway.replicas import Deployment


@pytest.fixture
async def deployment(kafka, prefix):
    async with Deployment(kafka, prefix) as made:
        yield made
