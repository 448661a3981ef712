"""What the servers and their operators do to an account, unasked."""

from random import Random

from streams.simulator.actions.state import NetworkState, atomic
from streams.simulator.data import mst
from streams.simulator.data.identifiers import cid_text
from streams.simulator.data.keys import SigningKey
from streams.simulator.model import frames
from streams.simulator.model.hosts import Host
from streams.simulator.model.plc import PlcIdentity
from streams.simulator.model.profiles import Profile, profile_named


class Hosting(NetworkState):
    @atomic
    def set_profile(self, pds: Host | str | int, profile: Profile | str) -> None:
        """Make a PDS behave as one of the known programs."""
        host, profile = self._pds(pds), profile_named(profile)
        if host.dids and profile.sequence_revs != host.profile.sequence_revs:
            raise ValueError(f"this changes {host.name}'s revs: set it before it has accounts")
        host.profile = profile

    @atomic
    def relay_take_down(self, did: str, relay: Host | str | None = None) -> None:
        """A relay, by default the first, stops carrying an account that its PDS still serves."""
        account, host = self._account(did), self._relay(relay)
        account.taken_down_by |= {host}
        self._publisher.publish(frames.account(account.repo, "takendown"), self._fed_by(host))

    @atomic
    def relay_reinstate(self, did: str, relay: Host | str | None = None) -> None:
        """Reverse a relay's takedown. The commits that it dropped meanwhile are not sent."""
        account, host = self._account(did), self._relay(relay)
        account.taken_down_by -= {host}
        self._publisher.publish(frames.account(account.repo, account.status), self._fed_by(host))

    @atomic
    def miss_repo(self, did: str, relay: Host | str | None = None, *, missed: bool = True) -> None:
        """Leave a repo out of a relay's `listReposByCollection`, or put it back."""
        repos = self._relay(relay).missed_repos
        (repos.add if missed else repos.discard)(self._account(did).did)

    @atomic
    def lose_block(self, did: str, path: str, *, node: bool = False) -> str:
        """The PDS loses a record's block, or the tree node that holds its key. Returns the CID."""
        repo = self._account(did).repo
        if path not in repo.cids:
            raise ValueError(f"{did} has no record {path}")
        cid = mst.search(repo.head.root, path.encode())[-1].cid if node else repo.cids[path]
        repo.lost |= {cid}
        repo.ever_lost |= {cid}
        return cid_text(cid)

    @atomic
    def recover_blocks(self, did: str) -> None:
        self._account(did).repo.lost = frozenset()

    @atomic
    def nullify_operation(self, did: str) -> None:
        """PLC accepts a stranger's key for the DID, and at once a recovery that voids it."""
        account = self._active_account(did)
        stranger = SigningKey("k256", Random(account.repo.head.cid))
        self._registry.plc.record(did, PlcIdentity(stranger, None, account.pds.url), self.clock())
        self._registry.plc.record(did, account.identity(), self.clock(), voids_last=True)

    def _relay(self, which: Host | str | None) -> Host:
        host = self.host(which or self.relay)
        if host.kind != "relay":
            raise ValueError(f"{host.name} is not a relay")
        return host
