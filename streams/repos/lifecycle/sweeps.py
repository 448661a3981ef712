"""When a repo that no listing vouches for is next compared with its PDS.

Each has its own place in the sweep interval, so that the checks are spread over it.
"""

import zlib

from streams.messages import Priority
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import Repo
from streams.repos.model.requests import Reason
from streams.repos.tables.indexes import UNLISTED, group_of
from streams.runtime.api.config import config_of
from streams.scope import Config, Discovery, Mode

# The most sweep intervals between two checks of a repo that stays unchanged, or stays unwanted.
MAX_QUIET_INTERVALS = 8
MAX_GONE_INTERVALS = 24
# A listing can be stale without showing it, so even a repo that agrees with it is checked at last.
MAX_LISTED_INTERVALS = 720


def by_directory(config: Config) -> bool:
    return config.discovery is Discovery.DIRECTORY and config.scope.mode is Mode.SIGNAL


def sweep(txn: RepoTxn) -> float | None:
    """Call for the repo's check if that is due, and return the time of the next."""
    repo, now, interval = txn.repo, txn.step.now, txn.settings.sweep_interval
    if not _is_swept(txn):
        repo.plan_sweep(0)
        return None
    if not 0 < repo.sweep_at <= now + interval * intervals_between_checks(txn):
        repo.plan_sweep(now + interval * (0.1 + 0.9 * _place(repo)))
    elif now >= repo.sweep_at:
        if (repo.unproven or repo.damage) and not (repo.inactive or repo.resync):
            txn.resync(Reason.HEAD, priority=Priority.BULK)  # the head cannot vouch for the copy
        else:
            txn.check(Priority.BULK)
        repo.count_quiet_check()
        late = (now - repo.sweep_at) % interval
        repo.plan_sweep(now - late + interval * intervals_between_checks(txn))
    return repo.sweep_at


def intervals_between_checks(txn: RepoTxn) -> int:
    """It doubles with every second check that finds no change, where such checks are the rule."""
    repo, config = txn.repo, config_of(txn.step)
    if not repo.tracked or (repo.status is HostingStatus.DELETED and not repo.pinned):
        most = MAX_GONE_INTERVALS
    elif config.jetstreams or by_directory(config) or repo.damage:
        most = MAX_QUIET_INTERVALS
    else:
        return 1
    return min(1 << min(repo.quiet_checks // 2, most), most)


def has_rested(txn: RepoTxn) -> bool:
    """Whether a listing, which comes once an interval, may call for another routine check."""
    rest = (intervals_between_checks(txn) - 1) * txn.settings.sweep_interval
    return txn.step.now >= txn.repo.checked_at + rest


def long_unchecked(txn: RepoTxn) -> bool:
    longest = MAX_LISTED_INTERVALS * txn.settings.sweep_interval
    return txn.step.now > txn.repo.checked_at + longest * (1 + _place(txn.repo)) / 2


def _is_swept(txn: RepoTxn) -> bool:
    repo = txn.repo
    if not repo.tracked or (repo.unchained and txn.by_chain_alone):
        return False
    if repo.resync and repo.resync.reason is Reason.FIRST:
        return repo.live_only
    patched = not (repo.has_copy or repo.resync or repo.inactive)
    unlisted = txn.by_hints if repo.no_backfill else group_of(repo) == UNLISTED
    return patched or repo.incomplete or unlisted


def _place(repo: Repo) -> float:
    return zlib.crc32(repo.did.encode()) / 2**32
