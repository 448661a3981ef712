"""What can be refused before anything has started."""

import os
import socket

from streams.broker.ports import reserve
from streams.cli.errors import UsageError
from streams.settings import Settings, address, is_hostless

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def check_grants(settings: Settings) -> None:
    if settings.grants_file:
        from streams.net.grants import read_grants

        try:
            read_grants(settings.grants_file)
        except ValueError as error:
            raise UsageError(str(error)) from None


def with_free_ports(settings: Settings) -> Settings:
    """The settings with the gateway's addresses checked, as by `free_bind`."""
    bind, public = free_bind(settings.bind), settings.public_bind
    if public:
        public = free_bind(public, "--public-bind")
        if address(public).port == address(bind).port:
            raise UsageError("--public-bind has the port of --bind: give it one of its own.")
        reserve(address(public).port)
    return settings.model_copy(update={"bind": bind, "public_bind": public})


def free_bind(bind: str, flag: str = "--bind") -> str:
    """`bind`, with a port picked in place of 0, if the gateway could listen there now."""
    host, port = address(bind)
    try:
        family, _, _, _, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(where[:2], family=family) as probe:
            return _joined("" if is_hostless(bind) else host, probe.getsockname()[1])
    except (socket.gaierror, UnicodeError):
        cause = "no such host"
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
    raise UsageError(f"Cannot listen on {bind} ({cause}): give another {flag}.")


def url_of(bind: str) -> str:
    """Where this machine reaches a server that listens on `bind`."""
    host, port = address(bind)
    return f"http://{_joined(_EVERY_INTERFACE.get(host, host), port)}"


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
