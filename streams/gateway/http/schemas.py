"""What the admin API takes and gives. Times are Unix seconds."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from streams.scope import Activity, BackfillMethod, Condition, Did, Discovery, Mode, Origin, Pattern
from streams.views.database import DatabaseView
from streams.views.firehose import SourceView
from streams.views.hosts import HostView, JobView, ListingView
from streams.views.problems import Problem
from streams.views.repos import RepoTotals, RepoView, State

T = TypeVar("T")

MAX_DIDS = 100_000
DidList = Annotated[list[Did], Field(max_length=MAX_DIDS, fail_fast=True)]
Offset = Annotated[int, Field(ge=0, lt=2**63)]


class StrictModel(BaseModel):
    """A misspelt field is refused: ignoring it could turn a dry run into a real one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Done(BaseModel):
    ok: Literal[True] = True


class Count(BaseModel):
    count: int


class Paging(StrictModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("", max_length=6000)


class ResultPage(BaseModel, Generic[T]):
    """Go on until `cursor` is null: a page before the last may be short, or empty."""

    items: list[T]
    cursor: str | None


# Configuration


class Edit(StrictModel, Generic[T]):
    add: list[T] = []
    remove: list[T] = []


class ConfigChange(StrictModel):
    """A list replaces a set, `add` and `remove` edit it, and a field left out stays as it is."""

    mode: Mode | None = None
    signals: list[Pattern] | Edit[Pattern] | None = None
    collections: list[Pattern] | Edit[Pattern] | None = None
    where: list[Condition] | Edit[Condition] | None = None
    excludes: list[Did] | Edit[Did] | None = None
    sources: list[Origin] | Edit[Origin] | None = None
    discovery: Discovery | None = None
    directories: list[Origin] | Edit[Origin] | None = None
    backfill: BackfillMethod | None = None
    jetstreams: list[Origin] | Edit[Origin] | None = None
    allow_narrowing: bool = Field(False, description="Go ahead even if records will be deleted.")


class Activities(StrictModel):
    activities: list[Activity] = Field(min_length=1)


# Repos


class Dids(StrictModel):
    dids: DidList


class Removal(Dids):
    purge: bool = Field(False, description="Also delete the repos' records from `events`.")


class ResyncOrder(StrictModel):
    dids: DidList | None = None
    host: Origin | None = None
    all: bool = False

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.dids is not None) + (self.host is not None) + self.all != 1:
            raise ValueError("give exactly one of dids, host and all")
        return self


class RepoPaging(Paging):
    state: State | None = Field(None, description="Without it, every tracked repo.")


class QueuePaging(Paging):
    queue: Literal["resync", "retry"]


class Subject(StrictModel):
    subject: str = Field(description="A DID, a handle, an AT URI, or a web address of one.")


class ResolvedDid(BaseModel):
    did: str


# Hosts and sources


class HostPaging(Paging):
    troubled: bool = False


class HostOrder(StrictModel):
    host: Origin


class BanOrder(HostOrder):
    seconds: float | None = Field(None, gt=0, le=1e9, description="Without it, until an unban.")


class SourceList(BaseModel):
    items: list[SourceView]
    listings: list[ListingView]


# Dead letters


class Letter(BaseModel):
    id: int
    at: float
    role: str
    reason: str
    detail: str
    subject: str
    topic: str | None
    size: int = Field(description="Bytes of the refused input that were kept.")


class WholeLetter(Letter):
    key: str | None
    headers: dict[str, str]
    payload: str | None = Field(description="The refused input, in base64.")


class LetterId(StrictModel):
    id: Offset


class LetterFilter(StrictModel):
    reason: str | None = None
    role: str | None = None
    subject: str | None = None

    def admits(self, letter: Letter) -> bool:
        return (
            self.reason in (None, letter.reason)
            and self.role in (None, letter.role)
            and self.subject in (None, letter.subject)
        )


class LetterPaging(LetterFilter, Paging):
    pass


class Redrive(LetterFilter):
    ids: list[Offset] | None = Field(None, min_length=1, max_length=1000)
    all: bool = False
    dry_run: bool = False

    @model_validator(mode="after")
    def _something(self) -> Self:
        if not (self.ids or self.all or self.reason or self.role or self.subject):
            raise ValueError("give ids, a reason, a role, a subject, or all")
        return self


class Redriven(BaseModel):
    resent: int = Field(default=0, description="Inputs sent to their topic again.")
    resynced: int = Field(
        default=0, description="Letters that kept no input, whose repo is fetched again."
    )
    skipped: int = Field(default=0, description="Letters that kept no input and name no repo.")
    dry_run: bool


class FailureGroup(BaseModel, Generic[T]):
    cause: str
    title: str
    remedy: str
    count: int
    examples: list[T]


class Failures(BaseModel, Generic[T]):
    groups: list[FailureGroup[T]]
    complete: bool = Field(description="If not, there are more than were counted.")


class RecordVerdict(StrEnum):
    IN_TOPIC = "in-topic"
    FILTERED_OUT = "filtered-out"
    REFUSED = "refused"
    NOT_IN_REPO = "not-in-repo"
    UNKNOWN = "unknown"  # it is not in the topic, and the repo may have it


class RecordAnswer(BaseModel):
    uri: str
    verdict: RecordVerdict
    summary: str
    dead_letter: Letter | None


class Why(BaseModel):
    summary: str
    record: RecordAnswer | None = Field(default=None, description="If a record was asked about.")
    repo: RepoView
    host: HostView | None = Field(description="Its PDS, unless that is healthy and idle.")
    jobs: list[JobView] = Field(description="What its PDS has yet to be asked for it.")
    dead_letters: list[Letter] = Field(description="Its latest, among the recent ones.")


# Replay


class ReplayTarget(StrEnum):
    CHANNEL = "channel"
    WEBHOOK = "webhook"
    GROUP = "group"
    DISCOVERED = "discovered"
    FRAMES = "frames"


class Replay(StrictModel):
    target: ReplayTarget
    group: str | None = Field(None, min_length=1, max_length=249, description="The exact group id.")
    since: datetime | None = Field(
        None, description="Unix seconds or an ISO time (UTC by default). Without it, the start."
    )
    dry_run: bool = False

    @field_validator("since")
    @classmethod
    def _zoned(cls, since: datetime | None) -> datetime | None:
        return since.replace(tzinfo=UTC) if since and not since.tzinfo else since

    @model_validator(mode="after")
    def _named(self) -> Self:
        if (self.target is ReplayTarget.GROUP) != (self.group is not None):
            raise ValueError("`group` goes with the target `group`, and only with that")
        return self


class Stretch(BaseModel):
    partition: int
    start: int
    end: int


class Replayed(BaseModel):
    target: ReplayTarget
    group: str | None
    messages: int
    exact: bool = Field(description="If not, `messages` counts offsets, so it is an upper bound.")
    dry_run: bool
    partitions: list[Stretch]


# Status


class ConfigSummary(BaseModel):
    version: int
    mode: Mode
    signals: list[str]
    collections: list[str]
    excludes: int
    sources: list[str]
    paused: list[Activity]
    discovery: Discovery = Discovery.CRAWL
    directories: list[str] = []
    directory_collections: list[str] = Field(default=[], description="Those asked for.")
    backfill: BackfillMethod = BackfillMethod.EXPORT
    jetstreams: list[str] = []
    where: list[str] = []
    ways: dict[str, str] = Field(default={}, description="The ways in use, in words, by name.")


class Backfill(BaseModel):
    done: int = Field(description="Repos whose first check or fetch is over, well or badly.")
    remaining: int
    synced: int = 0
    waiting: int = Field(default=0, description="For a signal check, a first fetch or a repair.")
    failed: int = 0
    listing: bool = Field(description="A listing is under way, so more repos may be found.")
    eta_seconds: float | None


class DeliveryStatus(BaseModel):
    mode: Literal["channel", "channel-no-acks", "webhook"]
    sockets: int = Field(description="On this replica.")
    unacked: int = Field(description="On this replica.")
    backlog: int | None = Field(description="About how many events await delivery.")


class ConsumerGroup(BaseModel):
    group: str
    lag_events: int = Field(description="Counted in offsets, so an upper bound.")
    lag_seconds: float = Field(description="For how long it has left something unread.")
    tombstone_life_used: float = Field(description="From 1 up, it may have missed deletes.")


class ConsumerGroups(BaseModel):
    items: list[ConsumerGroup] = Field(description="Those that are furthest behind.")
    total: int
    note: str = Field(description="Why some may be left out, or empty.")


class TroubledHost(HostView):
    remedy: str = ""


class Sample(BaseModel):
    at: float
    events_per_second: float
    lag_seconds: float | None


class InstanceStatus(BaseModel):
    """A part is null while the role that knows it is away."""

    version: str
    at: float
    healthy: bool = Field(description="What /health says. There may be problems all the same.")
    problems: list[str]
    problem_details: list[Problem] = Field(default=[], description="In step with `problems`.")
    config: ConfigSummary | None
    repos: RepoTotals | None
    events_per_second: float | None
    backfill: Backfill | None
    sources: list[SourceView] | None
    troubled_hosts: list[TroubledHost] | None
    delivery: DeliveryStatus
    consumer_groups: ConsumerGroups | None = None
    database: DatabaseView | None = Field(default=None, description="Null without --database.")
    history: list[Sample]
