"""A Jetstream's events that are lost, repeated or untrue, while the firehose stays right."""

from contextlib import AbstractContextManager
from typing import Any, Literal, get_args

from streams.simulator.actions.publisher import HintFault, require_one_of
from streams.simulator.actions.state import NetworkState, atomic
from streams.simulator.data.identifiers import tid, timestamp
from streams.simulator.data.records import POST
from streams.simulator.jetstream import events
from streams.simulator.jetstream.host import Jetstream
from streams.simulator.model.hosts import Host

Forgery = Literal["create", "update", "delete", "account", "identity"]


class Hints(NetworkState):
    def hints(self, fault: HintFault, on: Host | str | None = None) -> AbstractContextManager[None]:
        """Spoil the hints of this thread's actions, which are real, on one Jetstream or on all."""
        return self._publisher.injecting_hints(fault, self._jetstreams(on))

    @atomic
    def forge_hint(
        self,
        did: str,
        how: Forgery = "create",
        path: str | None = None,
        on: Host | str | None = None,
    ) -> str:
        """Tell of something that never happened, and return the path that a commit names.

        By default a "create" names a new post, and an "update" or a "delete" a real record.
        "account" says that an active account is deleted, or that an inactive one is active.
        """
        require_one_of(how, get_args(Forgery))
        account, now = self._account(did), self.clock()
        rev = tid(max(self._last_tick + 1, int(now * 1e6)))
        new_path = f"{POST}/forged-{rev}"
        path = path or (new_path if how == "create" else min(account.repo.cids, default=new_path))
        if how in ("account", "identity"):
            body: dict[str, Any] = {"did": did, "seq": self.relay.log.seq, "time": timestamp(now)}
            if how == "account":
                body["active"] = account.status == "active"
            event = {"did": did, "kind": how, how: body}
        else:
            event = events.commit(did, rev, how, path)
        for jetstream in self._jetstreams(on):
            jetstream.announce(event if how == "delete" else events.falsified(event), now)
        return path

    def _jetstreams(self, which: Host | str | None) -> list[Jetstream]:
        if which is None:
            return self.jetstreams
        if isinstance(host := self.host(which), Jetstream):
            return [host]
        raise ValueError(f"{host.name} is not a Jetstream")
