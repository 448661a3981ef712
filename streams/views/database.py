"""What the status says of the database."""

from pydantic import BaseModel, Field


class DatabaseView(BaseModel):
    name: str = Field(description="The file, or the URL without its login.")
    state: str = Field(
        description="up-to-date, catching-up, starting, or a problem: away, locked, refused, "
        "failing, no-events, no-writer, refilling or validating."
    )
    lag_events: int | None = Field(description="Counted in offsets, so never too few.")
    lag_seconds: float | None = Field(description="For how long it has been seen to be behind.")
