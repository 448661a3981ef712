import pytest

from streams.simulator.server import Simulator
from tests.gateway.replicas import Deployment
from tests.support.instance import Workers


@pytest.fixture
async def deployment(kafka, prefix):
    async with Deployment(kafka, prefix) as made:
        yield made


@pytest.fixture(scope="module")
def network():
    with Simulator(seed=6) as simulator:
        simulator.network.populate(repos=12, records=240)
        yield simulator


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, network):
    """Every role, in sync with a small network. A test leaves it so."""
    folder = tmp_path_factory.mktemp("gateway")
    settings = {"full_network": True, "gather_metrics": True}
    with Workers(folder, kafka, module_prefix, network, **settings) as workers:
        workers.wait_for_truth()
        yield workers


@pytest.fixture
def net(network):
    return network.network
