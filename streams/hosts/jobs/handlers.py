"""Jobs arriving, being withdrawn, moving with a redirect, and ending without an answer."""

from streams import metrics
from streams.hosts.context import HostsContext
from streams.hosts.crawl import pages
from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import why_blocked
from streams.hosts.model.messages import PageFetched, Redirected
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Cancel, Cause, Described, Hurry, Job, JobFailed, Priority
from streams.net.client import MAX_REDIRECTS
from streams.net.urls import host_of
from streams.runtime.api.rows import SEP, Row, Rows
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer

_MAX_URL = 8192


class Forward(Row):
    """Where a redirect took a job, so that a `Cancel` or a `Hurry` can follow it."""

    id: int
    to: str
    priority: Priority


FORWARDS = Rows("forward", Forward)
FORGET_FORWARD = Timer("forget-forward")


def on_job(step: Step, context: HostsContext, job: Job) -> None:
    kind = WorkKind(job.kind)
    forward = FORWARDS.get(step, _forward_name(job))
    if forward and forward.id != job.id:
        _pass_on(step, Cancel(host=job.host, did=job.did, kind=job.kind, id=forward.id))
    old = queue.find(step, job.host, kind, job.did)
    if old and old.id == job.id:
        return
    new = Work(
        kind=kind,
        name=job.did,
        id=job.id,
        priority=job.priority,
        queued_at=step.now,
        key=job.key,
        filter=job.filter,
        paths=sorted(set(job.paths)),
        status_only=job.status_only and kind is WorkKind.HEAD,
    )
    _admit(step, context, job.host, new, old)


def on_redirected(step: Step, context: HostsContext, message: Redirected) -> None:
    new = message.work
    old = queue.find(step, message.host, new.kind, new.name)
    if old is None or old.id < new.id:
        _admit(step, context, message.host, new, old)


def on_hurry(step: Step, context: HostsContext, message: Hurry) -> None:
    found = queue.find(step, message.host, WorkKind(message.kind), message.did)
    if found is None or found.id != message.id:
        _pass_on(step, message)
    elif message.priority < found.priority:
        found.priority = message.priority
        queue.update(step, context, message.host, found)
    elif message.priority is Priority.HAND:  # which it has already, so a writer waits for it
        context.awaited.add(found.name, found.id)
        queue.commit_soon_if_awaited(step, context, found)


def on_cancel(step: Step, context: HostsContext, message: Cancel) -> None:
    found = queue.find(step, message.host, WorkKind(message.kind), message.did)
    if found is None or found.id != message.id:
        _pass_on(step, message)
    else:
        queue.withdraw(step, context, message.host, found)
        step.count(metrics.JOBS, found.kind, "cancelled")


def redirect(step: Step, context: HostsContext, attempt: Attempt, job: Work, url: str) -> None:
    """Move queued work to the host that `url` names, to wait its turn there."""
    host, asked, target = attempt.host, attempt.url, host_of(url)
    job.way = attempt.way
    if target is None or len(url) > _MAX_URL:
        fail(step, context, host, job, Cause.OTHER, f"{host} redirects to an unusable address")
    elif job.hops >= MAX_REDIRECTS:
        fail(step, context, host, job, Cause.OTHER, f"over {MAX_REDIRECTS} redirects")
    elif host.startswith("https:") and not target.startswith("https:"):
        fail(step, context, host, job, Cause.OTHER, f"{host} redirects away from HTTPS")
    elif target == host:
        job.url, job.hops = url, job.hops + 1
        queue.update(step, context, host, job)
    else:
        queue.remove(step, host, job)
        job.url, job.via, job.hops, job.timeouts = url, asked, job.hops + 1, 0
        step.send("jobs", target, Redirected(host=target, work=job).encode())
        if job.kind is not WorkKind.PAGE:  # a listing just ignores a page that it has given up
            name = host + SEP + job.subject
            FORWARDS.put(step, name, Forward(id=job.id, to=target, priority=job.priority))
            # If the job takes longer, its asker sends it again, which renews this.
            FORGET_FORWARD.set(step, name, step.now + 2 * context.settings.request_deadline)


def fail(
    step: Step,
    context: HostsContext,
    host: str,
    job: Work,
    cause: Cause,
    detail: str,
    retry_at: float = 0,
    *,
    unserved: bool = False,
    disowned: bool = False,
) -> None:
    """Take work out of the queue, and tell whoever asked for it why."""
    queue.withdraw(step, context, host, job)
    _report(step, context, job, cause, detail, retry_at, unserved=unserved, disowned=disowned)


def send_collections(step: Step, host: str, job: Work, collections: list[str]) -> None:
    queue.remove(step, host, job)
    described = Described(did=job.name, job=job.id, collections=collections)
    step.send("signals", job.name, described.encode())
    step.count(metrics.JOBS, job.kind, "done")


def deliver_page(step: Step, context: HostsContext, page: PageFetched) -> None:
    if step.owns("jobs", page.host):
        pages.on_fetched(step, context, page)
    else:
        step.send("jobs", page.host, page.encode())


def fetched(job: Work, at: float) -> PageFetched:
    """An answer to a request for a page, for the caller to fill in."""
    return PageFetched(host=job.name.partition(SEP)[0], key=job.name, id=job.id, at=at)


def _admit(step: Step, context: HostsContext, host: str, new: Work, old: Work | None) -> None:
    queue.commit_soon_if_awaited(step, context, new)
    blocked = why_blocked(step, context, host, new.resource)
    if blocked is None:
        queue.add(step, context, host, new)
        return
    if old:
        queue.withdraw(step, context, host, old)
    _report(step, context, new, *blocked)


def _report(
    step: Step,
    context: HostsContext,
    job: Work,
    cause: Cause,
    detail: str,
    retry_at: float,
    *,
    unserved: bool = False,
    disowned: bool = False,
) -> None:
    queue.commit_soon_if_awaited(step, context, job)
    if job.kind is WorkKind.PAGE:
        page = fetched(job, step.now)
        page.cause, page.detail, page.retry_at = cause, detail, retry_at
        deliver_page(step, context, page)
        return
    if cause is Cause.HOST and job.priority is Priority.BULK and not job.via:
        # `HostBack` wakes them, so a dead host's thousands need not return after each short ban.
        retry_at = max(retry_at, step.now + context.settings.ban_max_delay)
    failed = JobFailed(
        did=job.name,
        job=job.id,
        cause=cause,
        detail=detail,
        retry_at=retry_at,
        unserved=unserved,
        disowned=disowned,
    )
    step.send("retries", job.name, failed.encode())
    step.count(metrics.JOBS, job.kind, cause)


def _pass_on(step: Step, message: Cancel | Hurry) -> None:
    name = _forward_name(message)
    forward = FORWARDS.get(step, name)
    if forward is None or forward.id != message.id:
        return
    # Each message changes the forward that it follows, so none can go round a circle of them.
    if isinstance(message, Cancel):
        FORWARDS.delete(step, name)
        FORGET_FORWARD.clear(step, name)
    elif message.priority < forward.priority:
        forward.priority = message.priority
        FORWARDS.put(step, name, forward)
    else:
        return
    step.send("jobs", forward.to, message.model_copy(update={"host": forward.to}).encode())


def _forward_name(message: Job | Cancel | Hurry) -> str:
    return SEP.join((message.host, message.kind, message.did))
