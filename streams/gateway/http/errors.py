"""How a request fails: always JSON, with one sentence that names the cause."""

import logging
from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from streams.database.errors import DatabaseFailure
from streams.runtime.cluster.peers import BadQuery, Unavailable
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka.clients import KAFKA_ERRORS

log = logging.getLogger(__name__)

MAX_BODY = 4 * 1024 * 1024
# XRPC clients expect a name with every error.
_XRPC_NAMES = {
    400: "InvalidRequest",
    405: "InvalidRequest",
    500: "InternalServerError",
    501: "MethodNotImplemented",
    503: "ServiceUnavailable",
}


class HttpError(Exception):
    def __init__(
        self, status: int, message: str, *, name: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.name = name
        self.headers = headers


def explain(error: ValidationError) -> str:
    """The most telling of a validation's complaints."""
    # Each arm of a union complains: prefer the one that got as far as a value.
    first = max(error.errors(include_url=False), key=lambda each: each["type"] == "value_error")
    place = ".".join(str(part)[:80] for part in first["loc"] if "[" not in str(part))
    cause = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        cause = "there is no such field"
    return f"{place}: {cause}" if place else cause


def outage(error: Exception) -> str:
    """A sentence for one of `KAFKA_ERRORS`."""
    if isinstance(error, ConfigurationError):
        return str(error)
    return f"Kafka is not answering as it should ({type(error).__name__})."


@web.middleware
async def as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        refusal = refusal_for(request, error)
    name = refusal.name
    if not name and request.path.startswith("/xrpc/"):
        name = _XRPC_NAMES.get(refusal.status, "")
    body = ({"error": name} if name else {}) | {"message": str(refusal)}
    return web.json_response(body, status=refusal.status, headers=refusal.headers)


def refusal_for(request: web.Request, error: Exception) -> HttpError:
    """What to answer for an exception. One that nobody expects is logged."""
    match error:
        case HttpError():
            return error
        case web.HTTPClientError():
            return _from_aiohttp(request, error)
        case web.RequestPayloadError():
            return HttpError(400, "The body is not encoded as its headers say.")
        case BadQuery():
            return HttpError(400, str(error))
        case Unavailable() | DatabaseFailure():
            return HttpError(503, str(error))
        case _ if isinstance(error, KAFKA_ERRORS):
            return HttpError(503, outage(error))
    log.error("%s %r failed", request.method, request.path, exc_info=error)
    return HttpError(500, "The gateway failed; its log has the cause.")


def _from_aiohttp(request: web.Request, error: web.HTTPClientError) -> HttpError:
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return HttpError(
            413, f"The body is over the limit of {MAX_BODY >> 20} MiB: send it in parts."
        )
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(error.allowed_methods))
        return HttpError(405, f"This route takes {allowed}.", headers={"Allow": allowed})
    if isinstance(error, web.HTTPNotFound):
        status = 501 if request.path.startswith("/xrpc/") else 404
        return HttpError(status, "There is no such route; /openapi.json lists them.")
    return HttpError(error.status, error.text or error.reason)
