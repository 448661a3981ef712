"""What a Jetstream is asked to send: never less than is wanted, within its limits."""

from typing import NamedTuple

from streams.firehose.follows import Follows, followed_dids, follows_of
from streams.runtime.api.config import stored_config
from streams.runtime.api.step import Table
from streams.scope import Config, Mode, Scope

MAX_COLLECTIONS, MAX_DIDS = 100, 10_000
_NOBODY = "did:web:nobody.invalid"  # an empty list would mean everybody


class ServerFilter(NamedTuple):
    """An empty list means everything."""

    collections: tuple[str, ...]
    dids: tuple[str, ...]


def server_filter(table: Table) -> ServerFilter:
    config = stored_config(table)
    dids = (followed_dids(table) or [_NOBODY]) if did_filter_state(table, config) else []
    return ServerFilter(_within_limits(wanted_collections(config.scope)), tuple(dids))


def wanted_collections(scope: Scope) -> tuple[str, ...]:
    """The patterns whose writes matter, or none if all do."""
    if scope.mode is Mode.INDEX or not scope.collections:
        return ()
    return tuple(
        sorted({*scope.collections, *(scope.signals if scope.mode is Mode.SIGNAL else ())})
    )


def did_filter_state(table: Table, config: Config) -> Follows | None:
    """What is followed, if the server can be given the whole list."""
    if not (config.jetstreams and config.follows_by_did and config.scope.mode is Mode.MANUAL):
        return None
    follows = follows_of(table)
    return follows if follows.complete and follows.count <= MAX_DIDS else None


def _within_limits(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Widen patterns to prefixes until they are few enough. A prefix needs two segments."""
    names = {tuple(pattern.split(".")) for pattern in patterns}
    while len(names) > MAX_COLLECTIONS:
        longest = max(map(len, names))
        if longest <= 3 and all(name[-1] == "*" for name in names):
            return ()
        exact = {name for name in names if len(name) == longest and name[-1] != "*"}
        cut = longest - (1 if exact else 2)
        widened = exact or {name for name in names if len(name) == longest}
        names = (names - widened) | {(*name[:cut], "*") for name in widened}
    if any(len(name) < 3 for name in names):
        return ()
    return tuple(sorted(".".join(name) for name in names))
