import pytest

from streams.simulator.network import Network


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def net(clock):
    return Network(seed=1, relays=2, clock=clock)


@pytest.fixture
def did(net):
    """An account on the first PDS."""
    return net.populate(1, 30)[0]
