"""The URLs that Standpipe asks for."""

import re
from functools import lru_cache
from urllib.parse import urlencode, urlsplit

from streams.atproto.errors import Invalid
from streams.atproto.origins import origin
from streams.atproto.syntax import is_handle

_RESERVED_TLDS = frozenset(
    {"alt", "arpa", "example", "internal", "invalid", "local", "localhost", "onion"}
)
_localhost = re.compile(r"localhost(?:%3[Aa]([0-9]{1,5}))?").fullmatch
_up_to_path = re.compile(r"https?://[^/?#]{1,300}(?![^/?#])").match


def xrpc(host: str, method: str, **parameters: str | int | list[str] | None) -> str:
    """The URL of a query. Parameters that are None or empty are left out, and lists repeated."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    query = urlencode(given, doseq=True)
    return f"{host}/xrpc/{method}?{query}" if query else f"{host}/xrpc/{method}"


def stream_url(host: str, cursor: int | None) -> str:
    """The URL of a host's firehose, with the HTTP scheme that its upgrade request has."""
    return xrpc(host, "com.atproto.sync.subscribeRepos", cursor=cursor)


def host_of(url: str) -> str | None:
    """The origin of an HTTP URL, or None if it has another scheme, a user name or a bad host."""
    start = _up_to_path(url)
    return _known_host(start[0]) if start else _host(url)


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return None
        return origin(f"{parts.scheme}://{parts.netloc}")
    except (ValueError, Invalid):
        return None


_known_host = lru_cache(maxsize=1024)(_host)


def is_public_name(name: str) -> bool:
    """Whether the protocol lets `name` be resolved, as a handle or as a did:web."""
    return is_handle(name) and name.rpartition(".")[2].lower() not in _RESERVED_TLDS


def is_plc(did: str) -> bool:
    return did.startswith("did:plc:")


def document_url(did: str, plc: str) -> str | None:
    """Where a DID's document is, or None for a DID of a kind that the protocol does not use."""
    if is_plc(did):
        return f"{plc}/{did}"
    if not did.startswith("did:web:"):
        return None
    name = did.removeprefix("did:web:")
    if local := _localhost(name):  # for development; the guard decides whether it may be reached
        return f"http://localhost:{local[1] or 80}/.well-known/did.json"
    return f"https://{name.lower()}/.well-known/did.json" if is_public_name(name) else None
