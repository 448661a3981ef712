"""The whole network without sockets: what it answers, how it fails, and what is true."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, get_args
from urllib.parse import parse_qsl, urlsplit

from streams.simulator.actions.hints import Hints
from streams.simulator.actions.hosting import Hosting
from streams.simulator.actions.lifecycle import Lifecycle
from streams.simulator.actions.publisher import FrameFault, require_one_of
from streams.simulator.actions.state import DOMAIN, atomic
from streams.simulator.data.cbor import record_json
from streams.simulator.data.identifiers import cid_bytes
from streams.simulator.data.repository import compress
from streams.simulator.jetstream import endpoints as jetstream
from streams.simulator.jetstream.host import Jetstream
from streams.simulator.model.accounts import Truth
from streams.simulator.model.exchange import Answer, Request, XrpcError
from streams.simulator.model.faults import FaultKind, InjectedFault
from streams.simulator.model.frame_log import Subscription
from streams.simulator.model.frames import Frame
from streams.simulator.model.hosts import Host, RateLimit
from streams.simulator.model.profiles import PROFILES, Profile
from streams.simulator.xrpc import endpoints, plc_export

__all__ = [
    "PROFILES",
    "Host",
    "InjectedFault",
    "Jetstream",
    "Network",
    "Profile",
    "RateLimit",
    "Truth",
]

SUBSCRIBE_REPOS = "/xrpc/com.atproto.sync.subscribeRepos"

_SMALLEST_GZIPPED = 1024


def stream_paths(host: Host) -> tuple[str, ...]:
    """Where a host takes WebSockets, its usual stream first."""
    if isinstance(host, Jetstream):
        return jetstream.streams(host)
    return {"plc": (plc_export.EXPORT_STREAM,), "resolver": ()}.get(host.kind, (SUBSCRIBE_REPOS,))


class Network(Lifecycle, Hosting, Hints):
    """Relays, PDSes, a PLC directory, a handle resolver and Jetstreams. It is thread-safe.

    `NetworkState` holds the state and the other base classes are what happens to accounts. This
    class is what a client sees and what a test knows.
    """

    # Truth

    @atomic
    def truth(self, did: str) -> Truth:
        account = self._account(did)
        return Truth(account, self._registry.verified_handle(account))

    @atomic
    def was_real(self, did: str, path: str, cid: str) -> bool:
        """Whether the account ever held this record."""
        account = self._registry.accounts.get(did)
        try:
            return account is not None and account.repo.ever_held(path, cid_bytes(cid))
        except ValueError:
            return False

    @atomic
    def was_lost(self, did: str, cid: str) -> bool:
        """Whether the account's PDS ever lost the block of a record that was real."""
        return cid_bytes(cid) in self._account(did).repo.ever_lost

    @atomic
    def value(self, did: str, cid: str) -> dict[str, Any] | None:
        """The JSON form of a record that was real; None if it is unreadable."""
        return record_json(self._account(did).repo.blocks[cid_bytes(cid)])

    @atomic
    def document(self, did: str) -> dict[str, Any]:
        return self._account(did).document()

    @atomic
    def export(self, did: str, *, gzipped: bool = False) -> bytes:
        return self._account(did).repo.export(gzipped=gzipped)

    # Streams

    def frames(
        self, fault: FrameFault, on: Host | str | None = None
    ) -> AbstractContextManager[None]:
        """Spoil the frames of this thread's actions, which are real, on one host or on all."""
        return self._publisher.injecting(fault, self.host(on) if on else None)

    @atomic
    def flush(self) -> None:
        """Send the frames that are "late"."""
        self._publisher.flush()

    def held(self) -> AbstractContextManager[None]:
        """Keep the frames of this thread's actions until `release`."""
        return self._publisher.holding()

    @property
    def frames_held(self) -> int:
        return len(self._publisher.held)

    @atomic
    def release(self, count: int | None = None) -> int:
        """Send the oldest held frames, by default all, and say how many there were."""
        return self._publisher.release(count)

    @atomic
    def inject(self, host: Host | str, data: bytes) -> None:
        """Send any bytes as one message. It uses up a sequence number."""
        self.host(host).log.append(Frame(data, None), self.clock())

    @atomic
    def trim(self, host: Host | str, keep: int = 0) -> None:
        """Move the replay window on, to the newest `keep` frames."""
        self.host(host).log.trim(keep)

    @atomic
    def reset_sequence(self, host: Host | str) -> None:
        self.host(host).log.reset()

    @atomic
    def drop_sockets(self, host: Host | str) -> None:
        self.host(host).log.drop_subscribers()

    @atomic
    def silence_sockets(self, host: Host | str) -> None:
        """Leave the present streams open but dead: no frames, no pings, no pongs."""
        for subscription in self.host(host).log.subscriptions:
            subscription.silent = True

    @atomic
    def subscribe(
        self,
        source: Host | str,
        cursor: int | str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Subscription:
        """Open a host's usual stream, or the one at a URL. Check `refusal` before reading."""
        host = self.host(source)
        if host.down:
            return Subscription(host.log, Answer(0, delivery="refused"))
        _, _, path, query, _ = urlsplit(
            source if isinstance(source, str) and "//" in source else ""
        )
        if not path.strip("/"):
            path = (*stream_paths(host), SUBSCRIBE_REPOS)[0]
        if cursor is not None:
            query += f"&cursor={cursor}"
        request = self._receive(host, f"{host.url}{path}?{query}", headers)
        answer = self._respond(host, request)
        if answer.status != 101:
            subscription = Subscription(host.log, answer)
        elif isinstance(host, Jetstream):
            subscription = jetstream.subscribe(host, request)
        elif host.kind == "plc":
            subscription = plc_export.subscribe(host, request)
        else:
            announces = host.kind == "pds"
            subscription = host.log.subscribe(request.params.get("cursor"), announces=announces)
        if subscription.refusal:
            request.status = subscription.refusal.status
        subscription.delay = answer.delay
        return subscription

    # HTTP

    @atomic
    def answer(self, url: str, headers: Mapping[str, str] | None = None) -> Answer:
        """Serve a GET. Redirects are left to the caller."""
        domain = urlsplit(url).netloc
        host = self._addresses.get(domain)
        if host is None and (domain.endswith(f".{DOMAIN}") or domain in self._registry.handles):
            host = self.resolver  # it stands in for the web servers of handles and of did:web
        if host is None or host.down:
            return Answer(0, delivery="refused")
        request = self._receive(host, url, headers)
        answer = self._respond(host, request)
        if answer.status == 101:
            answer = XrpcError(426, "UpgradeRequired", "This method needs a WebSocket").answer
            request.status = answer.status
        return answer

    def _receive(self, host: Host, url: str, headers: Mapping[str, str] | None) -> Request:
        _, domain, path, query, _ = urlsplit(url)
        params = dict(parse_qsl(query))
        method, did = path, params.get("did") or params.get("repo")
        if path.startswith("/xrpc/"):
            method = path.removeprefix("/xrpc/").rpartition(".")[2]
        elif path == endpoints.WEB_DOCUMENT:
            port = urlsplit(url).port
            method, did = "document", f"did:web:localhost%3A{port}" if port else f"did:web:{domain}"
        elif host.kind == "plc" and path.startswith("/did"):
            method, did = "document", path[1:].replace("%3A", ":")
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        request = Request(method, did, domain, path, params, lowered, self.clock(), query=query)
        host.note(request)
        return request

    def _respond(self, host: Host, request: Request) -> Answer:
        if host.max_url_length and len(request.path) + len(request.query) >= host.max_url_length:
            request.status = 431
            return Answer(431)
        delay, fault = 0.0, None
        for candidate in host.faults:
            # Delays and races add up; of the other faults only the oldest that matches is spent.
            if candidate.kind == "delay":
                delay += candidate.seconds if candidate.triggers(request) else 0
            elif candidate.kind == "race":
                if candidate.triggers(request):
                    candidate.action()
            elif fault is None and candidate.triggers(request):
                fault = candidate
        allowed, budget = host.rate_limit.charge(request) if host.rate_limit else (True, {})
        if fault and (intercepted := fault.intercept(request)):
            answer = intercepted
        elif not allowed:
            answer = XrpcError(429, "RateLimitExceeded", "Rate Limit Exceeded").answer
        elif host.authorization not in (None, request.headers.get("authorization")):
            answer = XrpcError(401, "AuthMissing", "Authentication Required").answer
        elif request.path in stream_paths(host):
            answer = Answer(101)
        else:
            answer = self._serve(host, request, fault)
        request.status = answer.status
        return replace(answer, headers=budget | answer.headers, delay=delay)

    def _serve(self, host: Host, request: Request, fault: InjectedFault | None) -> Answer:
        if fault:
            answer = endpoints.serve(self._registry, host, replace(request, headers={}))
            account = self._registry.accounts.get(request.did or "")
            repo = account.repo if account else None
            return fault.spoil(answer, request, repo) if answer.status == 200 else answer
        answer = endpoints.serve(self._registry, host, request)
        plain = "content-encoding" not in answer.headers
        if plain and request.accepts_gzip and len(answer.body) >= _SMALLEST_GZIPPED:
            answer.headers["content-encoding"] = "gzip"
            answer.body = compress(answer.body)
        return answer

    @atomic
    def requests(
        self, method: str | None = None, *, did: str | None = None, host: Host | str | None = None
    ) -> list[Request]:
        """The logged requests that match, oldest first."""
        found = [
            request
            for each in ([self.host(host)] if host else self.servers)
            for request in each.requests
            if method in (None, request.method) and did in (None, request.did)
        ]
        return sorted(found, key=lambda request: request.time)

    @atomic
    def forget_requests(self) -> None:
        for host in self.servers:
            host.requests.clear()
            host.peak_in_flight = 0

    # Host faults

    @atomic
    def fault(
        self, /, host: Host | str, kind: FaultKind, *, to: Host | str = "", **options: Any
    ) -> InjectedFault:
        """Spoil a host's answers. `options` are the fields of `InjectedFault`."""
        require_one_of(kind, get_args(FaultKind))
        fault = InjectedFault(kind, to=to.url if isinstance(to, Host) else to, **options)
        host = self.host(host)
        if kind == "missing" and fault.status is None:
            fault.status = 401 if host.kind == "pds" else 404  # as for a method that it never had
        host.faults = [*(other for other in host.faults if not other.spent), fault]
        return fault

    @atomic
    def clear_faults(self) -> None:
        for host in self.servers:
            host.faults = []

    def set_down(self, host: Host | str, down: bool = True) -> None:
        """Refuse connections and cut the open ones, or come back up."""
        host = self.host(host)
        with self.lock:
            host.down = down
            if down:
                host.log.drop_subscribers()
        host.on_down(down)  # waits for the server's thread, which may be waiting for the lock
