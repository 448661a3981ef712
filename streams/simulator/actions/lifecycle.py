"""The life of an account. Each action sends the frames that the reference PDS sends for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal
from urllib.parse import urlsplit

from streams.simulator.actions.publisher import require_one_of
from streams.simulator.actions.state import DOMAIN, atomic
from streams.simulator.actions.writes import Writes
from streams.simulator.data.identifiers import random_did
from streams.simulator.data.keys import Curve, SigningKey
from streams.simulator.data.records import Value, random_history, repo_sizes
from streams.simulator.data.repository import Commit, Repository, SignedHead
from streams.simulator.model import frames
from streams.simulator.model.accounts import Account, Status
from streams.simulator.model.hosts import Host

_MAX_OPERATIONS = 200


class Lifecycle(Writes):
    @atomic
    def populate(
        self,
        repos: int,
        records: int = 0,
        *,
        pds: Host | str | int | None = None,
        skew: bool = True,
        collections: Sequence[str] | None = None,
        handles: bool = True,
    ) -> list[str]:
        """Add accounts from before the replay window, with `records` among them. Sends no frames.

        One in 16 has a p256 key, and another one in 16 a document in the legacy form.
        """
        dids = []
        for size in repo_sizes(self._random, repos, records, skew=skew):
            number, did = len(self._dids), random_did(self._random)
            key = SigningKey("p256" if number % 16 == 5 else "k256", self._random)
            history = random_history(self._random, size, collections)
            home = self._home(pds)
            repo = Repository(did, key, self._next_rev(home), history)
            handle = self._next_handle() if handles else None
            self._register(Account(did, repo, home, handle, number % 16 == 3, listed=True))
            dids.append(did)
        return dids

    @atomic
    def create_account(
        self,
        *,
        pds: Host | str | int | None = None,
        handle: str | None = None,
        curve: Curve = "k256",
        legacy_document: bool = False,
        method: Literal["plc", "web"] = "plc",
        also_known_as: bool = True,
        listed: bool = True,
        records: int | Mapping[str, Value] = 0,
    ) -> str:
        """Open an account, write its `records`, and return its DID.

        No relay lists an account that is not `listed`, or carries its frames.
        """
        require_one_of(curve, ("k256", "p256"))
        require_one_of(method, ("plc", "web"))
        home = self._home(pds)
        did = random_did(self._random) if method == "plc" else self._web_did(home)
        repo = Repository(did, SigningKey(curve, self._random), self._next_rev(home), {})
        handle = (handle or self._next_handle()) if also_known_as else None
        account = Account(
            did, repo, home, handle, legacy_document, listed, hosted_since=self.clock()
        )
        self._register(account)
        first = Commit(None, repo.head, [], [repo.head.root], {})
        self._send(account, frames.identity(repo, handle), frames.account(repo, "active"))
        self._send(account, self._commit_message(account, first), frames.sync(repo))
        if isinstance(records, int):
            records = random_history(self._random, records, None)
        remaining = iter(records.items())
        while batch := dict(islice(remaining, _MAX_OPERATIONS)):
            self.write(did, batch)
        return did

    @atomic
    def rotate_key(self, did: str) -> None:
        account = self._active_account(did)
        self._send(account, frames.identity(account.repo, None), self._rekey(account))

    @atomic
    def change_handle(self, did: str, handle: str | None = None, *, verifies: bool = True) -> str:
        """Claim a handle. Whoever had it loses it, and no frame says so."""
        account = self._active_account(did)
        self._registry.release_handle(account)
        account.handle = handle or f"renamed-{self._next_tid()}.{DOMAIN}"
        if verifies:
            self._registry.handles[account.handle] = did
        self._record_identity(account)
        self._send(account, frames.identity(account.repo, account.handle))
        return account.handle

    @atomic
    def deactivate(self, did: str) -> None:
        self._set_status(self._account(did), "deactivated")

    @atomic
    def take_down(self, did: str) -> None:
        self._set_status(self._account(did), "takendown")

    @atomic
    def activate(self, did: str) -> None:
        """End a deactivation or takedown, or bring a deleted account back with its records."""
        account = self._account(did)
        was = account.status
        self._set_status(account, "active")
        if was == "deleted" and account.handle:
            self._registry.handles.setdefault(account.handle, did)
        if was != "takendown":
            repo = account.repo
            self._send(account, frames.identity(repo, account.handle), frames.sync(repo))

    @atomic
    def delete_account(self, did: str) -> None:
        """Its PDS forgets it, earlier frames included. Its DID still resolves."""
        account = self._account(did)
        account.pds.log.erase(did)
        self._registry.release_handle(account)
        self._set_status(account, "deleted")

    @atomic
    def tombstone(self, did: str) -> None:
        """Delete the account if it still exists, then end its DID for good."""
        account = self._account(did)
        if account.status != "deleted":
            self.delete_account(did)
        if not account.tombstoned:
            account.tombstoned = True
            self._record_identity(account)

    @atomic
    def migrate(self, did: str, pds: Host | str | int | None = None) -> None:
        """Move to another PDS, by default the next, with a new key."""
        account = self._active_account(did)
        old, repo = account.pds, account.repo
        new = self._pds((self.pdses.index(old) + 1) % len(self.pdses) if pds is None else pds)
        if new is old:
            raise ValueError(f"{did} is already on {new.name}")
        if account.left_behind.pop(new, None) is None:
            new.dids.append(did)
        account.left_behind[old] = repo.head
        account.pds, account.hosted_since, repo.lost = new, self.clock(), frozenset()
        self._set_status(account, "active")
        self._send(account, frames.identity(repo, account.handle), self._rekey(account))
        # Relays drop this one: its sender is no longer the account's PDS.
        self._publisher.publish(frames.account(repo, "deactivated"), [old])

    @atomic
    def back_up(self, did: str) -> SignedHead:
        return self._account(did).repo.head

    @atomic
    def restore(self, did: str, backup: SignedHead) -> None:
        """Deactivate, `importRepo`, activate.

        The head goes back to the backup's rev, but the `#sync` and the hosts state a new one.
        """
        self.deactivate(did)
        account = self._account(did)
        rev = self._next_rev(account.pds)
        if account.pds.profile.sequence_revs:
            backup = replace(backup, rev=rev)  # such a server has no revs but its own
        account.repo.restore(backup, rev)
        self.activate(did)

    def _set_status(self, account: Account, status: Status) -> None:
        if account.tombstoned:
            raise ValueError(f"{account.did} is tombstoned")
        account.status = status
        self._send(account, frames.account(account.repo, status))

    def _rekey(self, account: Account) -> frames.FrameBody:
        """Sign the same tree with a new key, and return the message that tells of it."""
        repo = account.repo
        repo.key = SigningKey(repo.key.curve, self._random)
        self._record_identity(account)
        commit = repo.commit({}, self._next_rev(account.pds))
        return frames.commit(repo, commit, legacy=True) if account.pds.legacy else frames.sync(repo)

    def _home(self, pds: Host | str | int | None) -> Host:
        return self._pds(len(self._dids) % len(self.pdses) if pds is None else pds)

    def _next_handle(self) -> str:
        return f"user{len(self._dids)}.{DOMAIN}"

    def _web_did(self, pds: Host) -> str:
        port = urlsplit(pds.url).port
        if port is None:
            return f"did:web:{self._next_handle()}"
        # Only localhost may have a port in a did:web, so each PDS can serve one document.
        did = f"did:web:localhost%3A{port}"
        if did in self._registry.accounts:
            raise ValueError(f"{pds.name} already serves a did:web: choose another PDS")
        self._addresses[f"localhost:{port}"] = pds
        return did

    def _register(self, account: Account) -> None:
        self._registry.accounts[account.did] = account
        self._dids.append(account.did)
        self._registry.note_collections(account, account.repo.collections)
        self._record_identity(account)
        if account.handle:
            self._registry.handles[account.handle] = account.did
        for host in [account.pds, *self.relays]:
            host.dids.append(account.did)
