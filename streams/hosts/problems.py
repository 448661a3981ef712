"""What keeps repos from being found or fetched, in a user's words."""

from collections.abc import Iterator

from streams.hosts.crawl import directories
from streams.hosts.crawl.listings import BY_COLLECTION, LISTINGS, REPOS
from streams.hosts.model import queue
from streams.hosts.model.host_state import LIMITED, host_state_of
from streams.runtime.api.config import stored_config
from streams.runtime.api.rows import SEP
from streams.runtime.api.step import Table
from streams.scope import Config
from streams.views.problems import Problem

_BLIP_SECONDS = 30  # a directory that is back by then was never a problem
_LONG_PAUSE = 600  # rate limits and back pressure are ordinary until they last this long
_PAUSES = {
    "disk-full": (
        "the spool cannot be written",
        "Free some space in the data folder of the `hosts` worker, and check its permissions.",
    ),
    "repos-lags": (
        "`repos` is behind with those already fetched",
        "If repos are still being synced, wait. If not, check the `repos` workers or add some.",
    ),
    "spool-full": (
        "the spool is full of exports that wait to be verified",
        "Give the `hosts` worker more cores, or raise --spool-bytes.",
    ),
}


def problems(table: Table, now: float) -> Iterator[Problem]:
    config = stored_config(table)
    if directories.by_directory(config):
        yield from _of_directories(table, config, now)
    yield from _of_sources(table, config, now)
    yield from _of_rate_limits(table, now)


def of_pauses(paused_since: dict[str, float], disk_error: str, now: float) -> Iterator[Problem]:
    """Those of a worker's pauses that are worth telling."""
    for reason, since in paused_since.items():
        cause, remedy = _PAUSES[reason]
        if reason == "disk-full":
            cause += f" ({disk_error})"
        elif now - since < _LONG_PAUSE:
            continue
        message = f"Fetching repos is paused, because {cause}."
        yield Problem(
            kind="exports-paused", subject=reason, since=since, message=message, remedy=remedy
        )


def _of_directories(table: Table, config: Config, now: float) -> Iterator[Problem]:
    hosts = directories.directories_of(config)
    remedy = (
        f"Name a service that has {BY_COLLECTION} with --directory, such as https://bsky.network, "
        "or use --discovery crawl."
    )
    missed = "so repos are found only when they write"
    if not hosts:
        message = f"No directory is named, {missed}."
        yield Problem(kind="no-directory", since=now, message=message, remedy=remedy)
        return
    for collection in directories.asked_collections(table, config):
        faults = {
            host: fault
            for host in hosts
            if (fault := directories.unanswered(table, host, collection))
            and (fault.unserved or now - fault.since >= _BLIP_SECONDS)
        }
        if len(faults) == len(hosts):
            unserved = all(fault.unserved for fault in faults.values())
            said = "; ".join(f"{host}: {fault.detail}" for host, fault in faults.items())
            yield Problem(
                kind="no-directory",
                since=max(fault.since for fault in faults.values()),
                message=f"No directory {'serves' if unserved else 'answers'} {BY_COLLECTION} "
                f"for {collection} ({said}), {missed}.",
                remedy=remedy if unserved else f"It is asked again by itself. {remedy}",
            )
            break
    if len(directories.seen_collections(table)) >= directories.MAX_SEEN_COLLECTIONS:
        yield Problem(
            kind="too-many-collections",
            since=now,
            message=f"{directories.MAX_SEEN_COLLECTIONS} collections have been seen under the "
            "signals' prefixes, and the directory is asked for no further ones.",
            remedy="Name the app's own collections exactly, with --collection or --signal.",
        )


def _of_sources(table: Table, config: Config, now: float) -> Iterator[Problem]:
    for source in config.sources:
        listing = LISTINGS.get(table, source + SEP + REPOS)
        if listing and listing.stuck:
            yield Problem(
                kind="listing-fails",
                subject=source,
                since=now,
                message=f"{source} does not list its repos ({listing.error}), "
                "so those that do not write may be missed.",
                remedy="It is asked again by itself. If this lasts, name another with --relay.",
            )


def _of_rate_limits(table: Table, now: float) -> Iterator[Problem]:
    for host, _ in LIMITED.items(table):
        left = host_state_of(table, host).limited_until - now
        if left > _LONG_PAUSE and queue.BY_HOST.get(table, host):
            yield Problem(
                kind="host-paused",
                since=now,
                message=f"Requests wait for a host's rate limit: {host} allows no more for "
                f"{left / 60:,.0f} min.",
                remedy="Wait, set a lower --host-rate for it, or ask its operator for more.",
                count=1,
            )
