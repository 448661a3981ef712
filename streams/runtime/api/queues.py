"""Queues: rows that handlers write and background tasks read in order."""

from collections.abc import Container
from itertools import islice
from typing import Generic, NamedTuple

from streams.runtime.api.rows import SEP, Counters, Keyspace, R, Rows
from streams.runtime.api.step import Step, Table


class QueueEntry(NamedTuple, Generic[R]):
    subject: str
    rank: str
    item: R


class Queue(Generic[R]):
    """Lanes of items, one item for each subject in a lane, ordered by rank and then by subject.

    Lanes and ranks hold no spaces. Build a rank from a priority digit and `rows.stamp`.
    """

    def __init__(self, name: str, model: type[R]) -> None:
        self._items = Rows(name, model)
        self._ranks = Keyspace(f"{name}-rank")
        self._depths = Counters(f"{name}-depth")

    def get(self, table: Table, lane: str, subject: str) -> QueueEntry[R] | None:
        rank = self._rank(table, lane, subject)
        item = None if rank is None else self._items.get(table, SEP.join((lane, rank, subject)))
        return None if rank is None or item is None else QueueEntry(subject, rank, item)

    def put(self, step: Step, lane: str, subject: str, rank: str, item: R) -> None:
        """Add an item, or replace the one that `subject` has."""
        old = self._rank(step, lane, subject)
        self._items.put(step, SEP.join((lane, rank, subject)), item)
        if old is None:
            self._depths.add(step, lane, 1)
        elif old != rank:
            self._items.delete(step, SEP.join((lane, old, subject)))
        if old != rank:
            step.put(self._ranks.key(lane + SEP + subject), b"\1" + rank.encode())

    def remove(self, step: Step, lane: str, subject: str) -> bool:
        """Take out the item that `subject` has, and say whether there was one."""
        rank = self._rank(step, lane, subject)
        if rank is not None:
            self._items.delete(step, SEP.join((lane, rank, subject)))
            self._ranks.delete(step, lane + SEP + subject)
            self._depths.add(step, lane, -1)
        return rank is not None

    def first(
        self, table: Table, lane: str, limit: int, but: Container[str] = ()
    ) -> list[QueueEntry[R]]:
        """The first `limit` items, less those whose subjects are in `but`."""
        entries = []
        for name, value in islice(self._items.items(table, lane + SEP), limit):
            _, rank, subject = name.split(SEP, 2)
            if subject not in but:
                entries.append(QueueEntry(subject, rank, self._items.decode(value)))
        return entries

    def depth(self, table: Table, lane: str) -> int:
        return self._depths.get(table, lane)

    def depths(self, table: Table) -> dict[str, int]:
        """Every lane that is not empty."""
        return self._depths.all(table)

    def _rank(self, table: Table, lane: str, subject: str) -> str | None:
        value = table.get(self._ranks.key(lane + SEP + subject))
        return None if value is None else value[1:].decode()
