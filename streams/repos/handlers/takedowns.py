"""A relay's own takedowns, which keep an account inactive although its PDS serves it.

A relay passes on its PDSes' takedowns in the same words, and its frames can be lost or come late.
So whenever the PDS serves an account that a relay has taken down, that relay is asked again.
"""

from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.model.hosting import HostingStatus, Takedown
from streams.runtime.api.config import config_of

TAKEN_DOWN = (HostingStatus.TAKENDOWN, HostingStatus.SUSPENDED)


def has_say(txn: RepoTxn, relay: str) -> bool:
    """Whether this relay's takedowns are followed."""
    followed = relay in config_of(txn.step).sources and relay != txn.repo.pds
    return followed and not txn.settings.ignore_relay_takedowns


def note_frame(txn: RepoTxn, relay: str, status: HostingStatus, at: float, *, fresh: bool) -> None:
    """Keep what a relay's `#account` frame says. Its time is 0 if it has none."""
    repo = txn.repo
    known = repo.takedowns.get(relay)
    if status is HostingStatus.ACTIVE:
        if known and not 0 < at < known.at:
            repo.lift_takedown(relay)
        if relay in repo.relay_checks:
            repo.want_relay_check(relay)  # an answer that is on its way is out of date
    elif status in TAKEN_DOWN and has_say(txn, relay):
        if fresh:
            repo.take_down(relay, Takedown(status, at))
        if not fresh or relay in repo.relay_checks:
            repo.want_relay_check(relay, status)


def ask_relays(txn: RepoTxn, *only: str) -> None:
    """Have each source but the account's own PDS asked for its status."""
    repo = txn.repo
    for relay in config_of(txn.step).sources:
        if relay != repo.pds and (relay in only or not only):
            asked = repo.relay_checks.get(relay)
            repo.want_relay_check(relay, asked.claim if asked else HostingStatus.UNKNOWN)


def review(txn: RepoTxn) -> None:
    """The PDS serves the account: end the takedowns that have no say, and ask about the rest."""
    for relay in list(txn.repo.takedowns):
        if has_say(txn, relay):
            ask_relays(txn, relay)
        else:
            txn.repo.lift_takedown(relay)
