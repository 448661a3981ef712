"""Seeded random histories, for soaks and model tests."""

from contextlib import AbstractContextManager, nullcontext
from random import Random
from typing import get_args

from streams.simulator.actions.hints import Forgery
from streams.simulator.actions.publisher import FrameFault, HintFault
from streams.simulator.data.repository import SignedHead
from streams.simulator.model.faults import FaultKind
from streams.simulator.model.frames import Damage
from streams.simulator.network import Network

_FORGERY_SHARE = 0.1  # of the faults: a bad frame that stands for no real write
_LIFECYCLE = (
    "create_account",
    "rotate_key",
    "change_handle",
    "claim_false_handle",
    "take_handle",
    "deactivate",
    "take_down",
    "delete_account",
    "tombstone",
    "migrate",
    "restore",
    "restore",
    "sync",
    "empty_commit",
    "write_unreadable",
)
# The faults that a later request gets past. The others depend on the client's limits.
_HOST_FAULTS: tuple[FaultKind, ...] = (
    "hang",
    "status",
    "bad-json",
    "bad-entries",
    "cut",
    "stall",
    "incomplete",
    "corrupt",
    "forged",
)


class Chaos:
    """Takes random steps on a network. Each rate is the chance per step.

    `lifecycle_rate`: something other than a write happens to an account. `fault_rate`: the step's
    frames go wrong. `host_fault_rate`: a host spoils its next few answers or drops its streams.
    `hint_fault_rate`: a Jetstream loses, repeats, alters or forges hints, or drops its streams;
    the accounts' history is the same at any such rate. `relay_takedown_rate`: a relay takes the
    account down, until its next turn.
    """

    def __init__(
        self,
        network: Network,
        seed: int = 0,
        *,
        fault_rate: float = 0.1,
        host_fault_rate: float = 0.0,
        lifecycle_rate: float = 0.2,
        hint_fault_rate: float = 0.0,
        relay_takedown_rate: float = 0.0,
    ) -> None:
        self.network = network
        self.fault_rate = fault_rate
        self.host_fault_rate = host_fault_rate
        self.lifecycle_rate = lifecycle_rate
        self._random = Random(f"chaos {seed}")
        self.hint_fault_rate = hint_fault_rate
        self.relay_takedown_rate = relay_takedown_rate
        self._hint_random = Random(f"hints {seed}")
        self._backups: dict[str, SignedHead] = {}

    def step(self) -> str:
        """Do one thing, and say what it was."""
        random, network = self._random, self.network
        with network.lock:
            notes = [self._host_fault()] if random.random() < self.host_fault_rate else []
            did = self._choose_account()
            if did is None:
                return "; ".join([*notes, self._create_account()])
            fault: FrameFault | None = None
            if random.random() < self.fault_rate:
                if random.random() < _FORGERY_SHARE:
                    how = random.choice(get_args(Damage))
                    notes.append(f"{how} commit of {did}/{network.forge(did, how)}")
                else:
                    fault = random.choice(get_args(FrameFault))
            with network.frames(fault) if fault else nullcontext(), self._hint_fault(did, notes):
                done = self._act(did, twice=fault == "reordered")
            return "; ".join([*notes, f"{done} ({fault})" if fault else done])

    def settle(self) -> None:
        """Send the late frames and end the host faults, so that a client can catch up."""
        self.network.flush()
        self.network.clear_faults()

    def _choose_account(self) -> str | None:
        """Any account that can act. Without lifecycle events, an inactive one is left so."""
        dids = self.network.dids
        while dids:
            truth = self.network.truth(dids.pop(self._random.randrange(len(dids))))
            if truth.pds_status == "active" or (self.lifecycle_rate and not truth.tombstoned):
                return truth.did
        return None

    def _act(self, did: str, *, twice: bool) -> str:
        random, network = self._random, self.network
        truth = network.truth(did)
        if truth.taken_down_by:
            network.relay_reinstate(did, truth.taken_down_by[0])
            return f"relay_reinstate {did}"
        if self.relay_takedown_rate and truth.active and random.random() < self.relay_takedown_rate:
            network.relay_take_down(did, random.choice(network.relays))
            return f"relay_take_down {did}"
        if not truth.active:
            network.activate(did)
            return f"activate {did}"
        if self.lifecycle_rate:
            self._backups.setdefault(did, network.back_up(did))
        if random.random() < self.lifecycle_rate:
            action = random.choice(_LIFECYCLE)
            if action == "create_account":
                return self._create_account()
            if action != "migrate" or len(network.pdses) > 1:
                self._change(action, did)
                return f"{action} {did}"
        for _ in range(2 if twice else 1):
            network.random_write(did, operations=random.choice((1, 1, 1, 1, 2, 5)))
        return f"write {did}"

    def _create_account(self) -> str:
        did = self.network.create_account(
            curve=self._random.choice(("k256", "k256", "p256")),
            legacy_document=self._random.random() < 0.3,
            records=self._random.randrange(6),
        )
        return f"create_account {did}"

    def _change(self, action: str, did: str) -> None:
        network = self.network
        match action:
            case "claim_false_handle":
                network.change_handle(did, verifies=False)
            case "take_handle":
                handle = network.truth(self._random.choice(network.dids)).handle
                network.change_handle(did, None if handle == "handle.invalid" else handle)
            case "restore":
                network.restore(did, self._backups.pop(did))
            case "empty_commit":
                network.write(did, {})
            case _:
                getattr(network, action)(did)

    def _hint_fault(self, did: str, notes: list[str]) -> AbstractContextManager[None]:
        random, network = self._hint_random, self.network
        if random.random() >= self.hint_fault_rate:
            return nullcontext()
        jetstream, roll = random.choice(network.jetstreams), random.random()
        if roll < 0.1:
            network.drop_sockets(jetstream)
            notes.append(f"{jetstream.name} drops its streams")
        elif roll < 0.4:
            how = random.choice(get_args(Forgery))
            network.forge_hint(did, how, on=jetstream)
            notes.append(f"{jetstream.name} forges {how} of {did}")
        else:
            fault = random.choice(get_args(HintFault))
            notes.append(f"hints {fault} on {jetstream.name}")
            return network.hints(fault, jetstream)
        return nullcontext()

    def _host_fault(self) -> str:
        random, network = self._random, self.network
        host = random.choice(network.hosts)
        if host.kind in ("relay", "pds") and random.random() < 0.2:
            network.drop_sockets(host)
            return f"{host.name} drops its streams"
        kind = random.choice(_HOST_FAULTS if host.kind == "pds" else _HOST_FAULTS[:3])
        status = random.choice((429, 500, 502, 503))
        headers = {"retry-after": "1"} if status == 429 else None
        network.fault(host, kind, count=random.randint(1, 3), status=status, headers=headers)
        return f"{host.name} will answer {status if kind == 'status' else kind}"
