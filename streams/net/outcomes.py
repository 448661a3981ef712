"""What became of a request: a reply, or a failure by kind. Both are plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any
from urllib.parse import urljoin

import orjson

from streams.atproto.errors import quoted

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# A PDS answers a bad token with 400, not 401.
_TOKEN_ERRORS = frozenset({"InvalidToken", "ExpiredToken"})


class Trouble(StrEnum):
    """Why there is no reply. The values are metric labels."""

    TIMEOUT = "timeout"  # a small request did not finish, or a download did not begin
    CONNECT = "connect"  # no address, no connection, or one that closed before any answer
    TLS = "tls"
    PRIVATE = "private"  # an address that the guard refuses
    BAD_URL = "bad-url"
    CUT = "cut"
    STALLED = "stalled"
    TOO_LARGE = "too-large"
    UNREADABLE = "unreadable"  # not HTTP, or not in the encoding that it names
    REDIRECTS = "redirects"
    DISK = "disk"  # our own: a download could not be written
    PROXY = "proxy"  # our own: the proxy is down, or wants a login


@dataclass(frozen=True, slots=True)
class Failure:
    url: str
    kind: Trouble
    detail: str


@dataclass(frozen=True, slots=True)
class Reply:
    """An HTTP answer, decompressed. Header names are in lower case.

    A download's body may be in its file instead, and `size` is its length.
    """

    url: str
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    size: int = 0

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def redirect(self) -> str | None:
        """The absolute URL that this reply points to, if it is a redirect."""
        location = self.headers.get("location")
        if self.status not in _REDIRECTS or not location:
            return None
        try:
            return urljoin(self.url, location)
        except ValueError:
            return None

    def json(self) -> dict[str, Any] | None:
        """The body, if it is a JSON object."""
        try:
            value = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None
        return value if isinstance(value, dict) else None

    @property
    def error(self) -> str:
        """The name of the XRPC error, or nothing: a proxy's error page has none."""
        return self._error_field("error")

    @property
    def message(self) -> str:
        return self._error_field("message")

    @property
    def refused(self) -> bool:
        """Whether the host wants a permission that the request lacked."""
        if self.status == 400:
            return self.error in _TOKEN_ERRORS
        # A relay gives 403 for an inactive repo, such as RepoTakendown.
        return self.status in (401, 403) and not self.error.startswith("Repo")

    @property
    def detail(self) -> str:
        """The reply in a few words that are safe to log."""
        # A refusal's message may repeat the credentials that it refuses.
        words = [self.error] if self.refused else [self.error, self.message]
        said = ": ".join(filter(None, words))
        return f"HTTP {self.status} {quoted(said)}" if said else f"HTTP {self.status}"

    def _error_field(self, name: str) -> str:
        value = None if self.ok else (self.json() or {}).get(name)
        return value if isinstance(value, str) else ""


Outcome = Reply | Failure
