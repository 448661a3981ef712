"""`listReposByCollection`, as each kind of directory answers it."""

from streams.simulator.model.accounts import AccountRegistry
from streams.simulator.model.exchange import Answer, Request, XrpcError, json_answer, whole_number
from streams.simulator.model.hosts import Host
from streams.simulator.xrpc.listings import bad_parameter, page_size, paged

_LARGEST_PAGE = 10_000


def list_repos_by_collection(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    if not host.serves_by_collection:
        raise XrpcError(404, "NotFound", "Not Found")
    collections = request.values("collection")
    if host.directory != "lightrail":
        collections = collections[-1:] or [""]
    if any(each.count(".") < 2 or "*" in each for each in collections):
        raise bad_parameter(host, "collection must be an NSID")
    if host.directory == "collectiondir":
        return _by_first_seen(registry, host, request, collections[0])

    def entry(did: str) -> dict[str, str] | None:
        account = registry.accounts[did]
        if account.status_at(host) != "active" or did in host.missed_repos:
            return None
        held = account.repo.collections
        return {"did": did} if any(each in held for each in collections or held) else None

    if host.directory == "exact":
        size = page_size(host, request, default=500, most=2000)
        return paged(host, request, "repos", host.dids, entry, size)
    size = page_size(host, request, default=500, most=_LARGEST_PAGE)
    after = request.params.get("cursor", "").partition("::")[0]
    dids = sorted(did for did in host.dids if did > after and entry(did))
    cursor = {"cursor": dids[size - 1]} if len(dids) > size else {}
    return json_answer({"repos": [{"did": did} for did in dids[:size]]} | cursor)


def _by_first_seen(
    registry: AccountRegistry, host: Host, request: Request, collection: str
) -> Answer:
    """Nothing is ever removed, and only a full page has a cursor."""
    start = whole_number((request.params.get("cursor") or "0").partition("::")[0])
    if start is None:
        raise XrpcError(500, "DatabaseError", "Failed to read the directory")
    size = min(page_size(host, request, default=500, most=10**9), _LARGEST_PAGE)
    seen = enumerate(list(registry.first_seen.get(collection, ()))[start:], start + 1)
    page = [(end, did) for end, did in seen if did not in host.missed_repos][:size]
    cursor = {"cursor": str(page[-1][0])} if len(page) == size else {}
    return json_answer({"repos": [{"did": did} for _, did in page]} | cursor)
