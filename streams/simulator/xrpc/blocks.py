"""The methods that answer with a CAR file: `getRepo`, `getRecord` and `getBlocks`."""

from streams.simulator.data import mst
from streams.simulator.data.car import Block, write_car
from streams.simulator.data.identifiers import cid_bytes, cid_text
from streams.simulator.data.repository import with_commit
from streams.simulator.model.accounts import AccountRegistry
from streams.simulator.model.exchange import CAR, Answer, Request, XrpcError
from streams.simulator.model.hosts import Host
from streams.simulator.xrpc.listings import bad_parameter
from streams.simulator.xrpc.lookup import available


def get_repo(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    account, profile = available(registry, host, request), host.profile
    repo, head = account.repo, account.head_at(host)
    oldest = profile.export_max_age
    if oldest is not None and request.time - account.hosted_since > oldest:
        raise XrpcError(501, "MethodNotImplemented", "getRepo is disabled for older repos")
    since = "" if profile.since == "ignored" else request.params.get("since", "")
    if since >= head.rev:
        commit = [(head.cid, head.block)] if profile.since == "with-commit" else []
        return _car(write_car(head.cid, commit))
    if not (since or repo.lost or profile.exports_stale_blocks) and head is repo.head:
        answer = _car(repo.export(gzipped=request.accepts_gzip))
        if request.accepts_gzip:
            answer.headers["content-encoding"] = "gzip"
        return answer
    blocks = dict(repo.content(since)) if head is repo.head else repo.reachable(head)
    if profile.exports_stale_blocks:
        blocks = repo.blocks | blocks
    return _car(with_commit(head, [block for block in blocks.items() if block[0] not in repo.lost]))


def get_record(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    """The commit, the nodes down to where the key is or would be, and the record."""
    account, profile = available(registry, host, request), host.profile
    collection, rkey = request.params.get("collection", ""), request.params.get("rkey")
    if collection.count(".") < 2 or not rkey:
        raise bad_parameter(host, "a valid collection and rkey are required")
    repo, head, key = account.repo, account.head_at(host), f"{collection}/{rkey}".encode()
    nodes = mst.search(head.root, key)
    cid = dict(zip(nodes[-1].keys, nodes[-1].values, strict=True)).get(key)
    if cid is None and not profile.proves_absence:
        raise XrpcError(400, "RecordNotFound", "Could not locate record")
    if profile.short_proofs:
        nodes = mst.search(head.root, collection.encode())
    blocks: list[Block] = [(node.cid, node.block) for node in nodes]
    if cid:
        blocks.append((cid, repo.blocks[cid]))
    if repo.lost.intersection(dict(blocks)):
        # The reference PDS has sent the commit when it notices, and breaks the connection.
        return Answer(200, {"content-type": CAR}, with_commit(head, []), delivery="cut")
    return _car(with_commit(head, blocks))


def get_blocks(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    """Only the blocks of the present tree are kept, so a write removes nodes from under a walk."""
    account, profile = available(registry, host, request), host.profile
    repo, head = account.repo, account.head_at(host)
    try:
        cids = dict.fromkeys(map(cid_bytes, request.values("cids")))
    except ValueError:
        cids = {}
    if not cids:
        raise bad_parameter(host, "valid cids are required")
    stored = repo.reachable(head)
    found: dict[bytes, bytes] = {}
    for cid in cids:
        block = head.block if cid == head.cid else stored.get(cid)
        if block is None and profile.exports_stale_blocks:
            block = repo.blocks.get(cid)
        if block is not None and cid not in repo.lost:
            found[cid] = block
    if len(found) < len(cids) and profile.unknown_block:
        status, error = profile.unknown_block
        missing = ",".join(cid_text(cid) for cid in cids if cid not in found)
        message = f"Could not find cids: {missing}" if status < 500 else "Internal Server Error"
        raise XrpcError(status, error, message)
    return _car(write_car(head.cid if profile.blocks_have_root else None, found.items()))


def _car(body: bytes) -> Answer:
    return Answer(200, {"content-type": CAR}, body)
