"""Exports on disk, in a folder for each partition.

A download is written under a name of its own. A small one is verified at once. A large
one, which may have to wait, is renamed once it is whole, and a note beside it says which job it is
for: after a restart it is used again, or removed if the job is gone.
"""

import hashlib
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.queue import Work
from streams.runtime.api.step import Table

# Workers on one machine share the folder, so another partition's files may be in use.
_ABANDONED_SECONDS = 6 * 3600


class _SpoolManifest(BaseModel):
    host: str
    work: Work


class Spooled:
    """The files of one attempt at an export. `car` is where the export is now."""

    def __init__(self, folder: Path, attempt: Attempt) -> None:
        job, self._attempt = attempt.work, attempt
        self.folder = folder
        identity = f"{attempt.host} {job.name} {job.id} {job.queued_at}"
        self.name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self.car = folder / f"{self.name}.{secrets.token_hex(6)}.part"
        self.in_memory = False  # it was verified without ever being written
        self._pages: Path | None = None

    def reuse(self) -> int | None:
        """Take up any whole file that an earlier attempt left, and give its size."""
        whole = f"{self.folder}/{self.name}.car"
        if not os.access(
            whole, os.F_OK
        ):  # there seldom is one, and this is the cheapest way to ask
            return None
        size = size_of(Path(whole))
        if size is not None:
            self.car = Path(whole)
        return size

    def keep(self) -> None:
        """Mark the download as whole, so that it outlasts a restart."""
        note = _SpoolManifest(host=self._attempt.host, work=self._attempt.work)
        (self.folder / f"{self.name}.job").write_text(note.model_dump_json())
        self.car = self.car.replace(self.folder / f"{self.name}.car")

    @property
    def pages(self) -> Path:
        self._pages = self._pages or self.folder / f"{self.name}.{secrets.token_hex(6)}.pages"
        return self._pages

    def remove(self, *, keep_whole: bool) -> None:
        if self._pages:
            _remove(self._pages)
        if self.car.suffix != ".car":
            if not self.in_memory:
                _remove(self.car)
        elif not keep_whole:
            _remove(self.car)
            _remove(self.car.with_suffix(".job"))


def size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def remove_unused(folder: Path, table: Table, in_use: set[str]) -> None:
    """Remove all of a partition's files but those `in_use` and whole exports that a job wants."""
    for path in list(folder.glob("*")):
        if path.name.partition(".")[0] in in_use:
            continue
        if path.suffix not in (".car", ".job") or not _wanted(path.with_suffix(".job"), table):
            _remove(path)


def remove_abandoned(root: Path, owned: set[int]) -> None:
    """Remove what was left of partitions that have moved to another machine."""
    for path in list(root.glob("*/*")):
        if path.parent.name not in map(str, owned):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


def _wanted(path: Path, table: Table) -> bool:
    try:
        note = _SpoolManifest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return False
    return queue.current(table, note.host, note.work) is not None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
