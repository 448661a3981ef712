"""What a start changes: only the settings that differ from the previous start's.

So a restart keeps whatever was changed while running. The previous start's settings are documents
in the `config` topic. Its accounts are spread over many, to stay within a Kafka message and so that
a small edit of a long file writes little.
"""

import zlib
from collections.abc import Mapping
from typing import Literal, Self

import orjson
from pydantic import BaseModel

from streams.cli.errors import UsageError
from streams.messages import Message, Track, Untrack
from streams.runtime.cluster.control import ConfigUpdate, Documents, config_in
from streams.scope import BackfillMethod, Config, Discovery, Filter, Mode, matches
from streams.settings import Settings

START_KEY = "start"
ACCOUNTS_KEY = "start/accounts/"
_BUCKETS = 256
_MODE_FLAGS = {Mode.FULL: "--full-network", Mode.INDEX: "--index-only"}
# Fields of `Start` that replace the field of `Config` with the same name.
_WAYS = ("sources", "discovery", "directories", "backfill", "jetstreams")


class Start(BaseModel):
    """The settings of one start that are part of the configuration."""

    v: Literal[1] = 1
    mode: Mode
    signals: tuple[str, ...]
    collections: tuple[str, ...]
    excludes: tuple[str, ...]
    sources: tuple[str, ...]
    discovery: Discovery = Discovery.CRAWL
    directories: tuple[str, ...] = ()
    backfill: BackfillMethod = BackfillMethod.EXPORT
    jetstreams: tuple[str, ...] = ()
    where: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Lists are sorted where their order means nothing. The first Jetstream is tried first."""
        return cls(
            mode=settings.mode,
            signals=tuple(sorted(settings.signal)),
            collections=tuple(sorted(settings.collection)),
            excludes=tuple(sorted(settings.exclude)),
            sources=tuple(sorted(settings.relay)),
            discovery=settings.discovery,
            directories=tuple(sorted(settings.directory)),
            backfill=settings.backfill,
            jetstreams=settings.jetstream,
            where=tuple(sorted(set(settings.where))),
        )


class Narrowing(UsageError):
    """The start would drop records, and has no leave to."""

    def __init__(self, old: Filter, new: Filter) -> None:
        super().__init__(_narrowing(old, new))
        self.old, self.new = old, new


def previous_accounts(documents: Documents) -> dict[str, str]:
    """The DID behind each DID or handle that the previous start named."""
    return {
        name: did or name
        for key, bucket in documents.items()
        if key.startswith(ACCOUNTS_KEY)
        for name, did in orjson.loads(bucket)["accounts"].items()
    }


def plan(
    documents: Documents,
    settings: Settings,
    accounts: Mapping[str, str],
    drop_unwanted: bool = False,
) -> ConfigUpdate:
    """The change that a start with these settings and these accounts (name to DID) makes."""
    start, current = Start.of(settings), config_in(documents)
    config = _applied(current, _previous(documents), start)
    if drop_unwanted:
        config = config.model_copy(update={"drop_unwanted": True})
    if config.beyond_format_1 and not config.drop_unwanted:
        raise UsageError(
            f"Workers of an older release are running, and would ignore {config.beyond_format_1}: "
            "upgrade without it, and add it once they are gone."
        )
    old, new = current.scope.filter, config.scope.filter
    narrower = old.dropped_by(new) or old.narrowed_by(new)
    if narrower and current.version and not settings.allow_narrowing:
        raise Narrowing(old, new)

    wanted = {START_KEY: start.model_dump_json().encode()} | _buckets(accounts)
    stale = {key: None for key in documents if key.startswith(ACCOUNTS_KEY) and key not in wanted}
    changed = {key: value for key, value in wanted.items() if documents.get(key) != value}

    before = dict.fromkeys(previous_accounts(documents).values())
    after = dict.fromkeys(accounts.values())
    commands: list[tuple[str, Message]] = [(d, Track(did=d)) for d in after if d not in before]
    commands += [(did, Untrack(did=did, keep_out=False)) for did in before if did not in after]
    return ConfigUpdate(config, {**changed, **stale}, commands)


def with_previous_scope(documents: Documents, settings: Settings) -> Settings:
    """The settings, but for those that choose records, which are as at the previous start."""
    previous = _previous(documents) or Start.of(settings)
    kept = {
        "full_network": previous.mode is Mode.FULL,
        "index_only": previous.mode is Mode.INDEX,
        "signal": previous.signals,
        "collection": previous.collections,
        "where": previous.where,
        "discovery": previous.discovery,
        "directory": previous.directories,
    }
    return settings.model_copy(update=kept)


def left_out(documents: Documents, settings: Settings) -> str:
    """A warning if this start lacks options that the previous one had, or else nothing."""
    previous, start = _previous(documents), Start.of(settings)
    if not previous:
        return ""
    lacking: dict[str, str] = {}
    if previous.mode is not Mode.MANUAL and start.mode is Mode.MANUAL:
        flag = _MODE_FLAGS.get(previous.mode) or f"--signal {','.join(previous.signals)}"
        lacking[flag] = "only repos added by hand are followed, and the others' records go stale"
    if previous.collections and not start.collections:
        flag = f"--collection {','.join(previous.collections)}"
        lacking[flag] = "every collection of the followed repos is synced"
    if previous.where and not start.where:
        lacking["--where"] = "records are kept whatever they say"
    if previous.backfill is BackfillMethod.NONE and start.backfill is not BackfillMethod.NONE:
        lacking["--backfill none"] = "the history of every tracked repo is fetched"
    if previous.jetstreams and not start.jetstreams:
        lacking["--jetstream"] = "the whole firehose is downloaded"
    if not lacking:
        return ""
    return (
        f"This start leaves out {' and '.join(lacking)}, which the previous start had, by name or "
        f"through --app. So {'; '.join(lacking.values())}. No record is deleted. If that is not "
        "meant, start again with the earlier options."
    )


def _previous(documents: Documents) -> Start | None:
    return Start.model_validate_json(documents[START_KEY]) if START_KEY in documents else None


def _applied(current: Config, previous: Start | None, start: Start) -> Config:
    def differs(*names: str) -> bool:
        return not previous or any(getattr(previous, n) != getattr(start, n) for n in names)

    # An exclusion made while running is a promise to someone, so only the start's own are lifted.
    before, after = set(previous.excludes if previous else ()), set(start.excludes)
    scope: dict[str, object] = {
        "excludes": current.scope.excludes - (before - after) | (after - before)
    }
    if differs("mode", "signals"):
        scope |= {"mode": start.mode, "signals": start.signals}
    if differs("collections"):
        scope["collections"] = start.collections
    if differs("where"):
        scope["where"] = start.where
    ways = {name: getattr(start, name) for name in _WAYS if differs(name)}
    return current.model_copy(update={"scope": current.scope.model_copy(update=scope), **ways})


def _narrowing(old: Filter, kept: Filter) -> str:
    dropped = old.dropped_by(kept)
    lost = "every collection" if dropped == ["*"] else ", ".join(dropped)
    spared = [p for p in kept.patterns if matches(dropped, p)]
    if spared and not kept.nothing:
        lost += f" except {', '.join(spared)}"
    doomed = [f"of {lost}"] if dropped else []
    doomed += [f"of {c.pattern} that do not meet {c.expression}" for c in old.narrowed_by(kept)]
    return (
        f"These settings would delete the records {' and those '.join(doomed)} from the topic: "
        "start with --allow-narrowing if you mean that, or with the earlier settings if not."
    )


def _buckets(accounts: Mapping[str, str]) -> dict[str, bytes]:
    buckets: dict[int, dict[str, str]] = {}
    for name, did in accounts.items():
        bucket = buckets.setdefault(zlib.crc32(name.encode()) % _BUCKETS, {})
        bucket[name] = "" if did == name else did
    return {
        f"{ACCOUNTS_KEY}{number}": orjson.dumps(
            {"v": 1, "accounts": bucket}, option=orjson.OPT_SORT_KEYS
        )
        for number, bucket in buckets.items()
    }
