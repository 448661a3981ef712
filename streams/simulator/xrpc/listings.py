"""Paged listings. A PDS gives a cursor with every page that is not empty; a relay only with a
full page of two or more."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar

from streams.simulator.data.identifiers import cid_text
from streams.simulator.model.accounts import AccountRegistry
from streams.simulator.model.exchange import Answer, Request, XrpcError, json_answer, whole_number
from streams.simulator.model.frames import status_fields
from streams.simulator.model.hosts import Host

_Item = TypeVar("_Item")
_Entry = dict[str, Any]


def list_repos(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    def entry(did: str) -> _Entry | None:
        account = registry.accounts[did]
        status = account.status_at(host)
        if status is None or (host.kind == "relay" and status != "active"):
            return None
        old = account.left_behind.get(host)
        if host.profile.lists_head_before_import:
            old = old or account.repo.before_import
        cid, rev = (old.cid, old.rev) if old else (account.repo.head.cid, account.repo.stated_rev)
        return {"did": did, "head": cid_text(cid), "rev": rev} | status_fields(status)

    if newest := host.profile.lists_only_newest:
        entries = filter(None, map(entry, reversed(host.dids)))
        return json_answer({"repos": list(islice(entries, newest))})
    size = page_size(host, request, default=500, most=1000)
    return paged(host, request, "repos", host.dids, entry, size)


def list_hosts(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    if not host.serves_list_hosts:
        raise XrpcError(404, "NotFound", "Not Found")

    def entry(pds: Host) -> _Entry:
        return {
            "hostname": pds.hostname,
            "seq": pds.log.seq,
            "accountCount": sum(registry.accounts[did].listed for did in pds.dids),
            "status": pds.listed_status,
        }

    size = page_size(host, request, default=200, most=1000)
    return paged(host, request, "hosts", registry.pdses, entry, size)


def page_size(host: Host, request: Request, *, default: int, most: int) -> int:
    size = whole_number(request.params.get("limit", str(default)))
    if size is None or not 1 <= size <= most:
        raise bad_parameter(host, f"limit must be between 1 and {most}")
    return min(size, host.page_limit)


def bad_parameter(host: Host, message: str) -> XrpcError:
    return XrpcError(400, "InvalidRequest" if host.kind == "pds" else "BadRequest", message)


def paged(
    host: Host,
    request: Request,
    name: str,
    items: Sequence[_Item],
    entry: Callable[[_Item], _Entry | None],
    size: int,
) -> Answer:
    start = whole_number((request.params.get("cursor") or "0").partition("::")[0])
    if start is None:
        raise bad_parameter(host, "Malformed cursor")
    page: list[_Entry] = []
    end = start
    while end < len(items) and len(page) < size:
        if found := entry(items[end]):
            page.append(found)
        end += 1
    body: dict[str, Any] = {name: page}
    if host.kind == "pds" and page:
        body["cursor"] = f"{end}::{page[-1]['did']}"
    elif len(page) == size and request.params.get("limit") != "1":
        body["cursor"] = str(end)
    return json_answer(body)
