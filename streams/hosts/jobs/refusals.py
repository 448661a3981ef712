"""Marks for what a host will not show us, and their end: by time, by hand or by a new grant."""

import logging

from streams import metrics
from streams.hosts.context import BATCH, HostsContext
from streams.hosts.crawl import listings
from streams.hosts.jobs import handlers
from streams.hosts.model import queue
from streams.hosts.model.host_state import MARK_COUNTS, MARKS, SPENT_GRANTS, Refusal, SpentGrant
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Cause, HostBack
from streams.runtime.api.rows import SEP
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.views.hosts import ListingState

log = logging.getLogger(__name__)

EXPIRE = Timer("expire-refusal")
CLEAR = Timer("clear-refusals")


def note_grant(step: Step, host: str, fingerprint: str) -> None:
    # The earliest is kept: marks made under it must go even if the next grant is refused too.
    if SPENT_GRANTS.get(step, host) is None:
        SPENT_GRANTS.put(step, host, SpentGrant(fingerprint=fingerprint))


def refuse(step: Step, context: HostsContext, host: str, job: Work, said: str) -> None:
    """Answer a refused job, and every other that waits for the same resource, and mark it."""
    resource = job.resource
    detail = f"{host} refuses {resource}: {said}"
    until = step.now + context.settings.refusal_delay
    step.count(metrics.REFUSALS, "listing" if job.kind is WorkKind.PAGE else "repo")
    step.after_commit(lambda: log.warning("%s", detail))
    handlers.fail(step, context, host, job, Cause.REFUSED, detail, until)
    if job.via:
        return  # it carried no grant, so it says nothing of what we may ask directly
    for kind in (WorkKind.DESCRIBE, WorkKind.HEAD, WorkKind.EXPORT):
        if other := queue.find(step, host, kind, resource):
            handlers.fail(step, context, host, other, Cause.REFUSED, detail, until)
    name = host + SEP + resource
    if MARKS.get(step, name) is None:
        MARK_COUNTS.add(step, host, 1)
    MARKS.put(step, name, Refusal(detail=detail, until=until))
    EXPIRE.set(step, name, until)


def expire(step: Step, _context: HostsContext, name: str) -> None:
    host = name.partition(SEP)[0]
    MARKS.delete(step, name)
    EXPIRE.clear(step, name)
    if not MARK_COUNTS.add(step, host, -1):
        SPENT_GRANTS.delete(step, host)


def clear(step: Step, context: HostsContext, host: str) -> None:
    """Remove a host's marks, a batch at a time, and then let all that waited try again."""
    SPENT_GRANTS.delete(step, host)
    names = MARKS.names(step, host + SEP, limit=BATCH)
    for name in names:
        expire(step, context, name)
    if MARK_COUNTS.get(step, host):
        CLEAR.set(step, host, step.now)
        return
    if names:
        step.broadcast("repos-commands", HostBack(host=host).encode())
        step.after_commit(lambda: log.info("What %s refused will be asked for again", host))
    # A 401 for an optional method reads as "not served", but may have been for want of a grant.
    listings.resume(step, context, host, ListingState.REFUSED, ListingState.NOT_SERVED)
