"""Which DIDs `repos` tracks, so that the frames and hints of others stay out of Kafka."""

from typing import Literal

from streams.atproto.errors import Invalid
from streams.atproto.frames import CommitFrame, decode_frame
from streams.messages import Follow, Following, FollowsSent
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import SEP, KeySet, Row, Rows
from streams.runtime.api.step import Step, Table
from streams.runtime.api.timers import Timer
from streams.scope import Config, Mode, matches


class Follows(Row):
    # The configuration version at which all was last forgotten. It begins each DID's row name.
    generation: int = 0
    count: int = 0
    sent: tuple[int, ...] = ()  # the partitions of `repos` that have named all that they track
    complete: bool = False  # which are all of them

    @property
    def prefix(self) -> str:
        return f"{self.generation:012d}{SEP}"


FOLLOWS = Rows("follows", Follows)
ERASE = Timer("erase-follows")
_FOLLOWED = KeySet("followed")
_ERASED_AT_ONCE = 5000
_EXPECTED = "expected-follows"  # in memory only
_MAX_EXPECTED = 10_000


def follows_of(table: Table) -> Follows:
    return FOLLOWS.get(table) or Follows()


def followed_dids(table: Table) -> list[str]:
    prefix = follows_of(table).prefix
    return [name.removeprefix(prefix) for name, _ in _FOLLOWED.items(table, prefix)]


def on_follow(step: Step, message: Follow) -> None:
    """A DID can be confirmed at once: no cursor moves on under a filter that lacks it."""
    follows = follows_of(step)
    for did in message.dids:
        step.memo.get(_EXPECTED, {}).pop(did.encode(), None)
        name = follows.prefix + did
        if _FOLLOWED.has(step, name) != message.wanted:
            (_FOLLOWED.add if message.wanted else _FOLLOWED.delete)(step, name)
            follows.count += 1 if message.wanted else -1
        if message.confirm:
            step.send("repos-commands", did, Following(did=did, partition=step.partition).encode())
            step.urgent = True
    FOLLOWS.put(step, "", follows)


def on_follows_sent(step: Step, message: FollowsSent) -> None:
    follows, partitions = follows_of(step), range(step.partitions["frames"])
    if message.version > follows.generation and message.partition in partitions:
        follows.sent = tuple(sorted({*follows.sent, message.partition}))
        follows.complete = len(follows.sent) == len(partitions)
        FOLLOWS.put(step, "", follows)


def forget(step: Step, config: Config) -> None:
    FOLLOWS.put(step, "", Follows(generation=config.version))
    erase(step)


def erase(step: Step, _subject: str = "") -> None:
    """Delete the DIDs of earlier generations, which sort first."""
    prefix = follows_of(step).prefix
    old = [name for name in _FOLLOWED.names(step, limit=_ERASED_AT_ONCE) if name < prefix]
    for name in old:
        _FOLLOWED.delete(step, name)
    if len(old) == _ERASED_AT_ONCE:
        ERASE.set(step, "", step.now)


class Sieve:
    """Tells what is wanted, for one batch. `partition` is the DID's, in `frames`."""

    def __init__(self, step: Step) -> None:
        config, follows = config_of(step), follows_of(step)
        self._get = step.get
        self._prefix = _FOLLOWED.key(follows.prefix)
        self._sent = frozenset(follows.sent if config.follows_by_did else ())
        self._signals = config.scope.signals if config.scope.mode is Mode.SIGNAL else ()
        self._marks = [signal.removesuffix("*").encode() for signal in self._signals]
        self._no_backfill = config.no_backfill
        self._expected: dict[bytes, None] = step.memo.setdefault(_EXPECTED, {})

    def follows(self, did: bytes, partition: int) -> bool:
        if partition not in self._sent or did in self._expected:
            return True
        return self._get(self._prefix + did) is not None

    def admit(self, did: bytes) -> Literal[True]:
        """Let a signal pass and, with no backfill to cover them, the DID's next changes too.

        This only spares a repair: one that is dropped before the `Follow` comes shows as a gap.
        """
        if self._no_backfill:
            self._expected[did] = None
            if len(self._expected) > _MAX_EXPECTED:
                del self._expected[next(iter(self._expected))]
        return True

    def is_signal(self, path: str) -> bool:
        return matches(self._signals, path.partition("/")[0])

    def may_signal(self, kind: str, raw: bytes) -> bool:
        """Whether a frame may bring a signal collection. Only one that names it is decoded."""
        if kind != "#commit":
            return kind == "#sync" and bool(self._signals)  # as after an import
        if not any(mark in raw for mark in self._marks):
            return False
        try:
            frame = decode_frame(raw)
        except Invalid:
            return True
        return isinstance(frame, CommitFrame) and (
            frame.too_big or any(self.is_signal(op.path) for op in frame.ops)
        )
