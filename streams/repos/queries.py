"""Read-only answers about a partition's repos, and its gauges."""

from collections.abc import Iterator, Mapping
from typing import Any

from streams import metrics
from streams.messages import INVALID_HANDLE, Cause, JobKind
from streams.repos.lifecycle.problems import problems
from streams.repos.lifecycle.requests import WantedJob, wanted_jobs, wants_lookup
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import REPOS, Repo
from streams.repos.tables import indexes, records
from streams.repos.tables.collections import repos_with
from streams.runtime.api.config import stored_config
from streams.runtime.api.role import GaugeSample, Query
from streams.runtime.api.rows import SEP, unstamp
from streams.runtime.api.step import Table
from streams.views.pages import PartitionPage
from streams.views.repos import (
    CollectionRequest,
    ListRequest,
    RecordRequest,
    RecordView,
    RepoTotals,
    RepoView,
    State,
    Transition,
)

_QUEUES = ("resync", "retry", "held")


def one_repo(table: Table, params: Mapping[str, Any]) -> RepoView | None:
    repo = REPOS.get(table, str(params.get("did")))
    return None if repo is None else _view(table, repo)


def by_handle(table: Table, params: Mapping[str, Any]) -> RepoView | None:
    handle = str(params.get("handle")).lower()
    names = indexes.LISTS.names(table, f"handle{SEP}{handle}{SEP}", limit=1)
    if not names or handle == INVALID_HANDLE:
        return None
    return one_repo(table, {"did": names[0].rpartition(SEP)[2]})


def list_repos(table: Table, params: Mapping[str, Any]) -> PartitionPage[RepoView]:
    request = ListRequest.model_validate(params)
    names = indexes.names_in(table, request.list, request.after, request.limit + 1)
    page = names[: request.limit]
    repos = (REPOS.get(table, name.rpartition(SEP)[2]) for name in page)
    return PartitionPage(
        items=[_view(table, repo) for repo in repos if repo is not None],
        cursor=page[-1] if len(names) > len(page) else None,
    )


def by_collection(table: Table, params: Mapping[str, Any]) -> PartitionPage[str]:
    request = CollectionRequest.model_validate(params)
    dids = repos_with(table, request.collections, request.after, request.limit + 1)
    page = dids[: request.limit]
    return PartitionPage(items=page, cursor=page[-1] if len(dids) > len(page) else None)


def one_record(table: Table, params: Mapping[str, Any]) -> RecordView:
    request = RecordRequest.model_validate(params)
    return RecordView(indexed=records.find(table, request.did, request.path) is not None)


def totals(table: Table, _params: Mapping[str, Any]) -> RepoTotals:
    counts = indexes.TOTALS.all(table)
    return RepoTotals(
        states={state: counts.get(f"list {state}", 0) for state in State},
        tracked=counts.get("list tracked", 0),
        records=counts.get("records", 0),
        held=counts.get("held", 0),
        queues={name: counts.get(f"list {name}", 0) for name in _QUEUES},
        events=counts.get("events", 0),
        config_version=stored_config(table).version,
    )


QUERIES: dict[str, Query] = {
    "repo": one_repo,
    "handle": by_handle,
    "list": list_repos,
    "collection": by_collection,
    "record": one_record,
    "totals": totals,
    "problems": problems,
}


def gauges(table: Table, now: float) -> Iterator[GaugeSample]:
    counts = totals(table, {})
    yield GaugeSample(metrics.RECORDS, counts.records)
    yield GaugeSample(metrics.HELD, counts.held)
    for state, count in counts.states.items():
        yield GaugeSample(metrics.REPOS, count, (state,))
    for queue, depth in counts.queues.items():
        oldest = indexes.LISTS.names(table, queue + SEP, limit=1) if depth else []
        age = now - unstamp(oldest[0].split(SEP)[1]) if oldest else 0
        yield GaugeSample(metrics.QUEUE_DEPTH, depth, (queue,))
        yield GaugeSample(metrics.QUEUE_AGE, age, (queue,))


def _view(table: Table, repo: Repo) -> RepoView:
    retry, waits = repo.retry, list(_waits(repo))
    return RepoView(
        did=repo.did,
        state=repo.shown_state,
        tracked=repo.tracked,
        by_hand=repo.pinned,
        active=not repo.inactive,
        status=repo.status or HostingStatus.ACTIVE,
        handle=repo.handle,
        pds=repo.host,
        rev=repo.rev,
        commit=repo.commit,
        records=repo.records,
        held=repo.held,
        resync_reason=(repo.resync and repo.resync.reason) or "",
        attempts=retry.attempts if retry else 0,
        error=retry.error if retry else "",
        history_until=repo.history_until if repo.tracked and repo.no_backfill else "",
        cause=retry.cause if retry else "",
        waiting_for="; ".join(waits),
        next_attempt=repo.wake if waits else None,
        transitions=[
            Transition(at=each.at, state=each.state, why=each.reason)
            for each in indexes.history_of(table, repo)
        ],
        caveats=list(_caveats(repo)) if repo.tracked else [],
        synced_rev=_synced_rev(repo),
        key=repo.key,
    )


def _synced_rev(repo: Repo) -> str:
    if not repo.tracked or (repo.history_until and not (repo.live_only or repo.no_backfill)):
        return ""
    return repo.rev if repo.has_copy else min(repo.rev, repo.max_rev)


def _waits(repo: Repo) -> Iterator[str]:
    if repo.purging:
        yield "its records to be deleted from the topic"
    if repo.draining:
        yield "its held frames to be applied"
    if repo.lookup:
        yield "its DID to be resolved"
    elif wants_lookup(repo):
        yield "another attempt to resolve its DID"
    if job := repo.job:
        yield f"{_job_name(repo, job.kind)} from {job.host}"
    elif wanted := next(wanted_jobs(repo), None):
        yield _wait_for(repo, wanted)


def _wait_for(repo: Repo, wanted: WantedJob) -> str:
    name, retry = _job_name(repo, wanted.kind), repo.job_retry
    if retry is None or wanted.aside or not retry.concerns(wanted.kind):
        return f"its turn for {name}"
    if retry.host:
        trouble = "refusal" if retry.cause is Cause.REFUSED else "ban"
        return f"the {trouble} of {retry.host} to end"
    return f"another attempt at {name}"


def _job_name(repo: Repo, kind: JobKind) -> str:
    return {
        JobKind.DESCRIBE: "a list of its collections" if repo.tracked else "a signal check",
        JobKind.HEAD: "a head check",
        JobKind.EXPORT: "an export",
        JobKind.RANGE: "the records that hints named",
    }[kind]


def _caveats(repo: Repo) -> Iterator[str]:
    if repo.skips_history:
        yield "Its history is not fetched, by --backfill none." + (
            " No commit of it has been seen yet." if repo.unchained else ""
        )
    if repo.live_only and repo.skips_history:
        yield f"A gap cannot be repaired, because {repo.host} does not hand the repo over."
    elif repo.live_only:
        what = "Some of its history" if repo.export_id else "Its history"
        yield (
            f"{what} is missing, because {repo.host} does not hand it over. "
            "Live changes are delivered, and the history is asked for again."
        )
    if repo.damage:
        yield f"Its PDS has lost part of it: {repo.damage.rstrip('.')}. The rest is delivered."
    if repo.unproven:
        yield (
            "A commit came without its old values, so it is not proven that no change was left "
            "out. The next sweep reads the repo again."
        )
    if repo.withheld and repo.inactive:
        relays = " and ".join(sorted(repo.takedowns))
        yield f"Its PDS serves it, but {relays} has taken it down. See --ignore-relay-takedowns."
