"""What `--database` names, and connecting to it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import SecretStr

from streams.database.engines.session import SqlSession
from streams.database.engines.sqlite import SqliteSession
from streams.runtime.errors import ConfigurationError

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
_FORMS = "give a SQLite file's path, or postgresql://USER:PASSWORD@HOST:PORT/NAME"


@dataclass(frozen=True)
class DatabaseLocation:
    """A SQLite file or a PostgreSQL database. As text, it holds no password."""

    name: str
    url: str | None = field(default=None, repr=False)  # for PostgreSQL

    @classmethod
    def parse(cls, setting: SecretStr | str) -> Self:
        """Raises `ConfigurationError`, also if PostgreSQL's driver is missing."""
        text = (setting if isinstance(setting, str) else setting.get_secret_value()).strip()
        if scheme := _SCHEME.match(text):
            if scheme[1] not in ("postgresql", "postgres"):
                raise ConfigurationError(f"--database cannot be a {scheme[0]} URL: {_FORMS}.")
            try:
                from streams.database.engines.postgres import public_name
            except ImportError as error:
                raise ConfigurationError(
                    "A postgresql:// database needs its driver: install Standpipe with the extra "
                    "`postgres`, as in `pip install '.[postgres]'`."
                ) from error
            return cls(public_name(text), text)
        if text in ("", ":memory:") or re.search(r"\b(password|dbname)\s*=", text):
            raise ConfigurationError(f"--database names no file and is not a URL: {_FORMS}.")
        return cls(str(Path(text).expanduser().absolute()))

    def __str__(self) -> str:
        return self.name

    def reader(self, timeout: float = 5) -> SqlSession:
        """A session that can change nothing, and whose statements may take `timeout` seconds."""
        return self._connect(timeout, writing=False)

    def writer(
        self,
    ) -> SqlSession:
        """It makes a SQLite file if need be. On PostgreSQL, writers wait for each other's locks."""
        return self._connect(10 if self.url else 2, writing=True)

    def _connect(self, timeout: float, *, writing: bool) -> SqlSession:
        if self.url is None:
            return SqliteSession(Path(self.name), timeout, writing=writing)
        from streams.database.engines.postgres import PostgresSession

        return PostgresSession(self.url, timeout, writing=writing)
