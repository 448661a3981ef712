"""What `hosts` answers.

| Query | Parameters | Answer | Routed |
|---|---|---|---|
| `host` | `host` | `HostView`, or nothing if it is healthy and idle | by host |
| `list` | `HostsRequest` | `Listing[HostView]` | to all |
| `jobs` | `host`, `did` | `Listing[JobView]`: that DID's jobs there | by host |
| `listings` | `PageRequest` | `Listing[ListingView]` | to all |
| `totals` | | `HostTotals` | to all |
"""

from enum import StrEnum

from pydantic import BaseModel

from streams.views.pages import PageRequest


class HostsRequest(PageRequest):
    """Every host that is listed, has jobs or is in trouble; or only those in trouble."""

    troubled: bool = False


class HostHealth(StrEnum):
    HEALTHY = "healthy"
    BANNED = "banned"  # also while the probe that would end the ban is due
    PAUSED = "paused"  # by its rate limit
    REFUSING = "refusing"


class ListingState(StrEnum):
    RUNNING = "running"
    RESTING = "resting"  # between passes
    NOT_SERVED = "not-served"
    RETRYING = "retrying"  # the last page failed
    BACKLOG = "backlog"  # too many of its repos are pending
    PAUSED = "paused"  # by an operator
    BANNED = "banned"
    RATE_LIMITED = "rate-limited"
    REFUSED = "refused"


class RefusalView(BaseModel):
    resource: str  # a listing's method, or a DID
    detail: str
    until: float


class ListingView(BaseModel):
    host: str
    method: str  # listRepos, listHosts, listReposByCollection, or describeServer for a relay
    collection: str  # for listReposByCollection
    state: ListingState
    waiting_for: str  # a phrase for people, or empty
    next_attempt: float | None
    cursor: str
    listed: int  # entries so far in this pass, or in the last one while resting
    passes: int  # completed
    started: float  # when this pass, or the last one, began
    error: str


class HostView(BaseModel):
    host: str
    state: HostHealth
    reason: str  # why it is not healthy, as a phrase for people
    until: float | None  # when that should end; none for a ban by hand that has no end
    banned_by_hand: bool
    bans: int  # in a row
    source: bool
    jobs: int  # waiting or running
    refused: int  # how many resources
    refusals: list[RefusalView]  # the first few of them
    listings: list[ListingView]


class JobView(BaseModel):
    host: str
    did: str
    kind: str
    id: int
    priority: str  # hand, repair or bulk
    queued_at: float
    waiting_for: str  # a phrase for people
    next_attempt: float | None


class HostTotals(BaseModel):
    jobs: dict[str, int]  # by kind
    troubled: dict[HostHealth, int]
    listings: dict[ListingState, int]
    listed: int  # entries since the deployment began
    passes: int  # of listRepos, completed since the deployment began
