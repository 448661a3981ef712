"""One partition's page of a list, and the parameters that ask for it."""

from typing import Generic, TypeVar

from pydantic import BaseModel, Field

T = TypeVar("T")


class PageRequest(BaseModel):
    after: str = Field("", max_length=4096)
    limit: int = Field(100, ge=1, le=2000)


class PartitionPage(BaseModel, Generic[T]):
    """`cursor` is the next request's `after`; with none, this partition has no more."""

    items: list[T]
    cursor: str | None = None
