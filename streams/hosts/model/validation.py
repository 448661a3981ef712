"""What a message for `hosts` must be besides well typed: anyone may produce to its topics."""

import math

from streams.atproto.syntax import is_did, is_path
from streams.hosts.model.host_state import FOREVER
from streams.hosts.model.messages import Named, PageFetched, Redirected
from streams.hosts.model.queue import JOB_KINDS, Work, WorkKind
from streams.messages import Ban, Cancel, Configure, Hurry, Job, Message, Sweep
from streams.net.urls import host_of
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.rows import SEP

# The largest page fits, in base64, and so does the row or message that is made of it.
_MAX_BYTES = 6_000_000
_MAX_LISTING_KEY = 1000


def check_message(message: Message, size: int) -> None:
    """Raise `BadMessage`, saying what is wrong."""
    _require(
        size <= _MAX_BYTES or isinstance(message, Configure), f"it is over {_MAX_BYTES:,} bytes"
    )
    if (host := getattr(message, "host", None)) is not None:
        _check_host(host)
    match message:
        case Job(did=did, kind=kind, paths=paths):
            _require(is_did(did), "its did is not a DID")
            _check_paths(WorkKind(kind), paths)
        case Hurry(did=did) | Cancel(did=did):
            _require(is_did(did), "its did is not a DID")
        case Sweep():
            _check_times(message.at)
        case Ban():
            _require(not math.isnan(message.seconds or 0), "its seconds are not a number")
        case Named():
            _check_host(message.source)
        case PageFetched():
            _check_times(message.at, message.retry_at)
        case Redirected():
            _check_redirected(message.host, message.work)


def _check_redirected(host: str, work: Work) -> None:
    _check_times(work.queued_at)
    _check_paths(work.kind, work.paths)
    _require(work.paths == sorted(set(work.paths)), "its paths are out of order")
    _require(work.way is None or work.kind in JOB_KINDS, "only a job has a way")
    _require(host_of(work.url) == host, "its URL is not at its host")
    if work.kind is WorkKind.PAGE and len(work.name) <= _MAX_LISTING_KEY:
        _check_host(work.name.partition(SEP)[0])
    else:
        _require(work.kind in JOB_KINDS and is_did(work.name), "it is for no repo or listing")


def _check_paths(kind: WorkKind, paths: list[str]) -> None:
    _require(bool(paths) == (kind is WorkKind.RANGE), "a range must have paths, and nothing else")
    _require(all(map(is_path, paths)), "a path must be COLLECTION/RECORD_KEY")


def _check_host(host: str) -> None:
    _require(host_of(host) == host, "a host must be spelled like https://pds.example.com")


def _check_times(*times: float) -> None:
    _require(all(0 <= time <= FOREVER for time in times), "a time must be in Unix seconds")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise BadMessage(fault)
