"""What one subscriber asked for."""

import re
from collections.abc import Sequence

from streams.simulator.data.identifiers import DID
from streams.simulator.jetstream.events import Event

KINDS = ("commit", "identity", "account", "sync")

_MAX_COLLECTIONS, _MAX_DIDS = 100, 10_000
_PATTERN = re.compile(r"([A-Za-z0-9-]+\.){2,}[A-Za-z][A-Za-z0-9]*|([A-Za-z0-9-]+\.)+\*")


class EventFilter:
    """An empty list means everything. Raises ValueError for what the server refuses."""

    def __init__(
        self, collections: Sequence[str], dids: Sequence[str], kinds: Sequence[str], max_size: int
    ) -> None:
        if len(collections) > _MAX_COLLECTIONS:
            raise ValueError("too many wanted collections")
        if len(dids) > _MAX_DIDS:
            raise ValueError("too many wanted DIDs")
        wrong = [
            *(f"collection: {each}" for each in collections if not _PATTERN.fullmatch(each)),
            *(f"DID: {each}" for each in dids if not DID.fullmatch(each)),
            *(f"kind: {each}" for each in kinds if each not in KINDS),
        ]
        if wrong:
            raise ValueError(f"invalid {wrong[0]}")
        if collections and kinds and "commit" not in kinds:
            raise ValueError("collections cannot apply, because kinds leaves out commit")
        self.collections = frozenset(collections)
        self.dids = frozenset(dids)
        self.kinds = frozenset(kinds or KINDS)
        self.max_size = max_size
        self._prefixes = tuple(each[:-1] for each in collections if each.endswith("*"))

    def wants(self, event: Event) -> bool:
        if event["kind"] not in self.kinds or (self.dids and event["did"] not in self.dids):
            return False
        if event["kind"] != "commit" or not self.collections:
            return True
        collection = event["commit"]["collection"]
        return collection in self.collections or collection.startswith(self._prefixes)
