"""The admin API for repos: track, untrack, resync, list, and explain."""

import asyncio
from contextlib import suppress

from streams.atproto import addresses
from streams.atproto.syntax import is_did, is_handle, is_path
from streams.gateway.api import dead_letters
from streams.gateway.api.records import record_answer
from streams.gateway.context import Gateway
from streams.gateway.http import schemas
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import Count, Done, RecordAnswer, ResultPage, Why
from streams.messages import INVALID_HANDLE, Resync, ResyncAll, Track, Untrack
from streams.net.client import Client
from streams.net.handles import HandleResolver
from streams.runtime.cluster.peers import Unavailable
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.views.hosts import HostHealth, JobView
from streams.views.identity import LookupView
from streams.views.pages import PartitionPage
from streams.views.repos import RecordView, RepoView, State

routes = Routes("Repos")

_MEANINGS = {
    State.DISCOVERED: "has been found, and is being checked for a signal collection",
    State.NO_SIGNAL: "is not tracked, because it has no signal collection",
    State.EXCLUDED: "is not tracked, because the configuration excludes it",
    State.UNTRACKED: "is not tracked",
    State.PENDING: "is tracked, and has yet to be fetched",
    State.SYNCING: "is being fetched",
    State.ACTIVE: "is in sync",
    State.DESYNCHRONIZED: "is out of sync, and will be fetched again",
    State.FAILED: "could not be fetched, and its attempts are spent",
}


@routes("POST", "/admin/repos/add")
async def add_repos(gateway: Gateway, body: schemas.Dids) -> Count:
    """Track repos, whatever the mode."""
    dids = dict.fromkeys(body.dids)
    await gateway.control.send("repos", [(did, Track(did=did)) for did in dids])
    return Count(count=len(dids))


@routes("POST", "/admin/resolve")
async def resolve(gateway: Gateway, body: schemas.Subject) -> schemas.ResolvedDid:
    """The DID that a handle, an AT URI or a web address names. A handle is resolved now."""
    name, _ = _parts(body.subject)
    if is_did(name):
        return schemas.ResolvedDid(did=name)
    async with Client(gateway.settings) as client:
        claim = await HandleResolver(client, gateway.settings).resolve(name)
    if not claim.did:
        message = f"{name} does not resolve ({claim.detail}): check the handle, or give its DID."
        raise HttpError(503 if claim.outage else 404, message)
    return schemas.ResolvedDid(did=claim.did)


@routes("POST", "/admin/repos/remove")
async def remove_repos(gateway: Gateway, body: schemas.Removal) -> Count:
    """Stop tracking repos, whatever the mode, until they are added again."""
    dids = dict.fromkeys(body.dids)
    await gateway.control.send("repos", [(did, Untrack(did=did, purge=body.purge)) for did in dids])
    return Count(count=len(dids))


@routes("POST", "/admin/resync")
async def resync(gateway: Gateway, body: schemas.ResyncOrder) -> Done:
    """Fetch tracked repos again: some, those of one PDS, or all. Only differences are emitted."""
    if body.dids is None:
        await gateway.control.broadcast("repos", ResyncAll(host=body.host))
    else:
        await gateway.control.send("repos", [(did, Resync(did=did)) for did in body.dids])
    return Done()


@routes("GET", "/admin/repos")
async def list_repos(gateway: Gateway, params: schemas.RepoPaging) -> ResultPage[RepoView]:
    """The tracked repos, or those in one state."""
    return await _page(gateway, params.state or "tracked", params)


@routes("GET", "/admin/queues/{queue}")
async def list_queue(gateway: Gateway, params: schemas.QueuePaging) -> ResultPage[RepoView]:
    """The repos that wait for a resync, or for another attempt."""
    return await _page(gateway, params.queue, params)


@routes("GET", "/admin/why/{subject}")
async def why(gateway: Gateway, params: schemas.Subject) -> Why:
    """A repo's state, what it waits for, its last error, and how it got there.

    For a record, also whether it is in the topic, and if not, why.
    """
    name, path = _parts(params.subject)
    repo = await _find(gateway, name)
    answer = Why(summary="", repo=repo, host=None, jobs=[], dead_letters=[])
    # These add detail: the answer stands without any of them.
    lookup, *_ = await asyncio.gather(
        _lookup(gateway, repo), _add_host(gateway, answer), _add_letters(gateway, answer)
    )
    answer.summary = summary(answer, lookup)
    if path:
        answer.record = await _record(gateway, repo, path)
        answer.summary = f"{answer.record.summary} {answer.summary}"
    return answer


async def explained(gateway: Gateway, repo: RepoView, seconds: float) -> str:
    """The summary of `why`, with such detail as can be had in time."""
    answer, lookup = Why(summary="", repo=repo, host=None, jobs=[], dead_letters=[]), None
    with suppress(*KAFKA_ERRORS, TimeoutError):
        async with asyncio.timeout(seconds):
            lookup, _ = await asyncio.gather(_lookup(gateway, repo), _add_host(gateway, answer))
    last_error = f" Its last error was: {repo.error.rstrip('.')}." if repo.error else ""
    return summary(answer, lookup) + last_error


def summary(found: Why, lookup: LookupView | None) -> str:
    repo, host = found.repo, found.host
    name = repo.did if repo.handle in ("", INVALID_HANDLE) else repo.handle
    sentences = [f"{name} {_MEANINGS[repo.state]}"]
    if not repo.active:
        sentences.append(f"The account is {repo.status}")
    sentences += repo.caveats
    if repo.waiting_for:
        sentences.append(f"It waits for {repo.waiting_for}")
    if lookup and lookup.waiting_for:
        sentences.append(f"Its look-up waits for {lookup.waiting_for}")
    if host and host.state is not HostHealth.HEALTHY:
        trouble = host.reason if host.state is HostHealth.BANNED else f"{host.state}: {host.reason}"
        sentences.append(f"Its PDS, {host.host}, is {trouble}")
    elif found.jobs:
        sentences.append(f"Its {found.jobs[0].kind} job waits for {found.jobs[0].waiting_for}")
    return " ".join(sentence.rstrip(".") + "." for sentence in sentences)


async def _page(gateway: Gateway, which: str, paging: schemas.Paging) -> ResultPage[RepoView]:
    asked = {"list": which}
    return await gateway.workers.page(RepoView, "repos", "list", asked, paging.limit, paging.cursor)


def _parts(subject: str) -> tuple[str, str]:
    """The DID or handle, and the path if a record is named."""
    text = addresses.subject(subject).removeprefix("at://").removeprefix("@")
    name, _, path = text.partition("#")[0].rstrip("/").partition("/")
    if not (is_did(name) or is_handle(name)):
        raise HttpError(400, f"{subject[:80]!r} is neither a DID nor a handle")
    if "/" not in path:
        return name, ""
    if not is_path(path):
        raise HttpError(400, f"{path[:80]!r} is not a collection and a record key")
    return name, path


async def _record(gateway: Gateway, repo: RepoView, path: str) -> RecordAnswer:
    view = await gateway.workers.one(RecordView, "repos", "record", did=repo.did, path=path)
    config = await gateway.control.config()
    refusal = await dead_letters.latest_naming(gateway.settings, repo.did, path)
    return record_answer(repo, path, config, refusal, indexed=bool(view and view.indexed))


async def _find(gateway: Gateway, name: str) -> RepoView:
    if is_did(name):
        if repo := await gateway.workers.repo(name):
            return repo
        raise HttpError(
            404,
            f"{name} is not tracked: nobody has added it, and no listing or frame has brought it "
            "in. `standpipe add` tracks it.",
        )
    if found := await gateway.workers.each(RepoView, "repos", "handle", handle=name.lower()):
        return max(found, key=lambda repo: (repo.tracked, repo.active))
    raise HttpError(
        404, f"No tracked repo has the verified handle {name}: ask by its DID, or add it."
    )


async def _lookup(gateway: Gateway, repo: RepoView) -> LookupView | None:
    with suppress(Unavailable):
        return await gateway.workers.one(LookupView, "identity", "lookup", did=repo.did)
    return None


async def _add_host(gateway: Gateway, answer: Why) -> None:
    if pds := answer.repo.pds:
        with suppress(Unavailable):
            answer.host = await gateway.workers.host(pds)
            shape = PartitionPage[JobView]
            jobs = await gateway.workers.one(shape, "hosts", "jobs", host=pds, did=answer.repo.did)
            answer.jobs = jobs.items if jobs else []


async def _add_letters(gateway: Gateway, answer: Why) -> None:
    with suppress(*KAFKA_ERRORS):
        async with asyncio.timeout(3):
            answer.dead_letters = await dead_letters.recent(gateway.settings, answer.repo.did)
