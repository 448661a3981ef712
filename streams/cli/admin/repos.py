"""`standpipe add`, `remove`, `resync` and `repos`."""

from contextlib import suppress
from pathlib import Path

import click

from streams.cli.connect import remote
from streams.cli.connect.api_client import Unanswered
from streams.cli.connect.remote import Remote
from streams.cli.errors import CommandError, UsageError
from streams.cli.output import console
from streams.cli.output.humanize import counted, due
from streams.views.repos import RepoView, State

_PER_REQUEST = 10_000
_MOST_CHECKED = 20

_accounts = click.argument("names", nargs=-1, metavar="DID-OR-HANDLE...")


def send_dids(to: Remote, path: str, dids: list[str], **more: object) -> None:
    for first in range(0, len(dids), _PER_REQUEST):
        to.admin.post(path, dids=dids[first : first + _PER_REQUEST], **more)


def _dids(to: Remote, names: tuple[str, ...], file: Path | None) -> list[str]:
    if not (names or file):
        raise UsageError("No repo is named: give DIDs or handles, or a --file of them.")
    return to.dids(names, file)


def _refuse_untracked(to: Remote, dids: list[str]) -> None:
    """`repos` ignores a resync of these. A long list is not checked, nor any while it is away."""
    with suppress(Unanswered):
        for did in dids if len(dids) <= _MOST_CHECKED else ():
            if not to.tracks(did):
                raise CommandError(f"{did} is not tracked: `standpipe add` tracks and fetches it.")


def _subject(dids: list[str]) -> str:
    return dids[0] if len(dids) == 1 else counted(len(dids), "repo")


@remote.command(more=remote.RESOLVING)
@_accounts
@remote.file_option
def add(to: Remote, names: tuple[str, ...], file: Path | None) -> None:
    """Track repos, whatever the mode: their history first, then their changes."""
    dids = _dids(to, names, file)
    send_dids(to, "/admin/repos/add", dids)
    to.answer({"dids": dids}, f"Added {_subject(dids)}.")


@remote.command(more=remote.RESOLVING)
@_accounts
@remote.file_option
@click.option("--purge", is_flag=True, help="Also delete their records from the topic.")
def remove(to: Remote, names: tuple[str, ...], file: Path | None, purge: bool) -> None:
    """Stop tracking repos, whatever the mode, until they are added again."""
    dids = _dids(to, names, file)
    send_dids(to, "/admin/repos/remove", dids, purge=purge)
    records = "are being deleted from the topic" if purge else "stay in the topic"
    to.answer({"dids": dids, "purge": purge}, f"Removed {_subject(dids)}; the records {records}.")


@remote.command(more=remote.RESOLVING)
@_accounts
@remote.file_option
@click.option("--host", metavar="URL", help="Every tracked repo of this PDS.")
@click.option("--all", "everything", is_flag=True, help="Every tracked repo.")
def resync(
    to: Remote, names: tuple[str, ...], file: Path | None, host: str | None, everything: bool
) -> None:
    """Fetch tracked repos again. Only what differs reaches the topic."""
    if bool(names or file) + bool(host) + everything != 1:
        raise UsageError(
            "Say what to resync with just one of these: DIDs or handles, --host, --all."
        )
    if everything:
        to.admin.post("/admin/resync", all=True)
        to.answer({"all": True}, "Queued a resync of every tracked repo.")
    elif host:
        to.admin.post("/admin/resync", host=(host := remote.host(host)))
        to.answer({"host": host}, f"Queued a resync of every tracked repo on {host}.")
    else:
        dids = to.dids(names, file)
        _refuse_untracked(to, dids)
        send_dids(to, "/admin/resync", dids)
        to.answer({"dids": dids}, f"Queued a resync of {_subject(dids)}.")


@remote.command()
@click.option(
    "--state",
    type=click.Choice([state.value for state in State]),
    metavar="STATE",
    help=f"Those in one state: {', '.join(State)}.",
)
@click.option("--queue", type=click.Choice(["resync", "retry"]), help="Those in a queue.")
@remote.limit_option
def repos(to: Remote, state: str | None, queue: str | None, limit: int) -> None:
    """List the tracked repos."""
    if state and queue:
        raise UsageError("--state and --queue pick different lists: give only one.")
    path = f"/admin/queues/{queue}" if queue else "/admin/repos"
    items = list(to.admin.items(path, limit, state=state))
    rows = [
        (
            repo.did,
            repo.handle,
            repo.state if repo.active else f"{repo.state} ({repo.status})",
            f"{repo.records:,}",
            due(repo.next_attempt),
            repo.error or repo.waiting_for,
        )
        for repo in map(RepoView.model_validate, items)
    ]
    table = console.table(("Repo", "Handle", "State", ">Records", "Next attempt", "Note"), rows)
    to.answer(items, table if rows else "No repo fits.", *remote.cut_short(len(rows), limit))
