"""What every role answers to the query `problems`, which takes no parameters and goes to all."""

from pydantic import BaseModel


class Problem(BaseModel):
    """A condition that keeps wanted records from a consumer, for as long as it lasts."""

    kind: str  # one of a fixed few, such as "source-down": a metric label
    subject: str = ""  # the host or topic concerned; partitions' problems merge by kind and subject
    since: float
    message: str  # a sentence in a user's words
    remedy: str  # and one on what to do
    count: int = 0  # how many repos or hosts it concerns, if it is about some of many


class Problems(BaseModel):
    items: list[Problem]
