"""Tells a repo's history from its changes, where no commit says which a record is.

An export does not say when a record was written. Most keys are TIDs, which do.
"""

from streams.atproto.frames import CommitFrame, decode_frame
from streams.atproto.syntax import is_far_future, is_path, is_tid
from streams.repos.model.repo import Repo
from streams.repos.tables import buffer
from streams.runtime.api.step import Step


def key_time(path: str, now: float) -> str:
    """The TID that is a record's key, or the empty string if the key tells no time."""
    key = path.partition("/")[2]
    return key if is_tid(key) and not is_far_future(key, now) else ""


def awaited_paths(step: Step, repo: Repo, rev: str) -> set[str]:
    """The paths of the live changes that wait for an export, and that one at `rev` overtakes."""
    paths = {path for path, hinted in repo.hints.items() if hinted.rev <= rev}
    for name in buffer.names(step, repo) if repo.held else ():
        frame = decode_frame(buffer.load(step, repo, name).message.value)
        if isinstance(frame, CommitFrame) and frame.rev <= rev:
            paths.update(op.path for op in frame.ops if is_path(op.path))
    return paths
