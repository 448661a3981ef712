"""One spelling for each host, so that limits, cursors and comparisons agree on which it is."""

import re
from ipaddress import IPv6Address

from streams.atproto.errors import Fault, Invalid, quoted

_SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_url = re.compile(
    r"(?:(?P<scheme>[a-z]+)://)?"
    r"(?:(?P<name>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*)\.?|\[(?P<ipv6>[0-9a-f:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/*",
    re.ASCII | re.IGNORECASE,
).fullmatch


def origin(url: str) -> str:
    """Return `url` as `scheme://host[:port]`, in lower case and with an HTTP scheme.

    A bare host means HTTPS. The default port, a final dot and a final slash are dropped.
    Raises `Invalid` for a user name, a path, a query or another scheme.
    """
    match = _url(url.strip()) if len(url) <= 300 else None
    if match is None:
        raise _refusal(url, "give a host with no user name, path or query")
    scheme = _SCHEMES.get((match["scheme"] or "https").lower())
    if scheme is None:
        raise _refusal(url, "the scheme must be http, https, ws or wss")
    port = int(match["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise _refusal(url, "the port must be from 1 to 65535")
    try:
        host = match["name"].lower() if match["name"] else f"[{IPv6Address(match['ipv6'])}]"
    except ValueError:
        raise _refusal(url, "what is in brackets is not an IPv6 address") from None
    return f"{scheme}://{host}" if port == _DEFAULT_PORTS[scheme] else f"{scheme}://{host}:{port}"


def _refusal(url: str, cause: str) -> Invalid:
    shown = re.sub(r"[^/]*@", "...@", url[:300])  # never repeat a password
    return Invalid(Fault.BAD_ORIGIN, f"{quoted(shown)} is not the address of a host: {cause}.")
