"""An instance's status in words, for `run` and `status` alike."""

from streams.cli.output.humanize import counted, span
from streams.gateway.http.schemas import Backfill, InstanceStatus
from streams.views.firehose import SourceState, SourceView
from streams.views.repos import RepoTotals


def repos(totals: RepoTotals) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in totals.states.items() if count)
    return f"{totals.tracked:,} tracked" + (f" ({states})" if states else "")


def backfill(progress: Backfill) -> str:
    total = progress.done + progress.remaining
    words = f"{progress.done:,} of {counted(total, 'repo')}"
    if progress.remaining and progress.eta_seconds is not None:
        words += f", about {span(progress.eta_seconds)} left"
    return words + (", still listing" if progress.listing else "")


def events(totals: RepoTotals, rate: float | None) -> str:
    return f"{totals.events:,}" + ("" if rate is None else f" ({rate:,.0f} a second)")


def source(view: SourceView) -> str:
    if view.state is not SourceState.CONNECTED:
        return f"{view.state} ({view.last_error})" if view.last_error else view.state
    return "connected" if view.lag_seconds is None else f"{span(view.lag_seconds)} behind"


def line(status: InstanceStatus) -> str:
    """All that matters, for a log."""
    parts = list(status.problems)
    if status.backfill:
        parts.append(f"synced {backfill(status.backfill)}")
    if status.repos:
        parts.append(f"records {status.repos.records:,}")
        parts.append(f"events {events(status.repos, status.events_per_second)}")
    parts += [f"{view.source} {source(view)}" for view in (status.sources or [])[:3]]
    if status.troubled_hosts:
        parts.append(f"{counted(len(status.troubled_hosts), 'host')} in trouble")
    return "; ".join(parts)
