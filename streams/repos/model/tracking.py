"""Why a repo is or is not tracked: who asked for it, and which listings have named it."""

from msgspec import field

from streams.runtime.api.rows import StructRow


class TrackingPart(StructRow):
    did: str
    scope_version: int = field(default=0, name="scope")  # which the row and its records agree with
    pinned: bool = field(default=False, name="by_hand")
    removed: bool = field(default=False, name="kept_out")
    signal: str = ""  # the collection that matched
    listed_host: str = field(default="", name="hint")  # the PDS that first named it
    # Only `listed_host` has named it, and its document has not confirmed that host.
    host_unverified: bool = field(default=False, name="hearsay")
    lister: str = ""  # the host whose listing covers it
    # The revs that its PDS and the relays last listed, while we have no copy to compare with
    listed_by_pds: str = ""
    listed_by_relay: str = ""
    # The partitions of `firehose` that have yet to confirm that they pass on its frames
    unfollowed: tuple[int, ...] = ()

    def adopt_scope(self, version: int) -> None:
        self.scope_version = version

    def pin(self) -> None:
        self.pinned, self.removed, self.host_unverified = True, False, False

    def unpin(self, *, remove: bool) -> None:
        self.pinned, self.removed = False, self.removed or remove

    def match_signal(self, collection: str) -> None:
        self.signal = collection

    def named_by(self, pds: str, *, unverified: bool) -> None:
        self.listed_host, self.host_unverified = pds, unverified

    def verify_host(self) -> None:
        self.host_unverified = False

    def covered_by(self, lister: str) -> None:
        self.lister = lister

    def note_listed_rev(self, rev: str, *, from_pds: bool) -> bool:
        """Keep the listed rev of a repo that we have no copy of, and say whether it is news."""
        seen = (self.listed_by_pds, self.listed_by_relay)
        if from_pds:
            self.listed_by_pds = rev
        else:
            self.listed_by_relay = max(self.listed_by_relay, rev)
        return rev not in ("", *seen) and (from_pds or rev > max(seen))

    def forget_listed_revs(self) -> None:
        self.listed_by_pds = self.listed_by_relay = ""

    def await_following(self, partitions: tuple[int, ...]) -> None:
        self.unfollowed = partitions

    def followed_by(self, partition: int) -> None:
        """Each `Follow` is confirmed once, so a late answer to an earlier one ends no wait."""
        rest = list(self.unfollowed)
        if partition in rest:
            rest.remove(partition)
        self.unfollowed = tuple(rest)
