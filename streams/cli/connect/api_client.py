"""A client of the gateway's admin API.

It is built on `urllib`, which costs `run` no memory to speak of.
"""

import base64
import json
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from streams.cli.errors import CommandError, UsageError
from streams.settings import GatewaySettings


class Unanswered(CommandError):
    """The gateway is not there, or needs something that is not."""


class NotFound(CommandError):
    """The instance has never heard of it."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The gateway never redirects, and following one would take the password along."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class ApiClient:
    """Each call gives the answer's JSON, or raises a `CommandError` with the gateway's sentence."""

    def __init__(self, url: str, settings: GatewaySettings, timeout: float | None = 60) -> None:
        self.url = url.rstrip("/")
        self.timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if password := settings.admin_password:
            login = base64.b64encode(f"admin:{password.get_secret_value()}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)

    def get(self, path: str, **params: object) -> Any:
        query = urlencode({name: value for name, value in params.items() if value is not None})
        return self.send("GET", f"{path}?{query}" if query else path)

    def post(self, path: str, **body: object) -> Any:
        return self.send("POST", path, body)

    def items(self, path: str, limit: int | None = None, **params: object) -> Iterator[Any]:
        """The items of a list, page after page, up to `limit` of them."""
        cursor, left = None, limit
        while left != 0:
            page = self.get(path, limit=min(left or 1000, 1000), cursor=cursor, **params)
            items = page["items"][:left]
            yield from items
            left = left and left - len(items)
            if not (cursor := page["cursor"]):
                return

    def send(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            request = urllib.request.Request(self.url + path, data, self._headers, method=method)
            with self._opener.open(request, timeout=self.timeout) as answer:
                return json.load(answer)
        except HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise Unanswered(
                f"No gateway answers at {self.url} ({getattr(cause, 'strerror', None) or cause}): "
                "start `standpipe run`, or give --bind or --url."
            ) from None
        except (ValueError, HTTPException):
            raise self._not_a_gateway("no JSON") from None

    def _refusal(self, error: HTTPError) -> CommandError:
        if error.code == 401:
            if "Authorization" in self._headers:
                return UsageError(f"The gateway at {self.url} refused the admin password.")
            return UsageError(
                f"The gateway at {self.url} wants its password: "
                "set STANDPIPE_ADMIN_PASSWORD, or give --admin-password."
            )
        try:
            message = str(json.load(error)["message"])
        except (ValueError, LookupError, TypeError, OSError, HTTPException):
            return self._not_a_gateway(f"HTTP {error.code}")
        kind = Unanswered if error.code >= 500 else NotFound if error.code == 404 else CommandError
        return kind(message.replace("allow_narrowing", "--allow-narrowing"))

    def _not_a_gateway(self, what: str) -> CommandError:
        return Unanswered(f"{self.url} answered with {what}, unlike a gateway: check the address.")
