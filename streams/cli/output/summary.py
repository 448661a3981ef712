"""An instance's status in words, for `run` and `status` alike."""

from streams.cli.output.humanize import ago, counted, span
from streams.gateway.http.schemas import Backfill, ConsumerGroup, InstanceStatus
from streams.views.database import DatabaseView
from streams.views.firehose import SourceState, SourceView
from streams.views.repos import RepoTotals

_MOST_SOURCES = 3


def repos(totals: RepoTotals) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in totals.states.items() if count)
    return f"{totals.tracked:,} tracked" + (f" ({states})" if states else "")


def backfill(progress: Backfill) -> str:
    total = progress.synced + progress.waiting + progress.failed
    words = f"{progress.synced:,} of {counted(total, 'repo')} synced"
    for count, state in (progress.waiting, "waiting"), (progress.failed, "failed"):
        if count:
            words += f", {count:,} {state}"
    if progress.remaining and progress.eta_seconds is not None:
        words += f", about {span(progress.eta_seconds)} left"
    return words + (", still listing" if progress.listing else "")


def events(totals: RepoTotals, rate: float | None) -> str:
    return f"{totals.events:,}" + ("" if rate is None else f" ({rate:,.0f} a second)")


def source(view: SourceView) -> str:
    if view.state is not SourceState.CONNECTED:
        return f"{view.state} ({view.last_error})" if view.last_error else view.state
    return "connected" if view.lag_seconds is None else f"{span(view.lag_seconds)} behind"


def problems(status: InstanceStatus) -> list[str]:
    """Each with since when it holds, and what to do."""
    if not status.problem_details:  # a gateway of an earlier release
        return status.problems
    return [
        f"{sentence} It began {ago(problem.since)}. {problem.remedy}"
        for sentence, problem in zip(status.problems, status.problem_details, strict=True)
    ]


def followed(status: InstanceStatus) -> list[SourceView]:
    """The first few of the sources that live changes should come from."""
    unused = SourceState.STANDBY, SourceState.LISTING_ONLY
    return [view for view in status.sources or () if view.state not in unused][:_MOST_SOURCES]


def group(view: ConsumerGroup) -> str:
    if not view.lag_events:
        return f"{view.group}: up to date"
    events = counted(view.lag_events, "event")
    return f"{view.group}: about {events} and {span(view.lag_seconds)} behind"


def database(view: DatabaseView) -> str:
    behind = f", about {counted(view.lag_events, 'event')} to write" if view.lag_events else ""
    return f"{view.name}: {view.state.replace('-', ' ')}{behind}"


def line(status: InstanceStatus) -> str:
    """All that matters, for a log."""
    parts = list(status.problems)
    if status.backfill:
        parts.append(backfill(status.backfill))
    if status.repos:
        parts.append(f"records {status.repos.records:,}")
        parts.append(f"events {events(status.repos, status.events_per_second)}")
    parts += [f"{view.source} {source(view)}" for view in followed(status)]
    if status.database:
        parts.append(f"database {database(status.database)}")
    if status.troubled_hosts:
        parts.append(f"{counted(len(status.troubled_hosts), 'host')} in trouble")
    return "; ".join(parts)
