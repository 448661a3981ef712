"""`standpipe replay`."""

import time
from contextlib import suppress
from datetime import datetime

import click

from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.errors import UsageError
from streams.cli.settings import loader
from streams.gateway.http.schemas import Replayed, ReplayTarget


@remote.command()
@click.argument(
    "target", type=click.Choice([target.value for target in ReplayTarget]), metavar="TARGET"
)
@click.argument("group", required=False)
@click.option("--since", metavar="TIME", help="An ISO time (UTC by default), or a span such as 2h.")
@click.option("--from-start", is_flag=True, help="From the oldest message that is kept.")
@click.option("--dry-run", is_flag=True, help="Only say how much there is.")
def replay(
    to: Remote, target: str, group: str | None, since: str | None, from_start: bool, dry_run: bool
) -> None:
    """Backfill from topics, not from the network. TARGET is one of:

    \b
      channel, webhook    deliver events again
      group GROUP         rewind a consumer group; stop it first, unless it uses streams.client
      discovered, frames  run that topic through the pipeline again; no event is repeated
    """
    if (since is not None) == from_start:
        raise UsageError("Say how far back with just one of --since TIME and --from-start.")
    if (target == ReplayTarget.GROUP) != (group is not None):
        raise UsageError(
            "A group's id goes after the target `group` only: `replay group my-indexer`."
        )
    to.admin.timeout = None
    moment = None if since is None else moment_of(since, time.time())
    answer = to.admin.post(
        "/admin/replay", target=target, group=group, since=moment, dry_run=dry_run
    )
    done = Replayed.model_validate(answer)
    amount = f"{done.messages:,}" if done.exact else f"up to {done.messages:,}"
    if done.target in (ReplayTarget.DISCOVERED, ReplayTarget.FRAMES):
        line = f"{'Would run' if dry_run else 'Ran'} {amount} messages of {target} through again."
    else:
        name = f"group {group}" if group else f"the {target}"
        line = f"{'Would rewind' if dry_run else 'Rewound'} {name}, with {amount} messages to read."
    to.answer(answer, line)


def moment_of(text: str, now: float) -> float | str:
    """Unix seconds or an ISO time, as the API takes them."""
    if (ago := loader.seconds(text)) is not None:
        return max(0, now - ago)
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip()).isoformat()
    raise UsageError(
        f"--since is wrong: {text[:80]!r} is neither a time nor a span, "
        "such as 2026-05-28T20:00 or 2h."
    )
