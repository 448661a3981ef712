"""Typed questions to the workers. Each raises `Unavailable` rather than give a partial answer."""

import base64
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from streams.gateway.http.errors import HttpError
from streams.gateway.http.schemas import ResultPage
from streams.runtime.cluster.peers import Peers
from streams.views import firehose, hosts, repos
from streams.views.pages import PartitionPage

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


class WorkerQueries:
    def __init__(self, peers: Peers) -> None:
        self.peers = peers

    async def one(self, shape: type[M], role: str, query: str, **params: str) -> M | None:
        """Ask the owner of a key: the first parameter."""
        answer = await self.peers.ask(role, query, params, key=next(iter(params.values())))
        return None if answer is None else shape.model_validate(answer)

    async def each(self, shape: type[M], role: str, query: str, **params: Any) -> list[M]:
        """The answers of all partitions that have one."""
        answers = await self.peers.ask_all(role, query, params)
        return [shape.model_validate(answer) for answer in answers if answer is not None]

    async def page(
        self, item: type[T], role: str, query: str, params: Mapping[str, Any], limit: int, at: str
    ) -> ResultPage[T]:
        """Go through the partitions in turn. A cursor names one, and a key to go on from."""
        partition, after = _read_cursor(at)
        partitions = self.peers.partitions(role)
        if partition >= partitions:
            raise _bad_cursor()
        items: list[T] = []
        while partition < partitions and len(items) < limit:
            asked = {**params, "after": after, "limit": limit - len(items)}
            answer = await self.peers.ask(role, query, asked, partition=partition)
            listing = PartitionPage[item].model_validate(answer)  # type: ignore[valid-type]
            items += listing.items
            if listing.cursor is not None:
                return ResultPage(items=items, cursor=_cursor(partition, listing.cursor))
            partition, after = partition + 1, ""
        return ResultPage(
            items=items, cursor=_cursor(partition, "") if partition < partitions else None
        )

    async def repo(self, did: str) -> repos.RepoView | None:
        return await self.one(repos.RepoView, "repos", "repo", did=did)

    async def totals(self) -> repos.RepoTotals:
        parts = await self.each(repos.RepoTotals, "repos", "totals")
        states: Counter[repos.State] = Counter()
        queues: Counter[str] = Counter()
        for part in parts:
            states.update(part.states)
            queues.update(part.queues)
        return repos.RepoTotals(
            states=states,
            tracked=sum(part.tracked for part in parts),
            records=sum(part.records for part in parts),
            held=sum(part.held for part in parts),
            queues=queues,
            events=sum(part.events for part in parts),
            config_version=min(part.config_version for part in parts),
        )

    async def sources(self) -> list[firehose.SourceView]:
        parts = await self.each(firehose.Sources, "firehose", "sources")
        return sorted((item for part in parts for item in part.items), key=lambda item: item.source)

    async def source_listings(self, sources: list[firehose.SourceView]) -> list[hosts.ListingView]:
        views = [await self.host(each.source) for each in sources if each.kind != "jetstream"]
        return [listing for view in views if view for listing in view.listings]

    async def host(self, host: str) -> hosts.HostView | None:
        return await self.one(hosts.HostView, "hosts", "host", host=host)


def _cursor(partition: int, after: str) -> str:
    return base64.urlsafe_b64encode(f"{partition}:{after}".encode()).decode().rstrip("=")


def _read_cursor(cursor: str) -> tuple[int, str]:
    if not cursor:
        return 0, ""
    try:
        number, after = base64.urlsafe_b64decode(cursor + "==").decode().split(":", 1)
        partition = int(number)
    except ValueError:
        raise _bad_cursor() from None
    if partition < 0 or _cursor(partition, after) != cursor:
        raise _bad_cursor()
    return partition, after


def _bad_cursor() -> HttpError:
    return HttpError(400, "cursor: this is not a cursor that an earlier page gave")
