"""Bans: releasing a host's work, probing it, and telling its faults from a repo's.

A request that fails in a way that bans its host becomes a suspect. If a suspect fails again,
nothing is banned: it is set aside, the host is probed at once, and the probe says who is at fault.
"""

import logging

from streams import metrics
from streams.hosts.context import BATCH, HostsContext
from streams.hosts.crawl import listings, sources
from streams.hosts.jobs import fallback, handlers, refusals
from streams.hosts.model import queue
from streams.hosts.model.host_state import (
    FOREVER,
    HOST_STATES,
    HostState,
    host_state_of,
    save,
    why_banned,
)
from streams.hosts.model.methods import failing
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.messages import Ban, Cause, HostBack, Priority, Unban
from streams.net.throttle import lift
from streams.net.urls import xrpc
from streams.runtime.api.rows import SEP
from streams.runtime.api.step import Step
from streams.runtime.api.timers import Timer
from streams.views.hosts import ListingState

log = logging.getLogger(__name__)

RELEASE = Timer("release")
# A request is a suspect for as long as it has this timer; nothing happens when it fires.
SUSPECT = Timer("suspect")
_CUT = "cut"
# Seconds of failing after which a host counts as offline.
_PATIENCE, _PATIENCE_ONCE_LISTED = 1800, 86400


def on_ban(step: Step, context: HostsContext, ban: Ban) -> None:
    host, state = ban.host, host_state_of(step, ban.host)
    seconds = FOREVER if ban.seconds is None else max(ban.seconds, 0)
    state.by_hand_until = min(step.now + seconds, FOREVER)
    save(step, context, host, state)
    step.count(metrics.BANS, "by-hand")
    step.after_commit(lambda: log.info("%s is banned by hand", host))
    _drop_probe(step, context, host)
    release(step, context, host)


def on_unban(step: Step, context: HostsContext, unban: Unban) -> None:
    host, state = unban.host, host_state_of(step, unban.host)
    was_banned = state.banned
    lift(state)
    state.by_hand_until = 0
    save(step, context, host, state)
    if was_banned:
        announce_return(step, context, host)
    refusals.clear(step, context, host)


def begin_ban(step: Step, context: HostsContext, host: str, state: HostState, detail: str) -> None:
    """Act on a ban that the throttle has just begun or renewed."""
    step.count(metrics.BANS, state.cause)
    _judge_offline(step, context, host, state)
    level = logging.INFO if state.bans == 1 and not state.offline else logging.DEBUG
    seconds = state.banned_until - step.now
    step.after_commit(lambda: log.log(level, "%s is banned for %.0f s: %s", host, seconds, detail))
    _drop_probe(step, context, host)
    release(step, context, host)


def announce_return(step: Step, context: HostsContext, host: str) -> None:
    step.broadcast("repos-commands", HostBack(host=host).encode())
    listings.resume(step, context, host, RELEASE, ListingState.BANNED)
    step.after_commit(lambda: log.info("%s is no longer banned", host))


def release(step: Step, context: HostsContext, host: str) -> None:
    """Hand back a banned host's work, waiting or running, a batch at a time."""
    held = [
        job
        for lane in (Lane.AWAITING_PROBE, *queue.JOB_LANES)
        for job in queue.first(step, host, lane, BATCH)
        if not context.listener.has_fetched(host, job.subject)
    ]
    if held and (blocked := why_banned(step, context, host)):
        for job in held:
            handlers.fail(step, context, host, job, *blocked)
            if step.full:
                break
        RELEASE.set(step, host, step.now)


def on_release_timer(step: Step, context: HostsContext, host: str) -> None:
    """Go on with what the beginning or the end of a ban had no room for."""
    if host_state_of(step, host).banned:
        release(step, context, host)
    else:
        listings.resume(step, context, host, RELEASE, ListingState.BANNED)


def review(step: Step, context: HostsContext, host: str) -> None:
    """A ban has run out, or a healthy host's row has no more to say."""
    state = HOST_STATES.get(step, host)
    if state is None:
        return
    if state.by_hand_until:
        state.by_hand_until = 0
        save(step, context, host, state)
        if not state.banned:
            announce_return(step, context, host)
    elif not state.banned_until:
        save(step, context, host, state)
    elif _abandoned(step, context, state):
        save(step, context, host, HostState())
    else:
        _queue_probe(step, context, host)


def suspect(step: Step, context: HostsContext, host: str, job: Work) -> None:
    # Long enough to span the wait between a failed repo's attempts.
    until = step.now + 2 * context.settings.failed_retry_delay
    SUSPECT.set(step, host + SEP + job.subject, until)


def is_suspect(step: Step, host: str, job: Work) -> bool:
    return SUSPECT.due(step, host + SEP + job.subject) is not None


def clear_suspect(step: Step, host: str, job: Work) -> None:
    SUSPECT.clear(step, host + SEP + job.subject)


def is_cut_again(step: Step, context: HostsContext, host: str, job: Work) -> bool:
    """Note that an export was cut short, and say whether its last attempt was too."""
    name = SEP.join((host, _CUT, job.name))
    again = SUSPECT.due(step, name) is not None
    SUSPECT.set(step, name, step.now + 2 * context.settings.failed_retry_delay)
    return again


def forget_cut(step: Step, host: str, job: Work) -> None:
    SUSPECT.clear(step, SEP.join((host, _CUT, job.name)))


def await_probe(step: Step, context: HostsContext, host: str, job: Work, detail: str) -> None:
    """Set aside a request that keeps failing, until a probe shows whether the host is well."""
    suspect(step, context, host, job)
    job.error = detail
    queue.update(step, context, host, job, Lane.AWAITING_PROBE)
    _queue_probe(step, context, host)


def on_probe_answered(step: Step, context: HostsContext, host: str, probe: Work) -> None:
    queue.remove(step, host, probe)
    for job in queue.first(step, host, Lane.AWAITING_PROBE, BATCH):
        detail = f"{job.error}, while {host} answers other requests"
        if job.way is None:
            handlers.fail(step, context, host, job, Cause.OTHER, detail)
        else:
            fallback.on_setback(step, context, host, job, job.way, failing(Cause.OTHER, detail))
        if step.full:
            break
    if queue.first(step, host, Lane.AWAITING_PROBE, 1):
        _queue_probe(step, context, host)


def _judge_offline(step: Step, context: HostsContext, host: str, state: HostState) -> None:
    """Decide whether a banned host is in trouble or just gone. A source is never just gone."""
    said_offline = sources.said_offline(step, host)
    has_answered = any(each.passes or each.pages for each in listings.listings_of(step, host))
    patience = 0 if said_offline else _PATIENCE_ONCE_LISTED if has_answered else _PATIENCE
    state.dead = not sources.is_chosen(step, host) and step.now - state.banned_since >= patience
    if said_offline and not has_answered:  # the relay will say when it is back
        state.banned_until = step.now + context.settings.dead_ban_max_delay
    save(step, context, host, state)


def _abandoned(step: Step, context: HostsContext, state: HostState) -> bool:
    """Whether nothing has asked for a banned host for longer than anything would wait."""
    settings = context.settings
    longest = max(settings.dead_ban_max_delay, settings.ban_max_delay)
    return step.now - max(state.wanted_at, state.banned_since) > 3 * longest


def _queue_probe(step: Step, context: HostsContext, host: str) -> None:
    if queue.find(step, host, WorkKind.PROBE, "") is None:
        # A proxy may fail `_health` alone, so every other probe of a lasting ban asks for more.
        bans = host_state_of(step, host).bans
        url = xrpc(host, "_health" if bans < 2 or bans % 2 else "com.atproto.server.describeServer")
        probe = Work(kind=WorkKind.PROBE, priority=Priority.REPAIR, queued_at=step.now, url=url)
        queue.add(step, context, host, probe)


def _drop_probe(step: Step, context: HostsContext, host: str) -> None:
    if probe := queue.find(step, host, WorkKind.PROBE, ""):
        queue.withdraw(step, context, host, probe)
