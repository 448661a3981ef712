"""What a healthy relay, PDS, PLC directory and handle resolver answer."""

from collections.abc import Callable
from typing import Any

from streams.simulator.data.cbor import record_json
from streams.simulator.data.identifiers import cid_text
from streams.simulator.jetstream.endpoints import GET_DICTIONARY, get_dictionary
from streams.simulator.jetstream.host import Jetstream
from streams.simulator.model.accounts import Account, AccountRegistry
from streams.simulator.model.exchange import Answer, Request, XrpcError, json_answer
from streams.simulator.model.frames import status_fields
from streams.simulator.model.hosts import Host
from streams.simulator.xrpc import blocks, directories, listings, plc_export
from streams.simulator.xrpc.lookup import available, known

WEB_DOCUMENT = "/.well-known/did.json"
WEB_HANDLE = "/.well-known/atproto-did"


def serve(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    try:
        if request.method == "document":
            return _document(registry, host, request)
        if request.path == WEB_HANDLE and (did := registry.resolve(request.domain)):
            return Answer(200, {"content-type": "text/plain"}, did.encode())
        if host.kind == "plc" and request.path == plc_export.EXPORT:
            return plc_export.export(registry, host, request)
        if isinstance(host, Jetstream) and request.path == GET_DICTIONARY:
            return get_dictionary(host, request)
        if request.path in ("/xrpc/_health", "/_health"):
            return json_answer({"status": "ok", "version": "simulator"})
        method = _METHODS[host.kind].get(request.path.removeprefix("/xrpc/com.atproto."))
        if method:
            return method(registry, host, request)
        if host.kind == "pds" and request.path.startswith("/xrpc/"):
            # A PDS hands what it does not know to its proxy, which wants a login.
            raise XrpcError(401, "AuthMissing", "Authentication Required")
        raise XrpcError(404, "NotFound", "Not Found")
    except XrpcError as refusal:
        return refusal.answer


def _document(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = registry.accounts.get(request.did or "")
    if account is None or (host.kind == "plc") != account.did.startswith("did:plc:"):
        return json_answer({"message": f"DID not registered: {request.did}"}, 404)
    if account.tombstoned:
        return json_answer({"message": f"DID not available: {request.did}"}, 404)
    return json_answer(account.document(), content_type="application/did+ld+json; charset=utf-8")


def _redirect_to_pds(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = registry.accounts.get(request.did or "")
    if account is None or account.tombstoned:
        raise XrpcError(404, "RepoNotFound", f"Could not resolve DID: {request.did}")
    return Answer(302, {"location": account.pds.url + request.target})


def _get_repo_status(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account, status = known(registry, host, request)
    body = {"did": account.did} | status_fields(status)
    if status == "active" or host.kind == "relay":
        body["rev"] = account.repo.stated_rev
    return json_answer(body)


def _get_latest_commit(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = available(registry, host, request)
    head = account.head_at(host)
    rev = account.repo.stated_rev if head is account.repo.head else head.rev
    return json_answer({"cid": cid_text(head.cid), "rev": rev})


def _describe_repo(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = available(registry, host, request)
    return json_answer(
        {
            "handle": account.handle or "handle.invalid",
            "did": account.did,
            "didDoc": account.document(),
            "collections": account.repo.collections,
            # A PDS compares the document with its own table. It resolves no handle.
            "handleIsCorrect": account.handle is not None,
        }
    )


def _path(request: Request) -> str:
    return f"{request.params.get('collection')}/{request.params.get('rkey')}"


def _record(account: Account, path: str) -> dict[str, Any]:
    cid = account.repo.cids[path]
    value = record_json(account.repo.blocks[cid])
    return {"uri": f"at://{account.did}/{path}", "cid": cid_text(cid), "value": value}


def _readable(registry: AccountRegistry, host: Host, request: Request) -> Account:
    """Like `available`, for the methods that give no reason."""
    try:
        return available(registry, host, request)
    except XrpcError:
        raise XrpcError(400, "InvalidRequest", f"Could not find repo: {request.did}") from None


def _get_record(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = _readable(registry, host, request)
    cid = account.repo.cids.get(_path(request))
    if cid is None or cid in account.repo.lost:
        raise XrpcError(400, "RecordNotFound", "Could not locate record")
    return json_answer(_record(account, _path(request)))


def _list_records(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = _readable(registry, host, request)
    prefix = f"{request.params.get('collection')}/"
    end = prefix + request.params.get("cursor", "\x7f")
    kept = (path for path, cid in account.repo.cids.items() if cid not in account.repo.lost)
    paths = sorted((path for path in kept if prefix < path < end), reverse=True)
    page = paths[: listings.page_size(host, request, default=50, most=100)]
    cursor = {"cursor": page[-1].removeprefix(prefix)} if page else {}
    return json_answer({"records": [_record(account, path) for path in page]} | cursor)


def _resolve_handle(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    did = registry.resolve(request.params.get("handle", "").lower())
    if did is None or (host.kind == "pds" and registry.accounts[did].pds is not host):
        raise XrpcError(400, "HandleNotFound", "Unable to resolve handle")
    return json_answer({"did": did})


def _describe_server(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    did = "did:web:" + host.hostname.replace(":", "%3A")
    return json_answer({"did": did, "availableUserDomains": [".sim.test"]})


_METHODS: dict[str, dict[str, Callable[[AccountRegistry, Host, Request], Answer]]] = {
    "pds": {
        "identity.resolveHandle": _resolve_handle,
        "repo.describeRepo": _describe_repo,
        "repo.getRecord": _get_record,
        "repo.listRecords": _list_records,
        "server.describeServer": _describe_server,
        "sync.getBlocks": blocks.get_blocks,
        "sync.getLatestCommit": _get_latest_commit,
        "sync.getRecord": blocks.get_record,
        "sync.getRepo": blocks.get_repo,
        "sync.getRepoStatus": _get_repo_status,
        "sync.listRepos": listings.list_repos,
    },
    "relay": {
        "sync.getLatestCommit": _get_latest_commit,
        "sync.getRepo": _redirect_to_pds,
        "sync.getRepoStatus": _get_repo_status,
        "sync.listHosts": listings.list_hosts,
        "sync.listRepos": listings.list_repos,
        "sync.listReposByCollection": directories.list_repos_by_collection,
    },
    "resolver": {"identity.resolveHandle": _resolve_handle},
    "plc": {},
    "jetstream": {},
}
