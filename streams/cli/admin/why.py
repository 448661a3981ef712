"""`standpipe why`."""

from collections.abc import Iterator
from urllib.parse import quote

import click
from rich.console import RenderableType

from streams.atproto import addresses
from streams.cli.admin.dead_letters import letter_table
from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.output import console
from streams.cli.output.humanize import clock, due
from streams.cli.settings import accounts
from streams.gateway.http.schemas import Why


@remote.command(more=remote.RESOLVING)
@click.argument("name", metavar="ACCOUNT-OR-RECORD")
def why(to: Remote, name: str) -> None:
    """Explain a repo, or why a record is missing.

    For a DID or a handle: the repo's state, what it waits for, its last error and its history.
    For an AT URI, also whether the record is in the topic, and if not, why. The web address of a
    profile or a post works too.
    """
    subject = addresses.subject(name)
    account, slash, path = subject.removeprefix("at://").partition("/")
    if not subject.startswith("at://"):
        account, slash, path = subject, "", ""
    subject = accounts.account(account, "The argument") + slash + path
    answer = to.admin.get("/admin/why/" + quote(subject, safe=""))
    found = Why.model_validate(answer)
    parts: list[RenderableType] = [console.text(found.summary, "bold"), ""]
    parts.append(console.facts(_facts(found)))
    if found.repo.transitions:
        rows = [(clock(each.at), each.state, each.why) for each in found.repo.transitions]
        parts += ["", console.table(("When", "Became", "Because"), rows)]
    if found.dead_letters:
        parts += ["", letter_table(found.dead_letters)]
    to.answer(answer, *parts)


def _facts(found: Why) -> Iterator[tuple[str, object]]:
    repo = found.repo
    yield "Record", found.record.uri if found.record else ""
    yield "Repo", repo.did
    yield "Handle", repo.handle
    yield "State", repo.state + (", added by hand" if repo.by_hand else "")
    yield "Account", repo.status
    yield "PDS", repo.pds
    if found.host and found.host.reason:
        ends = f", ends {due(found.host.until)}" if found.host.until else ""
        yield "Its PDS is", f"{found.host.state} ({found.host.reason}){ends}"
    yield "Rev", repo.rev
    yield "Records", f"{repo.records:,}"
    yield "Held frames", repo.held or ""
    yield "Waiting for", repo.waiting_for
    for job in found.jobs:
        yield "Request", f"{job.kind}, {job.priority} priority: {job.waiting_for}"
    yield "Resync for", repo.resync_reason
    yield "Last error", repo.error
    yield "Attempts", repo.attempts or ""
    yield "Next attempt", due(repo.next_attempt)
