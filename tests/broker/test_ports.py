import pytest

from streams.broker import ports
from streams.broker.errors import BrokerError
from streams.broker.server import Broker


def test_port_given_to_a_broker_is_never_picked_for_anything_else(tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "_CANDIDATES", range(20_000, 20_200))
    monkeypatch.setattr(ports, "_handed_out", set())
    monkeypatch.setattr(ports, "is_free", lambda port: port < 20_003)

    Broker(tmp_path, port=20_000)  # its controller takes one of the other two
    assert ports.free_port() in (20_001, 20_002)
    with pytest.raises(BrokerError, match="No port from 20000"):
        ports.free_port()
