"""The configuration: which repos and records are wanted, and where to find them."""

from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from streams.atproto.errors import Invalid
from streams.atproto.origins import origin
from streams.atproto.syntax import is_did, is_nsid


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


Did = Annotated[str, AfterValidator(_did)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Origin = Annotated[str, AfterValidator(_origin)]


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

    def wants(self, collection: str) -> bool:
        return not self.nothing and (not self.patterns or matches(self.patterns, collection))

    def dropped_by(self, new: "Filter") -> list[str]:
        """The patterns that would lose records under `new`; `*` stands for all collections."""
        if self.nothing:
            return []
        return [pattern for pattern in self.patterns or ("*",) if not new.wants(pattern)]


@lru_cache(maxsize=64)
def _filter(patterns: tuple[str, ...], nothing: bool) -> Filter:
    return Filter(patterns=patterns, nothing=nothing)


class Scope(BaseModel):
    """The part of the configuration that repo rows depend on. It has a version of its own."""

    model_config = ConfigDict(frozen=True)

    version: int = 0
    mode: Mode = Mode.MANUAL
    signals: tuple[Pattern, ...] = ()
    collections: tuple[Pattern, ...] = ()
    excludes: frozenset[Did] = frozenset()

    @property
    def filter(self) -> Filter:
        return _filter(self.collections, self.mode is Mode.INDEX)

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
    def follows_by_did(self) -> bool:
        """Whether `repos` tells `firehose` whom it tracks, so that other frames are dropped."""
        return self.drop_unwanted and not self.scope.everyone
