"""An HTTP request as a host logs it, and its answer."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

import orjson

CAR = "application/vnd.ipld.car"
JSON = "application/json; charset=utf-8"

Delivery = Literal["whole", "hang", "refused", "cut", "stall", "drip"]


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
    query: str = ""

    def values(self, name: str) -> list[str]:
        """Every value of a parameter that may be repeated; `params` has only the last."""
        return [value for key, value in parse_qsl(self.query) if key == name]

    @property
    def target(self) -> str:
        """The path and query."""
        query = urlencode(parse_qsl(self.query) or self.params)
        return f"{self.path}?{query}" if query else self.path

    @property
    def accepts_gzip(self) -> bool:
        return "gzip" in self.headers.get("accept-encoding", "")


@dataclass(slots=True)
class Answer:
    """What a host sends, after `delay` seconds.

    With "hang" and "refused" nothing arrives. With "cut" and "stall", `body` is the part that
    arrives before the connection breaks or goes quiet. With "drip", all of it arrives, a byte
    every `interval` seconds.
    """

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    delay: float = 0.0
    delivery: Delivery = "whole"
    interval: float = 0.0

    def json(self) -> Any:
        return orjson.loads(self.body)


class XrpcError(Exception):
    """Ends a request with an XRPC error."""

    def __init__(self, status: int, error: str, message: str) -> None:
        super().__init__(message)
        self.answer = json_answer({"error": error, "message": message}, status)


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def json_answer(value: Any, status: int = 200, content_type: str = JSON) -> Answer:
    return Answer(status, {"content-type": content_type}, orjson.dumps(value))
