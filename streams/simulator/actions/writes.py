"""What accounts write, and what others pretend that they wrote."""

from collections.abc import Mapping
from typing import get_args

from streams.simulator.actions.publisher import require_one_of
from streams.simulator.actions.state import NetworkState, atomic
from streams.simulator.data import mst
from streams.simulator.data.records import (
    ODD_NUMBERS,
    POST,
    UNREADABLE,
    Value,
    encode_record,
    random_collection,
    random_record,
)
from streams.simulator.model import frames
from streams.simulator.model.accounts import Account
from streams.simulator.model.frames import Damage


class Writes(NetworkState):
    @atomic
    def write(self, did: str, writes: Mapping[str, Value | None]) -> str:
        """Make one commit and return its rev. None deletes a path; no writes is an empty commit."""
        account = self._active_account(did)
        blocks = {
            path: None if value is None else encode_record(path, value)
            for path, value in writes.items()
        }
        commit = account.repo.commit(blocks, self._next_rev(account.pds))
        written = (path.partition("/")[0] for path, block in blocks.items() if block is not None)
        self._registry.note_collections(account, written)
        self._send(account, self._commit_message(account, commit))
        return commit.head.rev

    @atomic
    def create(self, did: str, collection: str = POST, value: Value | None = None) -> str:
        """Write a record, made up if none is given, under a new key. Returns its path."""
        path = f"{collection}/{self._next_tid()}"
        self.update(did, path, value)
        return path

    @atomic
    def update(self, did: str, path: str, value: Value | None = None) -> None:
        self.write(did, {path: self._made_up(path) if value is None else value})

    def delete(self, did: str, path: str) -> None:
        self.write(did, {path: None})

    def write_unreadable(self, did: str, collection: str = POST) -> str:
        return self.create(did, collection, UNREADABLE)

    def write_odd_numbers(self, did: str, collection: str = POST) -> str:
        """Write a record with a float, and with integers beyond 2^53."""
        return self.create(did, collection, ODD_NUMBERS)

    @atomic
    def random_write(self, did: str | None = None, *, operations: int = 1) -> str:
        """Commit random operations, mostly creates, to some active account. Returns its DID."""
        account = self._account(did) if did else self._random_active_account()
        self.write(account.did, self._random_operations(account, operations))
        return account.did

    @atomic
    def sync(self, did: str) -> None:
        """Send a `#sync` of the present head."""
        account = self._account(did)
        self._send(account, frames.sync(account.repo))

    @atomic
    def forge(self, did: str, how: Damage = "forged") -> str:
        """Send a bad commit of a record that never was real, and return that record's path."""
        require_one_of(how, get_args(Damage))
        account = self._account(did)
        path = f"{POST}/{self._next_tid()}"
        block = self._made_up(path)
        signed = {} if how == "tampered-ops" else {path: block}
        commit = account.repo.propose(signed, self._next_rev(account.pds))
        message = self._commit_message(account, commit)
        if signed:
            self._send(account, message, damage=how)
        else:
            self._send(account, frames.with_invented_record(message, path, block))
        return path

    def _made_up(self, path: str) -> bytes:
        return random_record(self._random, path.partition("/")[0], self.clock())

    def _random_operations(self, account: Account, count: int) -> dict[str, bytes | None]:
        writes: dict[str, bytes | None] = {}
        while len(writes) < count:
            roll = self._random.random() if account.repo.cids else 1.0
            if roll < 0.2:
                path = mst.random_key(account.repo.head.root, self._random).decode()
            else:
                path = f"{random_collection(self._random)}/{self._next_tid()}"
            writes[path] = None if roll < 0.13 else self._made_up(path)
        return writes

    def _random_active_account(self) -> Account:
        accounts = self._registry.accounts
        if self._dids and (first := accounts[self._random.choice(self._dids)]).status == "active":
            return first
        if active := [account for account in accounts.values() if account.status == "active"]:
            return self._random.choice(active)
        raise ValueError("the network has no active account to write to")
