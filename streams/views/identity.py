"""What `identity` answers.

| Query | Parameters | Answer | Routed |
|---|---|---|---|
| `document` | `did` | `DocumentView`, or nothing | by DID |
| `lookup` | `did` | `LookupView`, or nothing for a DID that was never asked about | by DID |
| `problems` | | `Problems` | to all |
"""

from typing import Any

from pydantic import BaseModel


class DocumentView(BaseModel):
    did: str
    document: dict[str, Any]  # as it was served
    fetched_at: float


class LookupView(BaseModel):
    did: str
    waiting_for: str  # a phrase for people, or empty
    next_attempt: float | None
    error: str  # why the document or the handle last failed
    outage: bool = False  # the document could not be fetched, which says nothing about the DID
    settled_at: float = 0  # when a look-up of the document last ended, well or badly
    watched: bool
    handle: str
