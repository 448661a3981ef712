"""Loopback ports for programs that must be told their port before they start."""

import random
import socket
from collections import deque

from streams.broker.errors import BrokerError

LOOPBACK = "127.0.0.1"

# Below the range from which Linux and macOS hand out ports by themselves: one picked there could
# be given to another process in the seconds that a JVM takes to bind it.
_CANDIDATES = range(20_000, 32_000)
_random = random.SystemRandom()
_handed_out: set[int] = set()
_claims: deque[socket.socket] = deque()
_MAX_CLAIMS = 100


def is_free(port: int) -> bool:
    """Whether a server could listen on this loopback port now."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def reserve(port: int) -> int:
    """Keep `free_port` from picking a port that was chosen elsewhere but is not bound yet."""
    _handed_out.add(port)
    return port


def free_port() -> int:
    """Pick a free loopback port that neither this process nor another like it has picked."""
    for port in _random.sample(_CANDIDATES, 200):
        if port not in _handed_out and is_free(port) and _claim(port):
            return reserve(port)
    raise BrokerError(f"No port from {_CANDIDATES[0]} to {_CANDIDATES[-1]} is free on {LOOPBACK}.")


def _claim(port: int) -> bool:
    """Hold the UDP port of this number: a lock that all processes see, and that dies with ours."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((LOOPBACK, port))
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    if len(_claims) > _MAX_CLAIMS:
        _claims.popleft().close()
    return True
