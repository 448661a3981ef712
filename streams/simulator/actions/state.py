"""The state of a network, which its actions share."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from random import Random
from threading import RLock
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import urlsplit

from streams.simulator.actions.publisher import Publisher
from streams.simulator.data.identifiers import tid
from streams.simulator.data.repository import Commit
from streams.simulator.jetstream.host import Jetstream
from streams.simulator.model import frames
from streams.simulator.model.accounts import Account, AccountRegistry
from streams.simulator.model.frames import Damage, FrameBody
from streams.simulator.model.hosts import Host, host_kinds, numbered
from streams.simulator.model.padding import padded
from streams.simulator.model.plc import PlcLog
from streams.simulator.model.profiles import MIXED, Profile, profile_named

DOMAIN = "sim.test"

_JETSTREAM_SEQ_GAP = 1_000_000  # a sequence number means nothing to another server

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

    `urls` places hosts by name; the others are at `https://NAME.sim.test`. The PDSes take
    `profiles` in turn; "mixed" is all the known programs. `offline_hosts` are listed and dead.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        pdses: int = 2,
        relays: int = 1,
        clock: Callable[[], float] = time.time,
        urls: Mapping[str, str] | None = None,
        jetstreams: int = 1,
        offline_hosts: int = 0,
        profiles: Sequence[Profile | str] | str = "default",
        real_proportions: bool = False,
    ) -> None:
        def url(name: str) -> str:
            return (urls or {}).get(name, f"https://{name}.{DOMAIN}")

        self.seed = seed
        self.clock = clock
        self.lock = RLock()
        self.hosts = [
            Host(name, kind, url(name), self.lock)
            for name, kind in host_kinds(pdses, relays).items()
        ]
        self.relay, self.plc, self.resolver = self.hosts[:3]
        self.relays = [host for host in self.hosts if host.kind == "relay"]
        self.pdses = [host for host in self.hosts if host.kind == "pds"]
        self.jetstreams = [
            Jetstream(name, url(name), self.lock, 1 + number * _JETSTREAM_SEQ_GAP)
            for number, name in enumerate(numbered("jetstream", jetstreams))
        ]
        self.servers = [*self.hosts, *self.jetstreams]
        """All that listens. `hosts` is the network proper, on which `Chaos` draws."""
        self.offline_hosts = [
            Host(name, "pds", url(name), self.lock) for name in numbered("offline", offline_hosts)
        ]
        for host in self.offline_hosts:
            host.down, host.listed_status = True, "offline"
        if isinstance(profiles, str):
            profiles = MIXED if profiles == "mixed" else [profiles]
        for number, host in enumerate(self.pdses):
            host.profile = profile_named(profiles[number % len(profiles)])
        self.real_proportions = real_proportions
        """Whether commits are padded to the size of real ones."""
        self._addresses = {
            key: host
            for host in [*self.servers, *self.offline_hosts]
            for key in (host.name, host.hostname)
        }
        self._random = Random(seed)
        self._registry = AccountRegistry([*self.pdses, *self.offline_hosts], PlcLog(self.plc.log))
        self._publisher = Publisher(self.lock, clock)
        self._dids: list[str] = []
        self._last_tick = 0

    @property
    def jetstream(self) -> Jetstream:
        return self.jetstreams[0]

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

    def _next_rev(self, pds: Host) -> str:
        if not pds.profile.sequence_revs:
            return self._next_tid()
        pds.commits += 1
        return tid(pds.commits)

    def _commit_message(self, account: Account, commit: Commit) -> FrameBody:
        pds = account.pds
        message = frames.commit(account.repo, commit, legacy=pds.legacy, profile=pds.profile)
        return padded(message) if self.real_proportions else message

    def _record_identity(self, account: Account) -> None:
        identity = None if account.tombstoned else account.identity()
        self._registry.plc.record(account.did, identity, self.clock())

    def _fed_by(self, relay: Host) -> list[Host]:
        """A relay and, if it is the first, the Jetstreams, which obey its takedowns."""
        return [relay, *self.jetstreams] if relay is self.relay else [relay]

    def _send(self, account: Account, *messages: FrameBody, damage: Damage | None = None) -> None:
        for message in messages:
            hosts = [account.pds]
            for relay in self.relays if account.listed else ():
                if relay not in account.taken_down_by or message.kind == "#identity":
                    hosts += self._fed_by(relay)
            if not (account.pds.legacy and message.kind == "#sync"):
                self._publisher.publish(message, hosts, damage)
