"""What `firehose` answers.

| Query | Parameters | Answer | Routed |
|---|---|---|---|
| `sources` | | `Sources` | to all |
| `problems` | | `problems.Problems` | to all |
"""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel


class SourceState(StrEnum):
    NEW = "new"  # its first dial is not over
    CONNECTED = "connected"
    WAITING = "waiting"  # to be dialled again
    REFUSED = "refused"  # for want of permission
    PAUSED = "paused"
    STANDBY = "standby"  # a Jetstream for failover, while another is followed
    LISTING_ONLY = "listing-only"  # a relay or PDS, while a Jetstream is followed


class SourceView(BaseModel):
    source: str
    kind: Literal["relay", "pds", "jetstream", "unknown"]
    state: SourceState
    dialled: bool  # an attempt is over, answered or not
    cursor: int | None
    lag_seconds: float | None
    last_error: str
    next_attempt: float | None


class Sources(BaseModel):
    items: list[SourceView]
    config_version: int
