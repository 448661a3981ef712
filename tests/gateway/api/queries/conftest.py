import pytest

from tests.database.events import write
from tests.gateway.test_server import alone
from tests.support.postgres import database, postgres  # noqa: F401


@pytest.fixture
async def served(database):  # noqa: F811
    """A gateway with no broker, on a database that the test writes."""
    write(database, [])
    async with alone(database=database) as gateway:
        yield gateway
