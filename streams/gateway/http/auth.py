"""Who may ask what: the password, and the guards against web pages from elsewhere."""

import base64
import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streams.gateway.http.errors import HttpError
from streams.runtime.errors import ConfigurationError
from streams.settings import Settings, address

OPEN_PATHS = frozenset({"/live", "/ready", "/health", "/metrics"})
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="admin", charset="UTF-8"'}


def password_of(settings: Settings) -> str:
    return settings.admin_password.get_secret_value() if settings.admin_password else ""


def credentials(password: str) -> str:
    """The Authorization header that the gateway asks for, and that it shows to a webhook."""
    return "Basic " + base64.b64encode(f"admin:{password}".encode()).decode()


def check_exposure(settings: Settings) -> None:
    """Refuse to offer the admin API to other machines without a password."""
    host = address(settings.bind).host
    ip = _ip(host)
    if not (password_of(settings) or (ip.is_loopback if ip else host == "localhost")):
        raise ConfigurationError(
            f"--bind {settings.bind} can be reached from other machines, so the gateway needs "
            "--admin-password: set one, or bind to 127.0.0.1."
        )


def guard(password: str) -> Middleware:
    """Check each request before it reaches its route."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not password:
            _check_host(request)
        elif request.path not in OPEN_PATHS:
            _check_password(request, password)
        # Also with a password, which a browser remembers and sends on any page's behalf.
        if request.method not in ("GET", "HEAD") or request.path in ("/channel", "/subscribe"):
            _check_origin(request)
        return await handler(request)

    return check


def _check_password(request: web.Request, password: str) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    wanted = credentials(password).partition(" ")[2]
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), wanted.encode())
    if not (matches and scheme.lower() == "basic"):
        message = "This route needs Basic auth as `admin`, with the admin password."
        raise HttpError(401, message, name="Unauthorized", headers=_CHALLENGE)


def _check_host(request: web.Request) -> None:
    """A page can point its own DNS name at 127.0.0.1, but it cannot hide that name."""
    name = _hostname(request.headers.get("Host", "localhost"))
    if not (name == "localhost" or name.endswith(".localhost") or _ip(name)):
        raise HttpError(
            403,
            "Without --admin-password the gateway answers only as localhost or by IP address, "
            "and the Host header names something else.",
        )


def _check_origin(request: web.Request) -> None:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        raise HttpError(403, "A web page from another origin may not write here or open a socket.")


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
