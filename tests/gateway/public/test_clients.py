from ipaddress import ip_network

import pytest

from streams.gateway.public.clients import MAX_CLIENTS, ClientRates, client_of
from streams.settings import Settings

PROXIES = [ip_network(each) for each in Settings().trusted_proxy]


@pytest.mark.parametrize(
    ("peer", "headers", "client"),
    [
        ("203.0.113.9", [], "203.0.113.9"),
        ("203.0.113.9", ["198.51.100.1"], "203.0.113.9"),
        ("127.0.0.1", [], "127.0.0.1"),
        ("127.0.0.1", ["198.51.100.1, 203.0.113.9"], "203.0.113.9"),
        ("10.0.0.2", ["198.51.100.1", "203.0.113.9 , 10.0.0.1"], "203.0.113.9"),
        ("::ffff:10.0.0.2", ["203.0.113.9:4711"], "203.0.113.9"),
        ("::1", ["[2001:db8:0:7::5]:4711"], "2001:db8:0:7::/64"),
        ("2001:db8:0:7:1:2:3:4", [], "2001:db8:0:7::/64"),
        ("10.0.0.2", ["203.0.113.9, unknown"], "10.0.0.2"),
        ("", ["203.0.113.9"], ""),
    ],
)
def test_the_client_is_the_nearest_address_that_is_no_proxy(peer, headers, client):
    assert client_of(peer, headers, PROXIES) == client


def test_a_client_gets_a_burst_and_then_its_rate():
    rates = ClientRates(4)
    assert [rates.delay("a", 100) for _ in range(22)] == [0] * 20 + [0.25] * 2
    assert rates.delay("b", 100) == 0
    assert [rates.delay("a", 101) for _ in range(5)] == [0] * 4 + [0.25]


def test_a_rate_below_one_a_burst_still_allows_some():
    rates = ClientRates(0.125)
    assert [rates.delay("a", now) for now in (0, 1, 8)] == [0, 7, 0]


def test_many_clients_take_bounded_memory_and_do_not_free_a_busy_one():
    rates = ClientRates(0.125)
    rates.delay("busy", 0)
    for number in range(2 * MAX_CLIENTS):
        rates.delay(str(number), 0)
        if number % 1000 == 0:
            assert rates.delay("busy", 0)
    assert len(rates) == MAX_CLIENTS
