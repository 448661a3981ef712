"""Who is asking, also from behind a reverse proxy, and whether they ask too often."""

from collections import OrderedDict
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

BURST_SECONDS = 5  # a client that has been quiet may send this many seconds' worth at once
MAX_CLIENTS = 50_000
_MAX_PROXIES = 8


def client_of(
    peer: str, forwarded_for: Sequence[str], proxies: Sequence[IPv4Network | IPv6Network]
) -> str:
    """The nearest address that is not one of `proxies`: what lies beyond it is only its word.

    An IPv6 client is its /64, since whoever has one address there has them all.
    """
    client = _address(peer)
    hops = ",".join(forwarded_for).rsplit(",", _MAX_PROXIES)[-_MAX_PROXIES:]
    while client and hops and any(client in network for network in proxies):
        if not (before := _address(hops.pop())):
            break
        client = before
    if isinstance(client, IPv6Address):
        return f"{IPv6Address(int(client) >> 64 << 64)}/64"
    return str(client or "")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    host = text.strip()
    if host.startswith("[") or host.count(":") == 1:  # some proxies add the port
        host = host.partition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


class ClientRates:
    """Allows each client `rate` requests a second. Past `MAX_CLIENTS`, it forgets the quietest."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._credit = max(0, BURST_SECONDS - self._interval)
        self._paid_until: OrderedDict[str, float] = OrderedDict()

    def __len__(self) -> int:
        return len(self._paid_until)

    def delay(self, client: str, now: float) -> float:
        """Count a request and return 0, or return the seconds until one would be allowed."""
        paid_until = max(self._paid_until.pop(client, now), now)
        delay = max(0, paid_until - self._credit - now)
        self._paid_until[client] = paid_until if delay else paid_until + self._interval
        if len(self._paid_until) > MAX_CLIENTS:
            self._paid_until.popitem(last=False)
        return delay
