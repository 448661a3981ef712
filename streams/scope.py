"""The configuration: which repos and records are wanted, and where to find them."""

from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from streams.atproto.errors import Invalid
from streams.atproto.origins import origin
from streams.atproto.syntax import is_did, is_nsid
from streams.where import MAX_CONDITIONS, Failed, Where, parse, value_of


def _did(text: str) -> str:
    if not is_did(text):
        raise ValueError(f"{text[:80]!r} is not a DID, such as did:plc:abc123")
    return text


def _pattern(text: str) -> str:
    # A prefix is good if some NSID begins with it.
    if not is_nsid(text[:-1] + "a.b" if text.endswith(".*") else text):
        raise ValueError(
            f"{text[:80]!r} is neither an NSID nor a prefix ending in .*, such as app.bsky.feed.*"
        )
    return text


def _origin(text: str) -> str:
    try:
        return origin(text)
    except Invalid as error:
        raise ValueError(str(error)) from None


def _condition(text: str) -> str:
    condition = parse(text)
    _pattern(condition.pattern)
    return str(condition)


Did = Annotated[str, AfterValidator(_did)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Origin = Annotated[str, AfterValidator(_origin)]
Condition = Annotated[str, AfterValidator(_condition)]
Conditions = Annotated[tuple[Condition, ...], Field(max_length=MAX_CONDITIONS)]


def matches(patterns: Iterable[str], collection: str) -> bool:
    """Whether a collection, or every collection of another pattern, fits one of `patterns`."""
    return any(
        collection.startswith(pattern[:-1]) if pattern[-1] == "*" else collection == pattern
        for pattern in patterns
    )


class Mode(StrEnum):
    MANUAL = "manual"  # only repos added by hand
    SIGNAL = "signal"  # and those that have a signal collection
    FULL = "full"  # every repo
    INDEX = "index"  # every repo, for the collection index alone


class Discovery(StrEnum):
    """How the repos that have a signal collection are found, besides by their live writes."""

    CRAWL = "crawl"  # list every repo, and ask each for its collections
    DIRECTORY = "directory"  # ask `listReposByCollection`, and nobody else


class BackfillMethod(StrEnum):
    """How a repo's wanted records are fetched."""

    EXPORT = "export"  # the whole repo, by `getRepo`
    RANGES = "ranges"  # the wanted collections, by `getRecord` and `getBlocks`
    AUTO = "auto"  # whichever is cheaper for that repo
    NONE = "none"  # only changes are delivered; a repair reads as `AUTO` does


class Activity(StrEnum):
    """What an operator can pause."""

    CRAWL = "crawl"
    BACKFILL = "backfill"
    FIREHOSE = "firehose"


class Filter(BaseModel):
    """Which records of a tracked repo go to `events`. With no patterns, all do."""

    model_config = ConfigDict(frozen=True)

    patterns: tuple[Pattern, ...] = ()
    nothing: bool = False
    # `repos` applies these, so a job does not carry them.
    where: Conditions = Field(default=(), exclude=True)

    def wants(self, collection: str) -> bool:
        return not self.nothing and (not self.patterns or matches(self.patterns, collection))

    def dropped_by(self, new: "Filter") -> list[str]:
        """The patterns that would lose records under `new`; `*` stands for all collections."""
        if self.nothing:
            return []
        return [pattern for pattern in self.patterns or ("*",) if not new.wants(pattern)]

    def conditions_on(self, collection: str) -> tuple[Where, ...]:
        """Those that a record of this collection must meet, all of them."""
        return _conditions_on(self.where, collection) if self.where else ()

    def keeps(self, collection: str, record: bytes | None) -> bool:
        """Whether a record goes to `events`, given its JSON if it can be read."""
        conditions = self.conditions_on(collection)
        try:
            value = value_of(record) if conditions else None
            return self.wants(collection) and all(each.holds(value) for each in conditions)
        except Failed:
            return False

    def narrowed_by(self, new: "Filter") -> list[Where]:
        """The conditions that `new` adds on collections that both want. Any may lose records."""
        added = [parse(text) for text in new.where if text not in self.where]
        return [
            each for each in added if self.overlaps(each.pattern) and new.overlaps(each.pattern)
        ]

    def overlaps(self, pattern: str) -> bool:
        """Whether any collection that fits `pattern` is wanted."""
        narrower = (each for each in self.patterns if matches([pattern], each))
        return self.wants(pattern) or any(map(self.wants, narrower))


@lru_cache(maxsize=64)
def _filter(patterns: tuple[str, ...], nothing: bool, where: tuple[str, ...]) -> Filter:
    return Filter(patterns=patterns, nothing=nothing, where=where)


@lru_cache(maxsize=1024)
def _conditions_on(where: tuple[str, ...], collection: str) -> tuple[Where, ...]:
    return tuple(each for each in map(parse, where) if matches([each.pattern], collection))


class Scope(BaseModel):
    """The part of the configuration that repo rows depend on. It has a version of its own."""

    model_config = ConfigDict(frozen=True)

    version: int = 0
    mode: Mode = Mode.MANUAL
    signals: tuple[Pattern, ...] = ()
    collections: tuple[Pattern, ...] = ()
    excludes: frozenset[Did] = frozenset()
    where: Conditions = ()

    @property
    def filter(self) -> Filter:
        return _filter(self.collections, self.mode is Mode.INDEX, self.where)

    @property
    def everyone(self) -> bool:
        """Whether every repo that is not excluded is tracked."""
        return self.mode in (Mode.FULL, Mode.INDEX)

    def signal_in(self, collections: Iterable[str]) -> str:
        """The first of `collections` that makes a repo wanted, or the empty string."""
        if self.mode is not Mode.SIGNAL:
            return ""
        return next((name for name in collections if matches(self.signals, name)), "")


class Config(BaseModel):
    """The one document that every partition of every role holds.

    `version` rises with each change; `scope.version` is the version at which the scope last
    changed. A document older than the one held is ignored.
    """

    model_config = ConfigDict(frozen=True)

    v: Literal[1] = 1
    version: int = 0
    scope: Scope = Scope()
    sources: tuple[Origin, ...] = ()
    paused: frozenset[Activity] = frozenset()
    discovery: Discovery = Discovery.CRAWL
    directories: tuple[Origin, ...] = ()  # with none, the sources are the directories
    backfill: BackfillMethod = BackfillMethod.EXPORT
    # With any, one of them is followed at a time, and the sources serve only listings.
    jetstreams: tuple[Origin, ...] = ()
    # Set, for good, once no worker of format 1 is left: those do not know `Follow`.
    drop_unwanted: bool = False

    @property
    def no_backfill(self) -> bool:
        return self.backfill is BackfillMethod.NONE

    @property
    def beyond_format_1(self) -> str:
        """The option, if any, that a worker of format 1 would ignore and so spoil the topic."""
        return "--where" if self.scope.where else "--backfill none" if self.no_backfill else ""

    @property
    def follows_by_did(self) -> bool:
        """Whether `repos` tells `firehose` whom it tracks, so that other frames are dropped."""
        return self.drop_unwanted and not self.scope.everyone
