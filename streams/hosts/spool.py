"""Exports on disk, in a folder for each partition.

A download is written under a name of its own and renamed once it is whole. A note beside it says
which job it is for, so that after a restart it can be used again, or removed if the job is gone.
"""

import hashlib
import time
import uuid
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from streams.hosts import work
from streams.hosts.call import Call
from streams.hosts.work import Work
from streams.runtime.step import Table

# Workers on one machine share the folder, so another partition's files may be in use.
_ABANDONED_SECONDS = 6 * 3600


class _Note(BaseModel):
    host: str
    work: Work


class Spooled:
    """The files of one attempt at an export."""

    def __init__(self, root: Path, call: Call) -> None:
        job = call.work
        self._note = _Note(host=call.host, work=job)
        self.folder = root / str(call.partition)
        self.name = hashlib.sha256(
            f"{call.host} {job.name} {job.id} {job.queued_at}".encode()
        ).hexdigest()[:32]
        attempt = uuid.uuid4().hex[:12]
        self.whole = self.folder / f"{self.name}.car"
        self.partial = self.folder / f"{self.name}.{attempt}.part"
        self.pages = self.folder / f"{self.name}.{attempt}.pages"

    def complete(self) -> None:
        self.whole.with_suffix(".job").write_text(self._note.model_dump_json())
        self.partial.replace(self.whole)

    def remove(self, *, keep_whole: bool) -> None:
        kept = [] if keep_whole else [self.whole, self.whole.with_suffix(".job")]
        for path in (self.partial, self.pages, *kept):
            _remove(path)


def size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def tidy(root: Path, partition: int, table: Table, in_use: set[str]) -> None:
    """Remove all of a partition's files but those `in_use` and whole exports that a job wants."""
    for path in list((root / str(partition)).glob("*")):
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
        note = _Note.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return False
    return work.current(table, note.host, note.work) is not None


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
