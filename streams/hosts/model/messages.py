"""Messages that pass only between partitions of `hosts`: as a rule on `jobs`, keyed by `host`."""

from typing import Literal

from streams.hosts.model.queue import Work
from streams.messages import Cause, Message, Name
from streams.scope import Origin


class Named(Message):
    """A source's `listHosts` named this PDS, under the configuration of that `version`."""

    type: Literal["named"] = "named"
    host: Origin
    source: str
    version: int
    offline: bool = False


class DirectoryFault(Message):
    """To every partition, on `hosts-commands`: a directory fails, or with no `detail` is back."""

    type: Literal["directory-fault"] = "directory-fault"
    host: Origin
    collection: Name
    detail: Name
    unserved: bool = False  # it lacks the method


class Redirected(Message):
    """Work that another host redirected here. Only a host's partition can keep to its limits."""

    type: Literal["redirected"] = "redirected"
    host: Origin
    work: Work


class PageFetched(Message):
    """What came of a request for a page of one of `host`'s listings.

    It is handled on the spot, unless a redirect took the request to another partition.
    """

    type: Literal["fetched"] = "fetched"
    host: str
    key: str
    id: int
    at: float
    status: int = 0  # 0: there was no reply to judge, for the `cause` given
    body: bytes = b""
    cause: Cause = Cause.OTHER
    detail: str = ""
    retry_at: float = 0
