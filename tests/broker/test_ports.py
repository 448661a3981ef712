from collections import deque

import pytest

from streams.broker import ports
from streams.broker.errors import BrokerError
from streams.broker.server import Broker


@pytest.fixture
def three_ports(monkeypatch):
    monkeypatch.setattr(ports, "_CANDIDATES", range(19_000, 19_200))
    monkeypatch.setattr(ports, "_handed_out", set())
    monkeypatch.setattr(ports, "_claims", deque())
    monkeypatch.setattr(ports, "is_free", lambda port: port < 19_003)
    yield
    for claim in ports._claims:
        claim.close()


def test_port_given_to_a_broker_is_never_picked_for_anything_else(tmp_path, three_ports):
    Broker(tmp_path, port=19_000)  # its controller takes one of the other two
    assert ports.free_port() in (19_001, 19_002)
    with pytest.raises(BrokerError, match="No port from 19000"):
        ports.free_port()


def test_port_that_another_process_has_picked_and_not_yet_bound_is_left_alone(three_ports):
    theirs = {ports.free_port(), ports.free_port()}
    ports._handed_out.clear()  # all that another process would not know
    assert ports.free_port() not in theirs
    with pytest.raises(BrokerError):
        ports.free_port()
