"""Finds the account that a request names, or refuses in the host's own way."""

from streams.simulator.data.identifiers import DID
from streams.simulator.model.accounts import Account, AccountRegistry
from streams.simulator.model.exchange import Request, XrpcError
from streams.simulator.model.hosts import Host
from streams.simulator.model.profiles import SERVER_ERROR
from streams.simulator.xrpc.listings import bad_parameter

_INACTIVE = {
    "deactivated": ("RepoDeactivated", "Repo has been deactivated"),
    "takendown": ("RepoTakendown", "Repo has been takendown"),
    "deleted": ("RepoDeleted", "Repo has been deleted"),
}


def known(registry: AccountRegistry, host: Host, request: Request) -> tuple[Account, str]:
    """The account, and its status at this host."""
    name = request.did or ""
    by_handle = "repo" in request.params and "." in name
    if not (by_handle or DID.fullmatch(name)):
        raise bad_parameter(host, "a valid DID is required")
    account = registry.accounts.get(registry.handles.get(name, name) if by_handle else name)
    if account and (status := account.status_at(host)):
        return account, status
    refusal = host.profile.unknown_repo if host.kind == "pds" else (404, "RepoNotFound")
    if request.method == "describeRepo":
        refusal = host.profile.unknown_to_describe or refusal
    if refusal == SERVER_ERROR:
        raise XrpcError(*refusal, "Internal Server Error")
    raise XrpcError(*refusal, f"Could not find repo for DID: {name}")


def available(registry: AccountRegistry, host: Host, request: Request) -> Account:
    """The account, if this host serves its repo."""
    account, status = known(registry, host, request)
    way = host.profile.inactive_repo
    if status == "active" or way == "served":
        return account
    if way == "error":
        raise XrpcError(*SERVER_ERROR, "Internal Server Error")
    error, message = _INACTIVE["deactivated" if way == "deactivated" else status]
    raise XrpcError(400 if host.kind == "pds" else 403, error, f"{message}: {account.did}")
