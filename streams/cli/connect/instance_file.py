"""How other commands find a running instance.

`run` holds a lock in its data folder, writes `instance.json` there, and links to the folder from
the user's state folder. The kernel drops the lock however the process ends, so the file counts only
while the lock is held. It holds no secret.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TextIO

from pydantic import BaseModel, ValidationError

from streams import locks
from streams.cli.errors import UsageError

log = logging.getLogger(__name__)

FILE_NAME = "instance.json"
LOCK = "run.lock"


class WorkerEntry(BaseModel):
    name: str
    pid: int
    data_dir: Path
    url: str


class InstanceFile(BaseModel):
    v: Literal[1] = 1
    pid: int
    data_dir: Path
    url: str
    # Those that a client needs in order to act as the instance does, `broker` among them.
    settings: dict[str, Any]
    workers: list[WorkerEntry] = []

    def write(self) -> None:
        draft = self.data_dir / f"{FILE_NAME}.new"
        draft.write_text(self.model_dump_json(indent=2))
        draft.replace(self.data_dir / FILE_NAME)


def folder_id(folder: Path) -> str:
    """A short name for a data folder, which differs from machine to machine."""
    return hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{folder}")).hexdigest()[:8]


def _links() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state")
    return Path(os.path.expanduser(state), "standpipe", "instances")  # noqa: PTH111 (never raises)


def locked(folder: Path, name: str) -> TextIO:
    """Make `folder` if need be, and keep other processes that ask for `name` out of it."""
    try:
        return locks.lock(folder / name, patience=0.5)
    except BlockingIOError:
        raise UsageError(
            f"The data folder {folder} is in use by another Standpipe: "
            "stop that one, or give this one another --data-dir."
        ) from None
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(
            f"Cannot keep data in {folder} ({cause}): give another --data-dir."
        ) from None


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder`, an absolute path, for one instance, and let `running` find it."""
    link = _links() / folder_id(folder)
    with locked(folder, LOCK):
        (folder / FILE_NAME).unlink(missing_ok=True)
        try:
            link.parent.mkdir(parents=True, exist_ok=True)
            for other in link.parent.iterdir():
                if other == link or not other.exists():
                    other.unlink(missing_ok=True)
            link.symlink_to(folder)
        except OSError as error:
            log.warning(
                "Cannot write to %s (%s): other commands will need --data-dir to find this one.",
                link.parent,
                error.strerror,
            )
        try:
            yield
        finally:
            for path in (folder / FILE_NAME, link):
                with suppress(OSError):
                    path.unlink()


def read(folder: Path) -> InstanceFile | None:
    """The file of the instance that is running in `folder`, if one is."""
    try:
        if not locks.is_locked(folder / LOCK):
            return None
        return InstanceFile.model_validate_json((folder / FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        return None


def running() -> list[InstanceFile]:
    """This user's running instances."""
    return sorted(filter(None, map(read, _links().glob("*"))), key=lambda each: each.data_dir)
