"""What a healthy relay, PDS, PLC directory and handle resolver answer."""

import re
from collections.abc import Callable
from typing import Any

from streams.simulator.data import mst
from streams.simulator.data.car import write_car
from streams.simulator.data.cbor import record_json
from streams.simulator.data.identifiers import cid_text
from streams.simulator.data.repository import with_commit
from streams.simulator.model.accounts import Account, AccountRegistry
from streams.simulator.model.exchange import CAR, Answer, Request, XrpcError, json_answer
from streams.simulator.model.frames import status_fields
from streams.simulator.model.hosts import Host
from streams.simulator.xrpc import listings

WEB_DOCUMENT = "/.well-known/did.json"
WEB_HANDLE = "/.well-known/atproto-did"

_DID = re.compile(r"did:[a-z]+:[A-Za-z0-9._:%-]*[A-Za-z0-9._-]")
_INACTIVE = {
    "deactivated": ("RepoDeactivated", "Repo has been deactivated"),
    "takendown": ("RepoTakendown", "Repo has been takendown"),
    "deleted": ("RepoDeleted", "Repo has been deleted"),
}


def serve(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    try:
        if request.method == "document":
            return _document(registry, host, request)
        if request.path == WEB_HANDLE and (did := registry.handles.get(request.domain)):
            return Answer(200, {"content-type": "text/plain"}, did.encode())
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


def _known(registry: AccountRegistry, host: Host, request: Request) -> tuple[Account, str]:
    """The account that a request names, and its status at this host."""
    name = request.did or ""
    by_handle = "repo" in request.params and "." in name
    if not (by_handle or _DID.fullmatch(name)):
        raise listings.bad_parameter(host, "a valid DID is required")
    account = registry.accounts.get(registry.handles.get(name, name) if by_handle else name)
    if account and (status := account.status_at(host)):
        return account, status
    code = 400 if host.kind == "pds" else 404
    raise XrpcError(code, "RepoNotFound", f"Could not find repo for DID: {name}")


def _available(registry: AccountRegistry, host: Host, request: Request) -> Account:
    account, status = _known(registry, host, request)
    if status != "active":
        error, message = _INACTIVE[status]
        raise XrpcError(400 if host.kind == "pds" else 403, error, f"{message}: {account.did}")
    return account


def _get_repo(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    repo = _available(registry, host, request).repo
    headers = {"content-type": CAR}
    if since := request.params.get("since"):
        if since >= repo.head.rev:
            return Answer(200, headers, write_car(repo.head.cid, []))
        return Answer(200, headers, with_commit(repo.head, repo.content(since)))
    if request.accepts_gzip:
        headers["content-encoding"] = "gzip"
    return Answer(200, headers, repo.export(gzipped=request.accepts_gzip))


def _redirect_to_pds(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = registry.accounts.get(request.did or "")
    if account is None or account.tombstoned:
        raise XrpcError(404, "RepoNotFound", f"Could not resolve DID: {request.did}")
    return Answer(302, {"location": account.pds.url + request.target})


def _get_repo_status(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account, status = _known(registry, host, request)
    body = {"did": account.did} | status_fields(status)
    if status == "active" or host.kind == "relay":
        body["rev"] = account.repo.stated_rev
    return json_answer(body)


def _get_latest_commit(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    repo = _available(registry, host, request).repo
    return json_answer({"cid": cid_text(repo.head.cid), "rev": repo.stated_rev})


def _describe_repo(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = _available(registry, host, request)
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


def _prove_record(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    repo = _available(registry, host, request).repo
    path = _path(request)
    blocks = [(node.cid, node.block) for node in mst.proof(repo.head.root, path.encode())]
    if cid := repo.cids.get(path):
        blocks.append((cid, repo.blocks[cid]))
    return Answer(200, {"content-type": CAR}, with_commit(repo.head, blocks))


def _readable(registry: AccountRegistry, host: Host, request: Request) -> Account:
    """Like `_available`, for the methods that give no reason."""
    try:
        return _available(registry, host, request)
    except XrpcError:
        raise XrpcError(400, "InvalidRequest", f"Could not find repo: {request.did}") from None


def _get_record(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = _readable(registry, host, request)
    if _path(request) not in account.repo.cids:
        raise XrpcError(400, "RecordNotFound", "Could not locate record")
    return json_answer(_record(account, _path(request)))


def _list_records(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account = _readable(registry, host, request)
    prefix = f"{request.params.get('collection')}/"
    end = prefix + request.params.get("cursor", "\x7f")
    paths = sorted((path for path in account.repo.cids if prefix < path < end), reverse=True)
    page = paths[: listings.page_size(host, request, default=50, most=100)]
    cursor = {"cursor": page[-1].removeprefix(prefix)} if page else {}
    return json_answer({"records": [_record(account, path) for path in page]} | cursor)


def _resolve_handle(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    did = registry.handles.get(request.params.get("handle", "").lower())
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
        "sync.getLatestCommit": _get_latest_commit,
        "sync.getRecord": _prove_record,
        "sync.getRepo": _get_repo,
        "sync.getRepoStatus": _get_repo_status,
        "sync.listRepos": listings.list_repos,
    },
    "relay": {
        "sync.getLatestCommit": _get_latest_commit,
        "sync.getRepo": _redirect_to_pds,
        "sync.getRepoStatus": _get_repo_status,
        "sync.listHosts": listings.list_hosts,
        "sync.listRepos": listings.list_repos,
        "sync.listReposByCollection": listings.list_repos_by_collection,
    },
    "resolver": {"identity.resolveHandle": _resolve_handle},
    "plc": {},
}
