"""How far the database has come in each partition of `events`."""

from collections.abc import Mapping
from typing import NamedTuple

from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseConflict


class StoredPosition(NamedTuple):
    """A row of `standpipe_offsets`. Every event below `next_offset` is in the tables."""

    partition: int
    generation: int  # rises each time that the topic is read again from its start
    next_offset: int = 0
    as_of: float = 0  # every delete written before this time has been applied
    # The last message applied, by which the log is known again.
    last_offset: int = -1
    last_timestamp: int = 0
    last_checksum: int = 0
    # While the topic is read again: where it ended then. What is not met by there is removed.
    refill_to: int | None = None


_COLUMNS = ", ".join(StoredPosition._fields)


def read(session: SqlSession) -> dict[int, StoredPosition]:
    found = session.rows(f"SELECT {_COLUMNS} FROM standpipe_offsets ORDER BY partition")
    return {row[0]: StoredPosition(*row) for row in found}


def has_reached(session: SqlSession, partition: int, offset: int) -> bool:
    """Whether every event of a partition below `offset` can be read from the tables."""
    position = read(session).get(partition)
    return position is not None and position.next_offset >= offset


def advance(session: SqlSession, old: StoredPosition, new: StoredPosition) -> None:
    """The guard of a writer's transaction. Raises `DatabaseConflict` if `old` is out of date."""
    moved = session.rows(
        "UPDATE standpipe_offsets SET next_offset = ?, as_of = ?, last_offset = ?, "
        "last_timestamp = ?, last_checksum = ? "
        "WHERE partition = ? AND generation = ? AND next_offset = ? RETURNING partition",
        (*new[2:7], *old[:3]),
    )
    if not moved:
        raise DatabaseConflict(
            f"Partition {old.partition} of the database {session.name} is no longer at offset "
            f"{old.next_offset}: another writer has it, or the database was put back."
        )


def lock_all(session: SqlSession) -> dict[int, StoredPosition]:
    """Keep every other writer out until the transaction ends."""
    if session.dialect == "postgres":
        session.rows("SELECT 1 FROM standpipe_offsets ORDER BY partition FOR UPDATE")
    return read(session)


def replace(session: SqlSession, positions: Mapping[int, StoredPosition]) -> None:
    session.rows("DELETE FROM standpipe_offsets")
    marks = ", ".join("?" * len(StoredPosition._fields))
    for position in positions.values():
        session.rows(f"INSERT INTO standpipe_offsets ({_COLUMNS}) VALUES ({marks})", position)
