"""`standpipe hosts`, `ban` and `unban`."""

import click

from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.output import console
from streams.cli.output.humanize import due, span
from streams.cli.settings import options
from streams.gateway.http.wording import host_remedy
from streams.views.hosts import HostView, ListingView


@remote.command()
@click.option("--troubled", is_flag=True, help="Only those that are banned, paused or refusing.")
@remote.limit_option
def hosts(to: Remote, troubled: bool, limit: int) -> None:
    """List the hosts that are being listed, have work waiting, or are in trouble."""
    items = list(to.admin.items("/admin/hosts", limit, troubled="true" if troubled else None))
    rows = [
        (
            host.host,
            host.state,
            f"{host.jobs:,}",
            "; ".join(map(_listing, host.listings)),
            due(host.until),
            host.reason,
            host_remedy(host),
        )
        for host in map(HostView.model_validate, items)
    ]
    table = console.table(("Host", "State", ">Jobs", "Listings", "Ends", "Why", "What to do"), rows)
    none = "No host is in trouble." if troubled else "Every host is healthy and idle."
    to.answer(items, table if rows else none, *remote.cut_short(len(rows), limit))


def _listing(listing: ListingView) -> str:
    return f"{listing.collection or listing.method} {listing.state} ({listing.listed:,})"


@remote.command()
@click.argument("host")
@click.option(
    "--for", "seconds", type=options.DurationParam(), help="How long, such as 30m; else for good."
)
def ban(to: Remote, host: str, seconds: float | None) -> None:
    """Send no request to HOST. Its repos wait, and are charged no attempts."""
    to.admin.post("/admin/hosts/ban", host=(host := remote.host(host)), seconds=seconds)
    until = f"for {span(seconds)}" if seconds else "until `standpipe unban`"
    to.answer({"host": host, "seconds": seconds}, f"Banned {host} {until}.")


@remote.command()
@click.argument("host")
def unban(to: Remote, host: str) -> None:
    """End the ban of HOST, whatever caused it, and forget what it has refused."""
    to.admin.post("/admin/hosts/unban", host=(host := remote.host(host)))
    to.answer({"host": host}, f"Lifted any ban of {host}.")
