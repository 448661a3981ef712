"""A SQLite file and a PostgreSQL database, each with two writers, that must end as the topic."""

import sqlite3
from contextlib import closing

from streams.database.errors import DatabaseFailure
from tests.database.contents import Contents
from tests.soak.verdict import some


class Databases:
    """The writers of PostgreSQL share its partitions, and those of SQLite are rivals."""

    def __init__(self, app, postgres):
        self.postgres = postgres
        self._file, self._copy = app.folder / "soak.db", app.folder / "copy.db"
        self._locations = {"SQLite": str(self._file), "PostgreSQL": postgres.url()}
        for location in [*self._locations.values()] * 2:
            app.add("database", database=location)

    def keep_copy(self):
        _backup(self._file, self._copy)

    def put_copy_back(self):
        """Under the running writers. Returns whether a frozen one's lock let it."""
        return self._copy.exists() and _backup(self._copy, self._file)

    def objections(self, fold):
        """`fold` is of the topic, and has been found equal to the truth."""
        found = []
        for name, location in self._locations.items():
            try:
                found += some(f"{name} differs", Contents(location).differences(fold))
            except DatabaseFailure as failure:
                found.append(str(failure))
        return found


def _backup(source, target):
    def give_up_if_locked(status, *_):
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise TimeoutError

    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        try:
            old.backup(new, progress=give_up_if_locked)
        except TimeoutError:
            return False
    return True
