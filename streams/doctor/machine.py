"""Checks of this machine's disk, limits and compiled core."""

import os
import resource
import shutil
from collections.abc import Collection
from pathlib import Path

from streams.atproto.compiled import core_in_use
from streams.doctor.findings import Diagnosis, failure, ok, warning
from streams.runtime.worker.watch import disk_problem
from streams.settings import Settings

_FULL_BELOW = 32 << 20
# What a worker's tables and connections to Kafka may take, and what `hosts` can put to use.
_FILES = 1024
_FILES_FOR_HOSTS = 16384


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def can_write_in(folder: Path) -> bool:
    """Also if it has yet to be made."""
    there = nearest_existing(folder)
    return os.access(there, os.W_OK | os.X_OK) and there.is_dir()


def disk(settings: Settings, roles: Collection[str]) -> Diagnosis:
    folder = settings.data_dir.absolute()
    if not can_write_in(folder):
        return failure("disk", f"Cannot keep data in {folder}.", "Give another --data-dir.")
    there = nearest_existing(folder)
    free = shutil.disk_usage(there).free
    if free < _FULL_BELOW:
        return failure("disk", f"The disk of {folder} is full.", "Free some space, or enlarge it.")
    if problem := disk_problem(there, 0):
        return warning("disk", problem.message, problem.remedy)
    has = f"{folder} has {free / 1e9:,.1f} GB free"
    if "hosts" in roles and free < settings.spool_bytes:
        message = f"{has}, and exports alone may take {settings.spool_bytes / 1e9:,.1f} GB."
        return warning("disk", message, "Enlarge the disk, or lower --spool-bytes.")
    return ok("disk", f"{has}.")


def open_files(roles: Collection[str]) -> Diagnosis:
    soft, hard = (
        float("inf") if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    remedy = f"Raise it to {_FILES_FOR_HOSTS}: `ulimit -n`, or LimitNOFILE under systemd."
    if soft < _FILES:
        message = f"A process may open {soft} files, which large tables can use up."
        return warning("open files", message, remedy)
    if "hosts" in roles and hard < _FILES_FOR_HOSTS:  # it raises its own limit that far
        message = f"The hard limit is {hard} files, so fewer hosts are asked at once."
        return warning("open files", message, remedy)
    return ok("open files", f"A process may open {soft:,}.")


def protocol_core() -> Diagnosis:
    choice = core_in_use()
    if choice.broken:
        return warning("core", choice.sentence, choice.remedy)
    return ok("core", f"{choice.sentence} {choice.remedy}".strip())
