"""`standpipe status`."""

import sys
from collections.abc import Iterator

from streams.cli.connect import remote
from streams.cli.connect.remote import Remote
from streams.cli.output import console, summary
from streams.cli.output.humanize import counted, due
from streams.gateway.http.schemas import ConfigSummary, DeliveryStatus, InstanceStatus


@remote.command()
def status(to: Remote) -> None:
    """Show whether an instance keeps up, how far its backfill is, and what is failing.

    The exit code is 1 if it is not healthy.
    """
    answer = to.admin.get("/admin/status")
    found = InstanceStatus.model_validate(answer)
    to.answer(answer, console.facts(_facts(found, to.admin.url)))
    sys.exit(0 if found.healthy else 1)


def _facts(found: InstanceStatus, url: str) -> Iterator[tuple[str, object]]:
    health = ("healthy", "green") if found.healthy else ("not healthy", "red")
    if found.healthy and found.problems:
        health = "running, but it needs attention", "red"
    yield "Standpipe", console.text(f"{found.version} at {url}, ") + console.text(*health)
    for problem in summary.problems(found):
        yield "Problem", console.text(problem, "red")
    if found.config:
        yield "Syncing", _scope(found.config)
        yield from found.config.ways.items()
        yield "Paused", ", ".join(found.config.paused)
    if found.backfill:
        yield "Backfill", summary.backfill(found.backfill)
    if totals := found.repos:
        yield "Repos", summary.repos(totals)
        yield "Queues", ", ".join(f"{n:,} {name}" for name, n in totals.queues.items() if n)
        yield "Held frames", f"{totals.held:,}" if totals.held else ""
        yield "Records", f"{totals.records:,}"
        yield "Events", summary.events(totals, found.events_per_second)
    if found.database:
        yield "Database", summary.database(found.database)
    yield "Delivery", _delivery(found.delivery)
    if groups := found.consumer_groups:
        yield from (("Consumer group", summary.group(each)) for each in groups.items)
        yield "", console.text(groups.note, "dim") if groups.note else ""
    for source in found.sources or ():
        again = f", next dial {due(source.next_attempt)}" if source.next_attempt else ""
        yield "Source", f"{source.source}: {summary.source(source)}{again}"
    for host in found.troubled_hosts or ():
        yield (
            "Host",
            console.text(f"{host.host}: {host.state} ({host.reason}). {host.remedy}", "yellow"),
        )


def _scope(config: ConfigSummary) -> str:
    repos = {
        "manual": "repos added by hand",
        "signal": f"repos with {', '.join(config.signals)}",
        "full": "every repo",
        "index": "the collection index of every repo",
    }[config.mode]
    if config.excludes:
        repos += f", less {config.excludes:,} excluded"
    if config.mode == "index":
        return repos
    if config.mode == "signal" and set(config.collections) == set(config.signals):
        return f"{repos}; only those records"
    return f"{repos}; {', '.join(config.collections) or 'every collection'}"


def _delivery(delivery: DeliveryStatus) -> str:
    way = f"/channel, {counted(delivery.sockets, 'socket')}"
    parts = ["webhook" if delivery.mode == "webhook" else way]
    if delivery.unacked:
        parts.append(f"{delivery.unacked:,} unacked")
    if delivery.backlog:
        parts.append(f"about {delivery.backlog:,} waiting")
    return ", ".join(parts)
