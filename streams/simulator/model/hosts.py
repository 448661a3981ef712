"""The servers of the network: their switches, budgets and logs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil
from threading import RLock
from typing import Literal

from streams.simulator.model.exchange import Request
from streams.simulator.model.faults import InjectedFault
from streams.simulator.model.frame_log import FrameLog
from streams.simulator.model.frames import Frame
from streams.simulator.model.profiles import Profile

Kind = Literal["relay", "pds", "plc", "resolver", "jetstream"]


@dataclass
class RateLimit:
    """Fixed windows, each opened by its first request, as on the reference PDS."""

    limit: int = 3000
    window: int = 300
    exports: int | None = None
    """A budget of its own for `getRepo`."""
    retry_after: bool = True
    """Whether a 429 has `Retry-After`; older servers leave it out."""
    _windows: dict[bool, tuple[float, int]] = field(default_factory=dict, init=False, repr=False)

    def charge(self, request: Request) -> tuple[bool, dict[str, str]]:
        """Count a request: whether it is allowed, and the headers of its answer."""
        own_budget = self.exports if request.method == "getRepo" else None
        limit = self.limit if own_budget is None else own_budget
        ends, used = self._windows.get(own_budget is None, (request.time, 0))
        if request.time >= ends:
            ends, used = request.time + self.window, 0
        self._windows[own_budget is None] = ends, used + 1
        headers = {
            "ratelimit-limit": str(limit),
            "ratelimit-remaining": str(max(limit - used - 1, 0)),
            "ratelimit-reset": str(int(ends)),
            "ratelimit-policy": f"{limit};w={self.window}",
        }
        if used >= limit and self.retry_after:
            headers["retry-after"] = str(ceil(ends - request.time))
        return used < limit, headers


class Host:
    """One server. Its switches may be set at any time."""

    def __init__(self, name: str, kind: Kind, url: str, lock: RLock) -> None:
        self.name = name
        self.kind = kind
        self.url = url
        self.hostname = url.partition("://")[2]

        self.legacy = False
        """A PDS from before sync 1.1: no `prevData`, no proofs, no `#sync`."""
        self.serves_list_hosts = True
        self.serves_by_collection = True
        self.directory: Literal["exact", "collectiondir", "lightrail"] = "exact"
        """The kind of a relay's `listReposByCollection`."""
        self.missed_repos: set[str] = set()
        """The DIDs that its `listReposByCollection` leaves out."""
        self.profile = Profile()
        self.listed_status = "active"
        """What `listHosts` says of a PDS."""
        self.max_url_length = 16_000 if kind == "pds" else None
        """A longer path and query get 431. Node allows 16 KiB for them and the headers."""
        self.page_limit = 1000
        self.authorization: str | None = None
        """The exact header that every request must have."""
        self.rate_limit: RateLimit | None = None
        self.request_limit = 200_000
        """Past this many logged requests, the older half is forgotten."""

        self.log = FrameLog(lock)
        self.dids: list[str] = []
        """The accounts that it ever listed, oldest first."""
        self.commits = 0
        """Counts the revs of a PDS whose profile has `sequence_revs`."""
        self.faults: list[InjectedFault] = []
        self.requests: list[Request] = []
        self.peak_in_flight = 0
        self.down = False
        self.on_down: Callable[[bool], None] = lambda down: None
        """Lets a socket server follow `down`."""

    @property
    def subscribers(self) -> int:
        return len(self.log.subscriptions)

    def receive(self, frame: Frame, now: float) -> None:
        self.log.append(frame, now)

    def note(self, request: Request) -> None:
        self.requests.append(request)
        if len(self.requests) > self.request_limit:
            del self.requests[: self.request_limit // 2]

    def __repr__(self) -> str:
        return f"<{self.name} {self.url}>"


def host_kinds(pdses: int, relays: int) -> dict[str, Kind]:
    """The name and kind of every host, in the order in which they take consecutive ports."""
    if pdses < 1 or relays < 1:
        raise ValueError("a network needs at least one PDS and one relay")
    kinds: dict[str, Kind] = {"relay0": "relay", "plc": "plc", "resolver": "resolver"}
    kinds.update({f"pds{number}": "pds" for number in range(pdses)})
    kinds.update({f"relay{number}": "relay" for number in range(1, relays)})
    return kinds


def numbered(prefix: str, count: int) -> list[str]:
    """The names of the Jetstreams or of the offline hosts."""
    return [f"{prefix}{number}" for number in range(count)]
