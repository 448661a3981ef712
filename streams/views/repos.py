"""What `repos` answers.

| Query | Parameters | Answer | Routed |
|---|---|---|---|
| `repo` | `did` | `RepoView`, or nothing | by DID |
| `handle` | `handle` | `RepoView` of the repo with that verified handle, or nothing | to all |
| `list` | `ListRequest` | `Listing[RepoView]` | to all |
| `collection` | `CollectionRequest` | `Listing[str]` of active, tracked DIDs | to all |
| `record` | `RecordRequest` | `RecordView` | by DID |
| `totals` | | `RepoTotals` | to all |
| `problems` | | `Problems` | to all |
"""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from streams.views.pages import PageRequest


class State(StrEnum):
    DISCOVERED = "discovered"
    NO_SIGNAL = "no-signal"
    EXCLUDED = "excluded"
    UNTRACKED = "untracked"
    PENDING = "pending"
    SYNCING = "syncing"
    ACTIVE = "active"
    DESYNCHRONIZED = "desynchronized"
    FAILED = "failed"


class ListRequest(PageRequest):
    """Repos in a state, all tracked repos, or the resync or retry queue (oldest first)."""

    list: State | Literal["tracked", "resync", "retry"]


class CollectionRequest(PageRequest):
    collections: list[str] = Field(min_length=1, max_length=100)


class RecordRequest(BaseModel):
    did: str
    path: str = Field(max_length=1024)


class RecordView(BaseModel):
    indexed: bool  # the record index has it, so it was written to `events` and not deleted


class Transition(BaseModel):
    at: float
    state: State
    why: str


class RepoView(BaseModel):
    did: str
    state: State
    tracked: bool
    by_hand: bool
    active: bool
    status: str
    handle: str
    pds: str
    rev: str
    commit: str
    records: int
    held: int
    resync_reason: str
    attempts: int
    error: str
    cause: str = ""  # of `error`: a `messages.Cause`
    waiting_for: str  # a phrase for people, or empty
    next_attempt: float | None
    transitions: list[Transition]
    caveats: list[str] = []  # sentences on how the copy falls short, such as missing history
    history_until: str = ""  # a TID: under `--backfill none`, records from before it may be missing
    synced_rev: str = ""  # `events` lacks no wanted change up to it; with hints, `rev` may be ahead
    key: str = ""  # that signs it, as a multikey


class RepoTotals(BaseModel):
    states: dict[State, int]
    tracked: int
    records: int
    held: int
    queues: dict[str, int]
    events: int  # written since the deployment began
    config_version: int
