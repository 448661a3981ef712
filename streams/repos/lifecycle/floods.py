"""Slows a repo that keeps calling for requests of one kind.

The first few go at once. After that the gaps between them double, from the grace period, until the
repo has been quiet for a while.
"""

from streams.messages import JobKind
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.requests import Burst

FREE_REQUESTS = 3
FREE_RANGES = 10  # only those count that find nothing, which a few honest hints cause too
QUIET_GRACES = 20


def flood_ends(txn: RepoTxn, kind: str) -> float:
    burst = txn.repo.bursts.get(kind)
    return 0 if burst is None else burst.last + _gap(txn, kind, burst)


def note_request(txn: RepoTxn, kind: str) -> None:
    burst = txn.repo.bursts.get(kind)
    count = 0 if burst is None or _quiet(txn, kind, burst) else burst.count
    txn.repo.note_bursts(txn.repo.bursts | {kind: Burst(count=count + 1, last=txn.step.now)})


def forget_requests(txn: RepoTxn, kind: str) -> None:
    """The last request found a real change, so the repo is busy rather than flooded."""
    txn.repo.note_bursts({each: b for each, b in txn.repo.bursts.items() if each != kind})


def forget_quiet_bursts(txn: RepoTxn) -> None:
    bursts = txn.repo.bursts
    txn.repo.note_bursts({kind: b for kind, b in bursts.items() if not _quiet(txn, kind, b)})


def _gap(txn: RepoTxn, kind: str, burst: Burst) -> float:
    beyond = burst.count - (FREE_RANGES if kind == JobKind.RANGE else FREE_REQUESTS)
    if beyond < 0:
        return 0
    settings = txn.settings
    # Only exports are dear. A long wait for anything else would let forged frames delay real ones.
    longest = settings.flood_max_delay if kind == JobKind.EXPORT else settings.grace * QUIET_GRACES
    return float(min(settings.grace * 2 ** min(beyond, 40), longest))


def _quiet(txn: RepoTxn, kind: str, burst: Burst) -> bool:
    rest = txn.settings.grace * QUIET_GRACES + 2 * _gap(txn, kind, burst)
    return txn.step.now > burst.last + rest
