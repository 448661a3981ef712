"""The folder in which one worker keeps the tables of its partitions."""

import secrets
import shutil
from functools import cache
from pathlib import Path

from rocksdict import Cache

from streams import locks
from streams.runtime.engine.tables.store import Store
from streams.runtime.errors import ConfigurationError

# A table that this worker no longer holds is kept this long, in case it comes back.
KEEP_UNUSED = 3600


@cache
def _block_cache(size: int) -> Cache:
    """One for the process, however many roles it has."""
    return Cache(size)


class StateDirectory:
    """A worker's folder of tables, which share one block cache. Only one worker may hold it."""

    def __init__(self, data_dir: Path, role: str, cache_bytes: int) -> None:
        self.folder = data_dir / "tables" / role
        self.open_stores: dict[int, Store] = {}
        self._cache = _block_cache(cache_bytes)
        try:
            self._lock = locks.lock(self.folder / "worker")
        except BlockingIOError:
            raise ConfigurationError(
                f"The data folder {data_dir} is in use by another {role} worker: "
                "give each its own --data-dir."
            ) from None
        except OSError as error:
            raise ConfigurationError(
                f"Cannot keep tables in {self.folder} ({error.strerror}): check --data-dir."
            ) from error
        self._lock.seek(0)
        # A name for the worker that lasts as long as its folder.
        self.name = self._lock.read()
        if not self.name:
            self.name = secrets.token_hex(4)
            print(self.name, end="", file=self._lock, flush=True)

    def stored(self) -> list[int]:
        """The partitions that have a table here, open or not."""
        return [int(path.name) for path in self.folder.iterdir() if path.name.isdecimal()]

    def open(self, partition: int) -> Store:
        store = self.open_stores[partition] = Store(self.folder / str(partition), self._cache)
        return store

    def close(self, partition: int) -> None:
        self.open_stores.pop(partition).close()
        (self.folder / str(partition)).touch()

    def remove_unused(self, now: float) -> None:
        for partition in set(self.stored()) - self.open_stores.keys():
            path = self.folder / str(partition)
            if now - path.stat().st_mtime > KEEP_UNUSED:
                shutil.rmtree(path)

    def release(self) -> None:
        for partition in list(self.open_stores):
            self.close(partition)
        self._lock.close()
