"""What a host refuses to show us, and the end of that: by time, by hand or by a new grant."""

import logging

from streams import metrics
from streams.hosts.context import BATCH, HostsContext
from streams.hosts.crawl import listings
from streams.hosts.jobs import handlers
from streams.hosts.model import queue
from streams.hosts.model.host_state import (
    REFUSAL_COUNTS,
    REFUSALS,
    REJECTED_GRANTS,
    Refusal,
    RejectedGrant,
)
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
    # The earliest is kept: refusals made under it must go even if the next grant is refused too.
    if REJECTED_GRANTS.get(step, host) is None:
        REJECTED_GRANTS.put(step, host, RejectedGrant(fingerprint=fingerprint))


def refuse(step: Step, context: HostsContext, host: str, job: Work, said: str) -> None:
    """Answer a refused job, and every other that waits for the same resource, and note it."""
    resource = job.resource
    detail = f"{host} refuses {resource}: {said}"
    until = step.now + context.settings.refusal_delay
    step.count(metrics.REFUSALS, "listing" if job.kind is WorkKind.PAGE else "repo")
    step.after_commit(lambda: log.warning("%s", detail))
    handlers.fail(step, context, host, job, Cause.REFUSED, detail, until)
    if job.via:
        return  # it carried no grant, so it says nothing of what we may ask directly
    for kind in queue.JOB_KINDS:
        if other := queue.find(step, host, kind, resource):
            handlers.fail(step, context, host, other, Cause.REFUSED, detail, until)
    name = host + SEP + resource
    if REFUSALS.get(step, name) is None:
        REFUSAL_COUNTS.add(step, host, 1)
    REFUSALS.put(step, name, Refusal(detail=detail, until=until))
    EXPIRE.set(step, name, until)


def expire(step: Step, _context: HostsContext, name: str) -> None:
    host = name.partition(SEP)[0]
    REFUSALS.delete(step, name)
    EXPIRE.clear(step, name)
    if not REFUSAL_COUNTS.add(step, host, -1):
        REJECTED_GRANTS.delete(step, host)


def clear(step: Step, context: HostsContext, host: str) -> None:
    """Remove a host's refusals, a batch at a time, and then let all that waited try again."""
    REJECTED_GRANTS.delete(step, host)
    names = REFUSALS.names(step, host + SEP, limit=BATCH)
    for name in names:
        expire(step, context, name)
    if REFUSAL_COUNTS.get(step, host):
        CLEAR.set(step, host, step.now)
        return
    if names:
        step.broadcast("repos-commands", HostBack(host=host).encode())
        step.after_commit(lambda: log.info("What %s refused will be asked for again", host))
    # A 401 for an optional method reads as "not served", but may have been for want of a grant.
    listings.resume(step, context, host, CLEAR, ListingState.REFUSED, ListingState.NOT_SERVED)
