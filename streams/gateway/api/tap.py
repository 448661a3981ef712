"""Tap's HTTP routes, in Tap's shapes."""

import asyncio
import time
from functools import partial
from typing import Any

from pydantic import BaseModel, RootModel

from streams.consumer.group import open_group
from streams.gateway.context import Gateway
from streams.gateway.delivery.backlog import count_events
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import DidList
from streams.messages import Lookup, Priority, Track, Untrack
from streams.scope import Did
from streams.views.firehose import SourceState
from streams.views.identity import DocumentView, LookupView
from streams.views.repos import State

routes = Routes("Tap")

_RESOLVE_SECONDS = 10
_KAFKA_SECONDS = 20
_STATES = {
    State.SYNCING: "resyncing",
    State.ACTIVE: "active",
    State.DESYNCHRONIZED: "desynchronized",
    State.FAILED: "error",
}


class TapDids(BaseModel):
    dids: DidList


class TapDid(BaseModel):
    did: Did


class TapDidDocument(RootModel[dict[str, Any]]):
    pass


class RepoInfo(BaseModel):
    did: str
    handle: str
    state: str
    rev: str
    error: str
    retries: int
    records: int


class RepoCount(BaseModel):
    repo_count: int


class RecordCount(BaseModel):
    record_count: int


class OutboxBuffer(BaseModel):
    outbox_buffer: int


class ResyncBuffer(BaseModel):
    resync_buffer: int


class Cursors(BaseModel):
    firehose: int
    list_repos: str


@routes("POST", "/repos/add")
async def tap_add(gateway: Gateway, body: TapDids) -> None:
    """Track repos."""
    await gateway.control.send("repos", [(did, Track(did=did)) for did in body.dids])


@routes("POST", "/repos/remove")
async def tap_remove(gateway: Gateway, body: TapDids) -> None:
    """Stop tracking repos. Nothing is emitted."""
    await gateway.control.send("repos", [(did, Untrack(did=did)) for did in body.dids])


@routes("GET", "/resolve/{did}")
async def tap_resolve(gateway: Gateway, params: TapDid) -> TapDidDocument:
    """Any DID's document, tracked or not."""
    document = await _document(gateway, params.did)
    if document and time.time() - document.fetched_at < gateway.settings.identity_ttl:
        return TapDidDocument(document.document)
    lookup = await _look_up(gateway, params.did)
    if document := await _document(gateway, params.did):
        return TapDidDocument(document.document)
    if lookup and not lookup.outage:
        raise HttpError(404, f"{params.did} cannot be resolved: {lookup.error}")
    cause = lookup.error if lookup else f"there was no answer in {_RESOLVE_SECONDS} seconds"
    raise HttpError(503, f"{params.did} cannot be resolved now: {cause}")


@routes("GET", "/info/{did}")
async def tap_info(gateway: Gateway, params: TapDid) -> RepoInfo:
    """A tracked repo's state."""
    repo = await gateway.workers.repo(params.did)
    if not (repo and repo.tracked):
        raise HttpError(404, f"{params.did} is not tracked.")
    failing = repo.attempts and repo.error and repo.state is not State.ACTIVE
    return RepoInfo(
        did=repo.did,
        handle=repo.handle,
        state="error" if failing else _STATES.get(repo.state, "pending"),
        rev=repo.rev,
        error=repo.error,
        retries=repo.attempts,
        records=repo.records,
    )


@routes("GET", "/stats/repo-count")
async def repo_count(gateway: Gateway) -> RepoCount:
    """How many repos are tracked."""
    return RepoCount(repo_count=(await gateway.workers.totals()).tracked)


@routes("GET", "/stats/record-count")
async def record_count(gateway: Gateway) -> RecordCount:
    """How many records `events` folds to."""
    return RecordCount(record_count=(await gateway.workers.totals()).records)


@routes("GET", "/stats/outbox-buffer")
async def outbox_buffer(gateway: Gateway) -> OutboxBuffer:
    """How many events have no ack yet. A large backlog is overestimated."""
    async with (
        asyncio.timeout(_KAFKA_SECONDS),
        open_group(gateway.settings, gateway.delivery.group) as group,
    ):
        committed, ends = await group.committed_offsets(), await group.reader.ends()
        count, _ = await count_events(group.reader, committed, ends, synced=False)
    return OutboxBuffer(outbox_buffer=count)


@routes("GET", "/stats/resync-buffer")
async def resync_buffer(gateway: Gateway) -> ResyncBuffer:
    """How many commits are held until their repo can take them."""
    return ResyncBuffer(resync_buffer=(await gateway.workers.totals()).held)


@routes("GET", "/stats/cursors")
async def cursors(gateway: Gateway) -> Cursors:
    """The cursors of the first source, or the Jetstream in use. /admin/sources has those of all."""
    first = (await gateway.control.config()).sources[:1]
    views = await gateway.workers.sources()
    sources = [each for each in views if each.source in first]
    jetstreams = [v for v in views if v.kind == "jetstream" and v.state is not SourceState.STANDBY]
    listings = await gateway.workers.source_listings(sources)
    return Cursors(
        firehose=next((each.cursor for each in jetstreams or sources if each.cursor), 0),
        list_repos=next((each.cursor for each in listings if each.method != "listHosts"), ""),
    )


async def _document(gateway: Gateway, did: str) -> DocumentView | None:
    return await gateway.workers.one(DocumentView, "identity", "document", did=did)


async def _look_up(gateway: Gateway, did: str) -> LookupView | None:
    """Have the identity role fetch a document, so that all look-ups share its budget."""
    ask = partial(gateway.workers.one, LookupView, "identity", "lookup", did=did)
    before = await ask()
    request = Lookup(did=did, id=0, fresh=True, priority=Priority.HAND)
    await gateway.control.produce("lookups", [(did.encode(), request.encode(), ())])
    deadline = time.monotonic() + _RESOLVE_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        if (after := await ask()) and after.settled_at > (before.settled_at if before else 0):
            return after
    return None
