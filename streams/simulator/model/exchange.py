"""An HTTP request as a host logs it, and its answer."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

import orjson

CAR = "application/vnd.ipld.car"
JSON = "application/json; charset=utf-8"

Delivery = Literal["whole", "hang", "refused", "cut", "stall"]


@dataclass(slots=True)
class Request:
    method: str
    """The last word of the XRPC method; "document" for a DID document; else the path."""
    did: str | None
    domain: str
    path: str
    params: dict[str, str]
    headers: dict[str, str]
    """With lower-case names."""
    time: float
    status: int = 0
    """Stays 0 if no answer was begun."""

    @property
    def target(self) -> str:
        """The path and query."""
        return f"{self.path}?{urlencode(self.params)}" if self.params else self.path

    @property
    def accepts_gzip(self) -> bool:
        return "gzip" in self.headers.get("accept-encoding", "")


@dataclass(slots=True)
class Answer:
    """What a host sends, after `delay` seconds.

    With "hang" and "refused" nothing arrives. With "cut" and "stall", `body` is the part that
    arrives before the connection breaks or goes quiet.
    """

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    delay: float = 0.0
    delivery: Delivery = "whole"

    def json(self) -> Any:
        return orjson.loads(self.body)


class XrpcError(Exception):
    """Ends a request with an XRPC error."""

    def __init__(self, status: int, error: str, message: str) -> None:
        super().__init__(message)
        self.answer = json_answer({"error": error, "message": message}, status)


def json_answer(value: Any, status: int = 200, content_type: str = JSON) -> Answer:
    return Answer(status, {"content-type": content_type}, orjson.dumps(value))
