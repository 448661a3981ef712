"""A way to answer a job has failed: the next one, or the job's end with what the failures show.

Some servers answer 500 or 400 for a repo that is inactive or gone. When every way has failed so,
the host is asked for the repo's status, and then about another of its repos.
"""

from streams.atproto.errors import Fault
from streams.hosts.context import HostsContext
from streams.hosts.crawl.parse import Unparsable, read_page, repo_entry
from streams.hosts.jobs import handlers
from streams.hosts.model import queue
from streams.hosts.model.host_state import host_state_of
from streams.hosts.model.methods import Manner, Setback, Way
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Cause
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step

_MAX_DETAIL = 600


def go_on(step: Step, context: HostsContext, host: str, job: Work, way: Way) -> None:
    """Ask in another way. The job keeps its place."""
    job.way, job.url, job.hops, job.timeouts = way, "", 0, 0
    queue.update(step, context, host, job)


def on_setback(
    step: Step,
    context: HostsContext,
    host: str,
    job: Work,
    way: Way,
    setback: Setback,
    *,
    final: bool = False,
) -> None:
    if job.said_empty:
        handlers.send_collections(step, host, job, [])
        return
    if setback.fault and job.wants_records:
        dead_letter(step, job.name, setback.fault, setback.detail)
    if way in job.ways(config_of(step).backfill, ()):
        # A method that is not served says less than whatever went wrong with one that is.
        if setback.cause is Cause.SIGNATURE or set(job.tried.values()) <= {Manner.LACKING}:
            job.cause = setback.cause
        job.detail = "; ".join(filter(None, (job.detail, setback.detail)))[:_MAX_DETAIL]
    job.tried = job.tried | {way: setback.how}
    final |= way is Way.WITNESS  # or the listing that named it would be read again, without end
    following = None if final or _is_hopeless(job, setback) else _next_way(step, host, job)
    if following is None:
        end(step, context, host, job)
    else:
        go_on(step, context, host, job, following)


def on_listing(step: Step, context: HostsContext, host: str, job: Work, body: bytes) -> None:
    """Pick a witness from a page of the host's repos. With none active, the page is enough."""
    try:
        entries, _ = read_page(body, "repos")
    except Unparsable:
        end(step, context, host, job)
        return
    active = [entry.did for entry in map(repo_entry, entries) if entry and entry.active]
    if job.name in active:
        end(step, context, host, job)
    elif active:
        job.witness = active[0]
        go_on(step, context, host, job, Way.WITNESS)
    else:
        end(step, context, host, job, disowned=True)


def end(step: Step, context: HostsContext, host: str, job: Work, *, disowned: bool = False) -> None:
    unserved = job.wants_records and job.tried.get(Way.EXPORT) is Manner.LACKING
    handlers.fail(
        step,
        context,
        host,
        job,
        job.cause,
        job.detail,
        unserved=unserved and Way.RANGES in job.tried and job.cause is not Cause.SIGNATURE,
        disowned=disowned,
    )


def _is_hopeless(job: Work, setback: Setback) -> bool:
    """Whether any other way would meet the same key, the same commit or the same limit."""
    if setback.fault is Fault.TOO_LARGE:
        return job.kind is WorkKind.EXPORT and not job.filter.patterns
    return setback.fault in (Fault.BAD_SIGNATURE, Fault.BAD_KEY, Fault.FUTURE_REV)


def _next_way(step: Step, host: str, job: Work) -> Way | None:
    if job.status_only:
        return None
    lacks = host_state_of(step, host).lacking(step.now)
    ways = job.ways(config_of(step).backfill, lacks)
    manners = set(job.tried.values())
    if Manner.DENYING in manners and Manner.FAILING not in manners and not job.known_active:
        ways += [Way.STATUS, Way.DESCRIBE, Way.LISTING]
    return next((way for way in ways if way not in job.tried), None)
