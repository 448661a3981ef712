"""Credentials for private relays and PDSes, from a file that may change at any time.

Nothing here puts a secret into an exception, a log line or a fingerprint.
"""

import base64
import hashlib
import logging
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

import yaml

from streams.atproto.errors import Invalid
from streams.atproto.origins import origin

log = logging.getLogger(__name__)

_CHECK_INTERVAL = 1.0
_is_token = re.compile(r"[!-~]+").fullmatch
_is_loopback = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?").fullmatch


def read_grants(path: Path) -> dict[str, str]:
    """Each host's Authorization header. Raises `ValueError`, saying what is wrong."""
    try:
        # BaseLoader leaves every scalar as text, so a password such as 0123 or `no` survives.
        entries = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise ValueError(f"The grants file {path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, and with it the secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"The grants file {path} is not valid YAML{where}.") from None
    if not isinstance(entries, dict | None):
        raise ValueError(f"The grants file {path} must map each host to its grant.")
    headers: dict[str, str] = {}
    for number, (name, grant) in enumerate((entries or {}).items(), 1):
        hosts, header = _hosts(name), _header(grant)
        if not hosts:
            raise ValueError(f"Entry {number} of the grants file {path} does not name a host.")
        if not header:
            raise ValueError(
                f"Entry {number} of the grants file {path} needs either `bearer`, "
                "or `username` and `password`."
            )
        headers |= dict.fromkeys(hosts, header)
    return headers


def _hosts(name: str) -> list[str]:
    """A bare name means HTTPS, so that no DID document can have a secret sent in the clear."""
    try:
        if _is_loopback(name):
            return [origin(name), origin(f"http://{name}")]
        return [origin(name)]
    except Invalid:
        return []


def _header(grant: object) -> str:
    match grant:
        case str(token) | {"bearer": str(token)} if _is_token(token.strip()):
            return f"Bearer {token.strip()}"
        case {"username": str(user), "password": str(password)} if ":" not in user:
            login = f"{user}:{password}".encode(errors="replace")
            return f"Basic {base64.b64encode(login).decode()}"
    return ""


class Grants:
    """The grants in force. Every method first rereads the file if it has changed.

    A file that cannot be read leaves the old grants in force.
    """

    def __init__(self, path: Path | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._path = path
        self._clock = clock
        self._checked = -math.inf
        self._seen: object = None
        self._headers: dict[str, str] = {}
        self._fingerprints: dict[str, str] = {}

    def authorization(self, host: str) -> str | None:
        """The header for `host`, and for no other."""
        if self._path and self._clock() >= self._checked + _CHECK_INTERVAL:
            self._checked = self._clock()
            self._reread(self._path)
        return self._headers.get(host)

    def fingerprint(self, host: str) -> str:
        """A mark of the host's grant that every worker agrees on, or nothing if it has none.

        It goes into a topic, so it is slow to compute and far too short to identify a secret.
        """
        header = self.authorization(host)
        if header is None:
            return ""
        if host not in self._fingerprints:
            digest = hashlib.scrypt(header.encode(), salt=host.encode(), n=2**13, r=8, p=1, dklen=3)
            self._fingerprints[host] = digest.hex()
        return self._fingerprints[host]

    def is_new(self, host: str, fingerprint: str) -> bool:
        """Whether `host` has a grant other than the one that had `fingerprint`."""
        return self.fingerprint(host) not in ("", fingerprint)

    def _reread(self, path: Path) -> None:
        try:
            found = path.stat()  # follows the links that Kubernetes swaps
            seen: object = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        except OSError as error:
            seen = error.errno
        if seen == self._seen:
            return
        self._seen = seen
        try:
            self._headers = read_grants(path)
        except ValueError as error:
            log.warning("%s The grants read before stay in force.", error)
        else:
            self._fingerprints = {}
