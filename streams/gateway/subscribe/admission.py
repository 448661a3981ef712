"""How many clients one port takes, and how much memory their filters may have."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MAX_CLIENTS = 2000
MAX_PER_ADDRESS = 32
MAX_FILTER_BYTES = 32 << 20  # of all clients' URLs and latest updates


class PortFull(Exception):
    """Its text is a sentence."""


class AddressFull(Exception):
    """Its text is a sentence."""


class Seats:
    """Each port has its own, so that the public cannot keep the operator's clients out."""

    def __init__(self) -> None:
        self._addresses: Counter[str] = Counter()
        self._bytes = 0

    @contextmanager
    def taken(self, address: str, url_bytes: int) -> Iterator[Callable[[int], None]]:
        """An empty address has no limit. Gives a function to call with the size of each update."""
        if address and self._addresses[address] >= MAX_PER_ADDRESS:
            raise AddressFull(f"/subscribe takes {MAX_PER_ADDRESS} clients from one address.")
        if self._addresses.total() >= MAX_CLIENTS:
            raise PortFull(f"/subscribe is full: it takes {MAX_CLIENTS:,} clients on each port.")
        held = 0

        def updated(size: int) -> None:
            nonlocal held
            if self._bytes - held + url_bytes + size > MAX_FILTER_BYTES:
                limit = MAX_FILTER_BYTES >> 20
                raise PortFull(f"/subscribe is full: it takes {limit} MiB of filters on each port.")
            self._bytes += url_bytes + size - held
            held = url_bytes + size

        updated(0)
        self._addresses[address] += 1
        try:
            yield updated
        finally:
            self._bytes -= held
            self._addresses[address] -= 1
            if not self._addresses[address]:
                del self._addresses[address]
