"""The message on `snapshots`: a page of a verified export, in CBOR."""

from bisect import bisect_right
from copy import copy
from dataclasses import dataclass, fields
from typing import Self

import cbor2
import msgspec


@dataclass(slots=True)
class Page:
    """The wanted records of a verified export whose paths lie above `after`, up to `upto`.

    A job's pages are numbered from 0 and tile the key space: the first has `after` empty, and the
    last has no `upto`. The three lists run in step, in path order. A record that cannot be read
    has None for its JSON.

    They all speak of one commit. Those of a `RANGE` job have an `upto` each and do not tile, and
    nor do an export's where the host has lost a node: nothing is known of the keys between two.
    """

    did: str
    job: int
    commit: str
    rev: str
    root: str
    number: int
    after: str
    upto: str | None
    paths: list[str]
    cids: list[bytes]
    records: list[bytes | None]
    collections: list[str]  # on the last page: every collection of the repo, wanted or not
    # On the last page. Format 1 lacks these, so they are sent only when set.
    last: bool = False  # although it has an `upto`
    partial: bool = False  # only ranges were read, so `collections` has only wanted ones
    damage: str = ""  # a sentence on what the host has lost

    @property
    def final(self) -> bool:
        return self.last or self.upto is None

    def cut(self, upto: str) -> Self:
        """Take the start of the page's range off it, as a page."""
        start, count = copy(self), bisect_right(self.paths, upto)
        start.upto = self.after = upto
        start.paths, self.paths = self.paths[:count], self.paths[count:]
        start.cids, self.cids = self.cids[:count], self.cids[count:]
        start.records, self.records = self.records[:count], self.records[count:]
        return start

    def encode(self) -> bytes:
        values = ((each, getattr(self, each.name)) for each in fields(self))
        return cbor2.dumps({"v": 1} | {each.name: v for each, v in values if v != each.default})

    @classmethod
    def decode(cls, value: bytes) -> Self:
        """Read a page, or raise `ValueError`."""
        try:
            parts = cbor2.loads(value)
            if (version := parts["v"]) != 1:
                raise ValueError(f"it has format {version!r}; this release reads format 1")
            return msgspec.convert(parts, cls, builtin_types=(bytes,))
        except Exception as error:  # CBOR's tags let the decoder raise almost anything
            raise ValueError(f"{type(error).__name__}: {error}") from None
