"""What `firehose` answers.

| Query | Parameters | Answer | Routed |
|---|---|---|---|
| `sources` | | `Sources` | to all |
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


class SourceView(BaseModel):
    source: str
    kind: Literal["relay", "pds", "unknown"]
    state: SourceState
    dialled: bool  # an attempt is over, answered or not
    cursor: int | None
    lag_seconds: float | None
    last_error: str
    next_attempt: float | None


class Sources(BaseModel):
    items: list[SourceView]
    config_version: int
