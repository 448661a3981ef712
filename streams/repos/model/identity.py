"""What a repo's DID resolves to: its key, its PDS and its handle."""

from msgspec import field

from streams.repos.model.tracking import TrackingPart


class IdentityPart(TrackingPart):
    key: str = ""
    pds: str = ""
    handle: str = ""
    tombstoned: bool = False
    watched: bool = False  # `identity` keeps its handle up to date
    resolved_at: float = 0
    fresh_lookup_id: int = field(default=0, name="refreshed")  # the last that found a document

    @property
    def host(self) -> str:
        return self.pds or self.listed_host

    def resolved(self, at: float, *, watched: bool) -> None:
        self.resolved_at, self.watched = at, self.watched or watched

    def adopt_document(self, key: str, pds: str, fresh_lookup_id: int) -> None:
        """The id is 0 for a document that may have come from a cache."""
        self.key, self.pds, self.tombstoned = key, pds, False
        self.fresh_lookup_id = fresh_lookup_id or self.fresh_lookup_id

    def adopt_handle(self, handle: str) -> None:
        self.handle = handle

    def tombstone(self) -> None:
        self.key, self.tombstoned = "", True

    def forget_tombstone(self) -> None:
        self.tombstoned = False

    def unwatch(self) -> None:
        self.watched = False
