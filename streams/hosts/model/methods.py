"""The ways to answer each kind of job, and what a failed one says of its host.

Every method is one that some server lacks or gets wrong, so each question has a second way.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from streams.atproto.errors import Fault
from streams.messages import Cause
from streams.net.outcomes import Failure, Outcome, Trouble
from streams.scope import BackfillMethod, Filter

# Besides methods, a host may lack this: a proof from `getRecord` for a record that is absent.
ABSENCE_PROOFS = "absence"


class Way(StrEnum):
    STATUS = "getRepoStatus"
    LATEST_COMMIT = "getLatestCommit"
    DESCRIBE = "describeRepo"
    EXPORT = "getRepo"
    RANGES = "ranges"  # many requests: see `range_read`
    # These two answer no job. They show whether a host that fails one repo is otherwise well.
    LISTING = "listRepos"
    WITNESS = "witness"


class Manner(StrEnum):
    """How a way failed."""

    LACKING = "lacking"  # the host does not serve the method
    DENYING = "denying"  # a 500 or a 400, which is how some servers speak of an unknown repo
    FAILING = "failing"


class Setback(NamedTuple):
    how: Manner
    cause: Cause
    detail: str
    fault: Fault | None = None  # if a body was refused


_BAD_BODIES = {
    Trouble.CUT: Fault.INCOMPLETE,
    Trouble.STALLED: Fault.INCOMPLETE,
    Trouble.TOO_LARGE: Fault.TOO_LARGE,
    Trouble.UNREADABLE: Fault.BAD_CAR,
}
_CAUSES = {Fault.BAD_SIGNATURE: Cause.SIGNATURE, Fault.INCOMPLETE: Cause.CUT}
_REPO_ERRORS = {
    "RepoNotFound": "deleted",
    "RepoDeleted": "deleted",
    "RepoDeactivated": "deactivated",
    "RepoInactive": "deactivated",
    "RepoTakendown": "takendown",
    "RepoSuspended": "suspended",
}
INACTIVE = (*_REPO_ERRORS.values(), "desynchronized", "throttled")


def backfill_ways(method: BackfillMethod, wanted: Filter) -> tuple[Way, Way]:
    everything = not (wanted.patterns or wanted.nothing)
    if method is BackfillMethod.EXPORT or (method is not BackfillMethod.RANGES and everything):
        return Way.EXPORT, Way.RANGES
    return Way.RANGES, Way.EXPORT


def served_first(ways: tuple[Way, ...], lacks: Collection[str]) -> list[Way]:
    """What a host was seen to lack is still tried, but last."""
    return sorted(ways, key=lambda way: way in lacks)


def inactive_status(outcome: Outcome) -> str:
    """The status that a repo error states, or nothing."""
    if isinstance(outcome, Failure) or outcome.status not in (400, 403, 404, 410):
        return ""
    return _REPO_ERRORS.get(outcome.error, "")


def setback_of(outcome: Outcome, method: str, host: str) -> Setback:
    """Judge an outcome that is not the answer asked for."""
    detail = f"{method} at {host}: {outcome.detail}"
    if isinstance(outcome, Failure):
        fault = _BAD_BODIES.get(outcome.kind)
        return refused_body(fault, detail) if fault else failing(Cause.OTHER, detail)
    if outcome.error in ("RecordNotFound", "BlockNotFound"):
        return failing(Cause.OTHER, detail)
    if outcome.status in (401, 404, 405, 501) or outcome.error == "MethodNotImplemented":
        return Setback(Manner.LACKING, Cause.OTHER, detail)
    if outcome.status == 500 or (outcome.status, outcome.error) == (400, "InvalidRequest"):
        return Setback(Manner.DENYING, Cause.OTHER, detail)
    return failing(Cause.OTHER, detail)


def failing(cause: Cause, detail: str) -> Setback:
    return Setback(Manner.FAILING, cause, detail)


def refused_body(fault: Fault, detail: str) -> Setback:
    return Setback(Manner.FAILING, _CAUSES.get(fault, Cause.UNREADABLE), detail, fault)
