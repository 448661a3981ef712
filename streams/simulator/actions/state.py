"""The state of a network, which its actions share."""

import time
from collections.abc import Callable, Mapping
from functools import wraps
from random import Random
from threading import RLock
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import urlsplit

from streams.simulator.actions.publisher import Publisher
from streams.simulator.data.identifiers import tid
from streams.simulator.model.accounts import Account, AccountRegistry
from streams.simulator.model.frames import Damage, FrameBody
from streams.simulator.model.hosts import Host, host_kinds

DOMAIN = "sim.test"

_NetworkState = TypeVar("_NetworkState", bound="NetworkState")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def atomic(
    method: Callable[Concatenate[_NetworkState, _Arguments], _Result],
) -> Callable[Concatenate[_NetworkState, _Arguments], _Result]:
    """Run a method under the network's lock, so that no other thread sees it half done."""

    @wraps(method)
    def locked(
        self: _NetworkState, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        with self.lock:
            return method(self, *args, **kwargs)

    return locked


class NetworkState:
    """The state under `Network`. The same seed, clock and calls give the same bytes.

    `urls` places hosts by name; the others are at `https://NAME.sim.test`.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        pdses: int = 2,
        relays: int = 1,
        clock: Callable[[], float] = time.time,
        urls: Mapping[str, str] | None = None,
    ) -> None:
        self.seed = seed
        self.clock = clock
        self.lock = RLock()
        self.hosts = [
            Host(name, kind, (urls or {}).get(name, f"https://{name}.{DOMAIN}"), self.lock)
            for name, kind in host_kinds(pdses, relays).items()
        ]
        self.relay, self.plc, self.resolver = self.hosts[:3]
        self.relays = [host for host in self.hosts if host.kind == "relay"]
        self.pdses = [host for host in self.hosts if host.kind == "pds"]
        self._addresses = {key: host for host in self.hosts for key in (host.name, host.hostname)}
        self._random = Random(seed)
        self._registry = AccountRegistry(self.pdses)
        self._publisher = Publisher(self.lock, clock)
        self._dids: list[str] = []
        self._last_tick = 0

    @property
    def dids(self) -> list[str]:
        """Every account ever created, oldest first."""
        return self._dids[:]

    def host(self, which: Host | str) -> Host:
        """The host with this name, host name or URL."""
        if isinstance(which, Host):
            return which
        if host := self._addresses.get(urlsplit(which).netloc or which):
            return host
        raise ValueError(f"the network has no host {which}")

    def _account(self, did: str) -> Account:
        if account := self._registry.accounts.get(did):
            return account
        raise ValueError(f"the network has no account {did}")

    def _active_account(self, did: str) -> Account:
        account = self._account(did)
        if account.status != "active":
            raise ValueError(f"{did} is {account.status}: activate it first")
        return account

    def _pds(self, which: Host | str | int) -> Host:
        host = self.host(f"pds{which}" if isinstance(which, int) else which)
        if host.kind != "pds":
            raise ValueError(f"{host.name} is not a PDS")
        return host

    def _next_tid(self) -> str:
        self._last_tick = max(self._last_tick + 1, int(self.clock() * 1e6))
        return tid(self._last_tick)

    def _send(self, account: Account, *messages: FrameBody, damage: Damage | None = None) -> None:
        hosts = [account.pds, *self.relays] if account.listed else [account.pds]
        for message in messages:
            if not (account.pds.legacy and message.kind == "#sync"):
                self._publisher.publish(message, hosts, damage)
