"""The writer's transactions. Each one blocks, and changes all or nothing."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from streams.database import positions, schema
from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseConflict
from streams.database.lexicons.catalog import Lexicons
from streams.database.positions import StoredPosition
from streams.database.writer import lineage, refill, tables, validation
from streams.database.writer.changes import Changes

Places = Mapping[int, StoredPosition]


@dataclass(frozen=True)
class Standing:
    """What a writer must know of the database, besides its rows."""

    places: Places
    meta: Mapping[str, str]

    @property
    def generation(self) -> int:
        return max((each.generation for each in self.places.values()), default=0)

    @property
    def has_chores(self) -> bool:
        return validation.REVALIDATE in self.meta or refill.is_read(self.places)


def look(session: SqlSession) -> Standing:
    return Standing(positions.read(session), schema.meta(session))


def commit(session: SqlSession, known: Standing, moved: Places, changes: Changes) -> Standing:
    """Write changes together with the offsets that they lead to. Raises `DatabaseConflict`."""
    with session.transaction():
        # First, since these rows are the locks on their partitions' DIDs.
        for number, place in sorted(moved.items()):
            positions.advance(session, known.places[number], place)
        now = look_again(session, known)
        tables.apply(session, changes, known.generation, refilling=refill.REASON in now.meta)
    return now


def do_chore(session: SqlSession, known: Standing, lexicons: Lexicons) -> Standing:
    """A bounded step of checking records again, or of a refill's sweep."""
    with session.transaction():
        positions.lock_all(session)
        now = look_again(session, known)
        if validation.REVALIDATE in now.meta:
            validation.revalidate_some(session, lexicons, now.meta[validation.REVALIDATE])
        elif refill.is_read(now.places):
            refill.sweep_some(session, now.generation, now.meta)
        return look(session)


def start_over(
    session: SqlSession, known: Standing, topic: str, ends: Mapping[int, int], reason: str
) -> Standing:
    with session.transaction():
        schema.lock(session)
        positions.lock_all(session)
        look_again(session, known)
        refill.begin(session, ends, reason, time.time())
        schema.set_meta(session, lineage.TOPIC, topic)
        return look(session)


def look_again(session: SqlSession, known: Standing) -> Standing:
    """Raises `DatabaseConflict` if what a writer has folded since `known` no longer applies."""
    now, names = look(session), (lineage.DEPLOYMENT, validation.LEXICONS, "format")
    if (
        now.generation != known.generation
        or now.places.keys() != known.places.keys()
        or any(now.meta.get(name) != known.meta.get(name) for name in names)
    ):
        raise DatabaseConflict(f"Another writer has set the database {session.name} up afresh.")
    return now
