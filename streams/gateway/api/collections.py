"""The collection directory, in the shapes of the `com.atproto.sync` lexicons."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from streams.atproto.syntax import is_nsid
from streams.gateway.context import Gateway
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.scope import Did
from streams.views.repos import RepoView

routes = Routes("Directory", omit_none=True)


def _nsid(text: str) -> str:
    if not is_nsid(text):
        raise ValueError(f"{text[:80]!r} is not an NSID, such as app.bsky.feed.post")
    return text


class ByCollection(BaseModel):
    collection: list[Annotated[str, AfterValidator(_nsid)]] = Field(min_length=1, max_length=100)
    limit: int = Field(500, ge=1, le=2000)
    cursor: str = Field("", max_length=6000)


class ListRepos(BaseModel):
    limit: int = Field(500, ge=1, le=1000)
    cursor: str = Field("", max_length=6000)


class OneRepo(BaseModel):
    did: Did


class ReposByCollection(BaseModel):
    repos: list[OneRepo]
    cursor: str | None = None


class RepoStatus(BaseModel):
    did: str
    active: bool
    status: str | None = None
    rev: str | None = None


class ListedRepo(RepoStatus):
    head: str
    rev: str


class RepoList(BaseModel):
    repos: list[ListedRepo]
    cursor: str | None = None


@routes("GET", "/xrpc/com.atproto.sync.listReposByCollection")
async def list_repos_by_collection(gateway: Gateway, params: ByCollection) -> ReposByCollection:
    """The active, tracked repos that have any of the collections, each once."""
    asked = {"collections": sorted(set(params.collection))}
    page = await gateway.workers.page(
        str, "repos", "collection", asked, params.limit, params.cursor
    )
    repos = [OneRepo.model_construct(did=did) for did in page.items]
    return ReposByCollection(repos=repos, cursor=page.cursor)


@routes("GET", "/xrpc/com.atproto.sync.listRepos")
async def list_synced_repos(gateway: Gateway, params: ListRepos) -> RepoList:
    """The tracked repos of which a commit has been verified."""
    asked = {"list": "tracked"}
    page = await gateway.workers.page(RepoView, "repos", "list", asked, params.limit, params.cursor)
    repos = [
        ListedRepo(did=v.did, head=v.commit, rev=v.rev, active=v.active, status=_status(v))
        for v in page.items
        if v.commit
    ]
    return RepoList(repos=repos, cursor=page.cursor)


@routes("GET", "/xrpc/com.atproto.sync.getRepoStatus")
async def get_repo_status(gateway: Gateway, params: OneRepo) -> RepoStatus:
    """A tracked repo's hosting status and, if it is active, its rev."""
    repo = await gateway.workers.repo(params.did)
    if not (repo and repo.tracked):
        raise HttpError(400, f"{params.did} is not tracked here.", name="RepoNotFound")
    rev = repo.rev if repo.active and repo.rev else None
    return RepoStatus(did=repo.did, active=repo.active, status=_status(repo), rev=rev)


def _status(repo: RepoView) -> str | None:
    return None if repo.active else repo.status
