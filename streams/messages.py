"""Every message that passes between roles, grouped by the topic that carries it.

All are JSON with a format version `v` and a `type`, except frames (the bytes received) and pages
(CBOR). A host is always a normalized origin. Times are Unix seconds. A request's `id` rises for
each DID; the asker ignores an answer to any but its latest.
"""

import operator
from enum import IntEnum, StrEnum
from functools import cache, reduce
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter

from streams.pages import Page as Page
from streams.scope import Config, Did, Filter, Origin

# What `repos` stores must fit in its rows, keys and timers.
MAX_NAME = 2048
Name = Annotated[str, Field(max_length=MAX_NAME)]
Time = Annotated[float, Field(ge=0, lt=1e11)]


class Message(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    v: Literal[1] = 1

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


M = TypeVar("M", bound=Message)


def decode(value: bytes, *types: type[M]) -> M:
    """Read a message of one of `types`, or raise `pydantic.ValidationError`."""
    return cast("M", _adapter(types).validate_json(value))


@cache
def _adapter(types: tuple[type[Message], ...]) -> TypeAdapter[Any]:
    if len(types) == 1:
        return TypeAdapter(types[0])
    union: Any = reduce(operator.or_, types)
    return TypeAdapter(Annotated[union, Field(discriminator="type")])


# frames: the value is the WebSocket message, under these headers.

FRAME_FORMAT = ("v", b"1")
FRAME_SOURCE = "source"  # the origin that sent it
FRAME_FROM_PDS = ("pds", b"1")  # present when that is a PDS, which speaks only for its own DIDs

REPLAYED = ("replayed", b"1")  # on a copy that a replay appended to `frames` or `discovered`

FRAME_HINT = ("hint", b"1")  # present when the value is a `Hint`

MAX_HINT_PATHS = 200


class Hint(Message):
    """Somebody's unverified word that a repo has changed. It only says where to look."""

    type: Literal["hint"] = "hint"
    did: Did
    kind: Literal["commit", "sync", "identity", "account", "wait"]  # the last is a writer's
    rev: Name = ""
    paths: list[Name] = Field(default=[], max_length=MAX_HINT_PATHS)  # of a commit
    deleted: bool = False  # every one of `paths`, or the account, is said to be deleted


# ROLE-commands


class Configure(Message):
    """To every partition of every role.

    `hosts` also passes each new one on to every partition of `discovered`, so that no listing
    overtakes the configuration it was made under.
    """

    type: Literal["configure"] = "configure"
    config: Config


class Sweep(Message):
    """To every partition of `hosts` and `repos`: frames from before `at` may have been missed."""

    type: Literal["sweep"] = "sweep"
    reason: str
    at: Time


class Track(Message):
    """To `repos`: add a repo by hand."""

    type: Literal["track"] = "track"
    did: Did


class Untrack(Message):
    """To `repos`: take back a `Track`.

    With `keep_out`, the repo stays untracked whatever the mode, until it is added again. With
    `purge`, an untracked repo's records are deleted from `events`.
    """

    type: Literal["untrack"] = "untrack"
    did: Did
    keep_out: bool = True
    purge: bool = False


class Resync(Message):
    """To `repos`: fetch a tracked repo again."""

    type: Literal["resync"] = "resync"
    did: Did


class ResyncAll(Message):
    """To every partition of `repos`: fetch all tracked repos again, or those of one PDS."""

    type: Literal["resync-all"] = "resync-all"
    host: Origin | None = None


class Correct(Message):
    """To `repos`: `events` holds other records at these paths than the record index says.

    Each path has the CID that the topic holds, or None. The index is made to agree and the repo is
    fetched again, which emits the difference.
    """

    type: Literal["correct"] = "correct"
    did: Did
    records: dict[Name, Name | None] = Field(max_length=2000)
    announced: Name | None = None  # the topic's "HANDLE STATUS", or "", if that differs too


class Follow(Message):
    """To every partition of `firehose`: pass on the frames of these DIDs, or no longer."""

    type: Literal["follow"] = "follow"
    dids: list[Did] = Field(max_length=1000)
    wanted: bool = True
    confirm: bool = False  # answer each DID with `Following`


class FollowsSent(Message):
    """To every partition of `firehose`: a partition of `repos` has named all that it tracks.

    Until then, every frame for that partition is passed on. `version` is the configuration under
    which it began to name them.
    """

    type: Literal["follows-sent"] = "follows-sent"
    partition: int
    version: int


class Following(Message):
    """To `repos`: a partition of `firehose` passes on every later change of this DID."""

    type: Literal["following"] = "following"
    did: Did
    partition: int


class CollectionSeen(Message):
    """To every partition of `hosts`: a repo has this collection, which a signal's prefix fits."""

    type: Literal["collection-seen"] = "collection-seen"
    collection: Name


class HostBack(Message):
    """To every partition of `repos`: a ban or refusal is over, so its repos need wait no longer."""

    type: Literal["host-back"] = "host-back"
    host: Name


class Strict(Message):
    """To every partition of `repos`: this PDS speaks sync 1.1."""

    type: Literal["strict"] = "strict"
    host: Name


class Dialled(Message):
    """To `hosts`: the first attempt to subscribe is over, so this host may be listed."""

    type: Literal["dialled"] = "dialled"
    host: str


class Ban(Message):
    """To `hosts`: send nothing to a host for `seconds`, or until an `Unban`."""

    type: Literal["ban"] = "ban"
    host: Origin
    seconds: float | None = None


class Unban(Message):
    """To `hosts`: end a host's ban and refusals."""

    type: Literal["unban"] = "unban"
    host: Origin


# discovered (which also takes a bare DID as text)


class Discovered(Message):
    """One entry of a listing. `listReposByCollection` gives no rev or head."""

    type: Literal["discovered"] = "discovered"
    did: Did
    lister: Name = ""
    from_pds: bool = False
    rev: Name = ""
    head: Name = ""
    active: bool = True
    at: Time = 0  # when the page was received


class PassEnded(Message):
    """To every partition: `lister` has named, since `started`, every repo that it has."""

    type: Literal["pass-ended"] = "pass-ended"
    lister: Name
    started: Time


class CountPending(Message):
    """To every partition, behind a listing's page: how much of `host`'s work is pending?"""

    type: Literal["tally"] = "tally"
    host: Name
    id: int


# jobs


class PendingCount(Message):
    """One partition's answer to a `CountPending`.

    A new repo is pending until it is synced, turned down or set aside for a retry. It counts for
    its PDS, or for the relay that listed it while its PDS is not known.
    """

    type: Literal["tallied"] = "tallied"
    host: str
    id: int
    partition: int
    pending: int


class JobKind(StrEnum):
    DESCRIBE = "describe"  # answered by `Described`
    HEAD = "head"  # by `Head`
    EXPORT = "export"  # by pages of all that is wanted, whichever way it is read
    RANGE = "range"  # by pages of a few paths


class Priority(IntEnum):
    HAND = 0
    REPAIR = 1
    BULK = 2


class Job(Message):
    """A request to a repo's PDS. Any kind may instead get an inactive `Head` or a `JobFailed`.

    It replaces any job of the same kind and DID, unless that has the same id: then it is a repeat
    and keeps its place.
    """

    type: Literal["job"] = "job"
    host: str
    did: str
    kind: JobKind
    id: int
    priority: Priority = Priority.BULK
    key: str = ""  # for an export: the signing key, as a multikey
    filter: Filter = Filter()  # for an export: the records to send
    # For a range, which needs `key` too.
    paths: list[Name] = Field(default_factory=list, max_length=MAX_HINT_PATHS)
    status_only: bool = False  # for a head check at a relay, whose commit is of no use


class Hurry(Message):
    """Raise the priority of a job, if it is still there.

    For a job that has the highest already, it says that somebody waits for the answer.
    """

    type: Literal["hurry"] = "hurry"
    host: str
    did: str
    kind: JobKind
    id: int
    priority: Priority


class Cancel(Message):
    """Drop a job, waiting or running, without an answer."""

    type: Literal["cancel"] = "cancel"
    host: str
    did: str
    kind: JobKind
    id: int


# signals


class Described(Message):
    """The collections in a 200 answer to `describeRepo`."""

    type: Literal["described"] = "described"
    did: str
    job: int
    collections: list[Name]


# heads


class Head(Message):
    """What a PDS says of a repo: `active` with its latest commit, or why it is not served.

    `RepoNotFound` is reported as `deleted`. Only the asker knows whether that PDS is the DID's own.
    """

    type: Literal["head"] = "head"
    did: str
    job: int
    status: str
    rev: Name = ""
    commit: str = ""


# retries


class Cause(StrEnum):
    HOST = "host"  # banned: not the repo's fault
    REFUSED = "refused"  # for want of permission: not the repo's fault
    IDENTITY = "identity"
    CUT = "cut"  # an export that is cut short, stalled or incomplete
    UNREADABLE = "unreadable"  # a body that cannot be read, or that fails verification
    SIGNATURE = "signature"  # an export that is not signed by the job's key
    BAD_JSON = "bad-json"
    OTHER = "other"


class JobFailed(Message):
    """A job that got no usable answer. `hosts` has dead-lettered any export that it refused."""

    type: Literal["job-failed"] = "job-failed"
    did: str
    job: int
    cause: Cause
    detail: str
    retry_at: FiniteFloat = 0  # for HOST and REFUSED: when asking again makes sense
    unserved: bool = False  # the host offers no way to read this repo's history
    disowned: bool = False  # the host fails every question about this repo, yet shows itself well


# snapshots: the value is a `Page`.


# lookups


class Lookup(Message):
    """A request for a DID's key and PDS, answered by `Identity`. It replaces an earlier one.

    With `fresh`, the answer comes from a request begun after this message arrived; without, it
    may be cached. With `watch`, the handle is verified too (afresh, with `fresh`), answered by
    `Handle`, and kept up to date until a `Forget`. An id of 0 asks for no `Identity`.
    """

    type: Literal["lookup"] = "lookup"
    did: Did
    id: int
    fresh: bool = False
    watch: bool = False
    priority: Priority = Priority.BULK


class Forget(Message):
    """Stop keeping a DID's handle up to date."""

    type: Literal["forget"] = "forget"
    did: str


# identities


class Resolution(StrEnum):
    FOUND = "found"  # with both a key and a PDS
    TOMBSTONED = "tombstoned"
    FAILED = "failed"  # anything else; while the directory is down a look-up just waits


class Identity(Message):
    """The answer to a `Lookup`, or with `lookup` 0, a change that the handle pass came upon."""

    type: Literal["identity"] = "identity"
    did: str
    lookup: int
    resolution: Resolution
    key: str = ""
    pds: Name = ""
    detail: str = ""


INVALID_HANDLE = "handle.invalid"


class Handle(Message):
    """A watched DID's handle, verified both ways, or `handle.invalid`. It may be a repeat."""

    type: Literal["handle"] = "handle"
    did: str
    handle: str


# dead-letters


class DeadLetter(Message):
    """An input that was refused. With `topic` and `payload`, it can be sent there again."""

    type: Literal["dead-letter"] = "dead-letter"
    role: str
    reason: str
    detail: str
    subject: str  # the DID or source concerned
    at: float
    topic: str | None = None
    key: bytes | None = None
    headers: list[tuple[str, bytes]] = []
    payload: bytes | None = None
