"""The public port's application, to which the server adds only routes that anyone may read."""

import math
import time
from collections.abc import Callable
from ipaddress import ip_network

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streams.gateway.http.errors import HttpError, as_json, refusal_for
from streams.gateway.public.clients import ClientRates, client_of
from streams.settings import Settings

_CORS = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "Retry-After"}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET",
    # A wildcard does not cover Authorization, which a client that is logged in sends everywhere.
    "Access-Control-Allow-Headers": "*, Authorization",
    "Access-Control-Max-Age": "86400",
}


def public_application(settings: Settings) -> web.Application:
    app = web.Application(middlewares=(as_json, _limits(settings), _discreet))
    app.on_response_prepare.append(_allow_any_origin)
    return app


def addresses(settings: Settings) -> Callable[[web.Request], str]:
    """Tells whom a request counts against."""
    proxies = [ip_network(each) for each in settings.trusted_proxy]

    def address_of(request: web.Request) -> str:
        forwarded_for = request.headers.getall("X-Forwarded-For", ())
        return client_of(request.remote or "", forwarded_for, proxies)

    return address_of


def _limits(settings: Settings) -> Middleware:
    rates, address_of = ClientRates(settings.public_rate), addresses(settings)

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS":  # refused, it would hide the 429 from a page's script
            return web.Response(status=204, headers=_PREFLIGHT)
        if delay := rates.delay(address_of(request), time.monotonic()):
            raise HttpError(
                429,
                f"This server takes {settings.public_rate:g} requests a second from one address.",
                name="RateLimitExceeded",
                headers={"Retry-After": str(math.ceil(delay))},
            )
        return await handler(request)

    return admit


@web.middleware
async def _discreet(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The cause of an outage may name hosts and files, which are the operator's business."""
    try:
        return await handler(request)
    except Exception as error:
        refusal = refusal_for(request, error)
    if refusal.status == 503:
        raise HttpError(503, "This server cannot answer now: try again in a moment.")
    raise refusal


async def _allow_any_origin(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_CORS)
