"""What a request's outcome means: first for its host, then for the work that it was made for."""

import logging

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.atproto.errors import Fault
from streams.hosts.context import HostsContext
from streams.hosts.crawl import pages, sources
from streams.hosts.crawl.parse import Unparsable
from streams.hosts.jobs import answers, bans, fallback, handlers, refusals
from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import REVIEW, host_state_of, note_lacks, save
from streams.hosts.model.methods import Manner, Way, failing, inactive_status, setback_of
from streams.hosts.model.queue import Lane, Work, WorkKind
from streams.hosts.model.range_read import RangeRead
from streams.messages import Cause
from streams.net import throttle
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.proxies import is_proxy_fault
from streams.net.throttle import Verdict
from streams.runtime.api.step import Step

log = logging.getLogger(__name__)


def on_outcome(
    step: Step, context: HostsContext, attempt: Attempt, outcome: Outcome, ended: float
) -> bool:
    """Record the end of a request. True means that wanted records are at hand: verify them.

    Work that is left in the queue is asked for again as soon as its host allows.
    """
    host = attempt.host
    label = outcome.kind.value if isinstance(outcome, Failure) else _status_label(outcome.status)
    step.count(metrics.REQUESTS, attempt.method, label)
    for method, status in attempt.earlier:
        step.count(metrics.REQUESTS, method, _status_label(status))
    if is_proxy_fault(outcome):
        return False  # no news of the host, and the work keeps its place
    queue.commit_soon_if_awaited(step, context, attempt.work)
    verdict = _update_throttle(step, context, attempt, outcome, ended)
    job = queue.current(step, host, attempt.work)
    if job is None or verdict in (Verdict.PAUSED, Verdict.BANNED):
        return False
    if verdict is Verdict.AGAIN:
        job.way = attempt.way
        _try_again(step, context, host, job, outcome)
    elif job.kind is WorkKind.PROBE:
        bans.on_probe_answered(step, context, host, job)
    else:
        return _on_own_outcome(step, context, attempt, job, outcome, ended)
    return False


def give_up(step: Step, context: HostsContext, attempt: Attempt, detail: str) -> None:
    """End a job that broke something of ours, so that it is not tried again without a pause."""
    job = queue.current(step, attempt.host, attempt.work)
    if job is None:
        return
    if job.kind is WorkKind.PROBE:
        queue.remove(step, attempt.host, job)
        REVIEW.set(step, attempt.host, step.now + context.settings.ban_delay)
    else:
        handlers.fail(step, context, attempt.host, job, Cause.OTHER, detail)


def _update_throttle(
    step: Step, context: HostsContext, attempt: Attempt, outcome: Outcome, ended: float
) -> Verdict:
    host = attempt.host
    fault = throttle.host_fault(outcome)
    if fault and bans.is_suspect(step, host, attempt.work):
        return Verdict.AGAIN
    state = host_state_of(step, host)
    was_paused = state.paused_until > ended
    verdict = throttle.observe(
        state, outcome, context.settings, started=attempt.started, now=ended, export=attempt.export
    )
    save(step, context, host, state)
    if fault and state.banned_until and attempt.work.kind is not WorkKind.PROBE:
        bans.suspect(step, context, host, attempt.work)
    if verdict is Verdict.BANNED:
        bans.begin_ban(step, context, host, state, outcome.detail)
    elif verdict is Verdict.RECOVERED and not state.banned:
        bans.announce_return(step, context, host)
    elif verdict is Verdict.PAUSED and not was_paused:
        step.count(metrics.RATE_LIMITS, step.role)
        seconds = state.paused_until - ended
        step.after_commit(lambda: log.info("%s asks for a pause of %.0f s", host, seconds))
    return verdict


def _try_again(step: Step, context: HostsContext, host: str, job: Work, outcome: Outcome) -> None:
    if job.kind is WorkKind.PROBE or host_state_of(step, host).banned:
        return
    # A success clears the host's count, so a request that alone hangs keeps a count of its own.
    job.timeouts += 1
    timed_out = isinstance(outcome, Failure) and outcome.kind is Trouble.TIMEOUT
    if timed_out and job.timeouts < context.settings.timeouts_to_ban:
        queue.update(step, context, host, job)
    else:
        bans.await_probe(step, context, host, job, outcome.detail)


def _on_own_outcome(
    step: Step, context: HostsContext, attempt: Attempt, job: Work, outcome: Outcome, at: float
) -> bool:
    host, way = attempt.host, attempt.way
    if isinstance(outcome, Reply):
        bans.clear_suspect(step, host, job)
        if outcome.redirect:
            handlers.redirect(step, context, attempt, job, outcome.redirect)
            return False
        if attempt.excuses(outcome):
            job.excused = True
            queue.update(step, context, host, job)
        elif outcome.refused and way not in (Way.LISTING, Way.WITNESS):
            if not job.via:
                refusals.note_grant(step, host, attempt.grant)
            optional = pages.not_served(attempt.method, outcome.status)
            if way or not (optional or sources.said_offline(step, host)):
                refusals.refuse(step, context, host, job, outcome.detail)
                return False
    if way is None:
        _on_page(step, context, attempt, job, outcome, at)
    elif way is not Way.WITNESS and (status := inactive_status(outcome)):
        answers.send_head(step, host, job, status)
    elif attempt.read and attempt.is_for_read(outcome):
        return _on_read(step, context, host, job, attempt.read)
    elif isinstance(outcome, Failure) or outcome.status != 200:
        _on_no_answer(step, context, attempt, job, way, outcome)
    elif way is Way.EXPORT:
        return True
    else:
        _on_json(step, context, attempt, job, way, outcome.body)
    return False


def _on_page(
    step: Step, context: HostsContext, attempt: Attempt, job: Work, outcome: Outcome, at: float
) -> None:
    if isinstance(outcome, Failure):
        setback = setback_of(outcome, attempt.method, attempt.host)
        handlers.fail(step, context, attempt.host, job, setback.cause, setback.detail)
        return
    queue.remove(step, attempt.host, job)
    page = handlers.fetched(job, at)
    page.status, page.body, page.detail = outcome.status, outcome.body, outcome.detail
    handlers.deliver_page(step, context, page)


def _on_json(
    step: Step, context: HostsContext, attempt: Attempt, job: Work, way: Way, body: bytes
) -> None:
    try:
        answers.on_answer(step, context, attempt.host, job, way, body)
    except Unparsable as error:
        setback = failing(Cause.BAD_JSON, f"{attempt.method} at {attempt.host}: {error}")
        fallback.on_setback(step, context, attempt.host, job, way, setback)


def _on_no_answer(
    step: Step, context: HostsContext, attempt: Attempt, job: Work, way: Way, outcome: Outcome
) -> None:
    host, trouble = attempt.host, outcome.kind if isinstance(outcome, Failure) else None
    if trouble is Trouble.DISK and job.lane is Lane.EXPORTS:
        return  # ours, not the repo's: downloads pause, and the job keeps its place
    setback = setback_of(outcome, attempt.method, host)
    if setback.how is Manner.LACKING and isinstance(outcome, Reply) and not outcome.refused:
        note_lacks(step, context, host, [way])
    final = trouble in (Trouble.PRIVATE, Trouble.BAD_URL)
    if attempt.export and setback.fault is Fault.INCOMPLETE and not job.tried:
        # A second download costs less than ranges do, and one cut is most often chance.
        final = not bans.is_cut_again(step, context, host, job)
    fallback.on_setback(step, context, host, job, way, setback, final=final)


def _on_read(step: Step, context: HostsContext, host: str, job: Work, read: RangeRead) -> bool:
    if read.query is not None:
        return False
    if read.lacks or read.learnt_max_cids:
        note_lacks(step, context, host, read.lacks, read.learnt_max_cids)
    if read.setback:
        fallback.on_setback(step, context, host, job, Way.RANGES, read.setback)
    elif read.prefers_export:
        fallback.go_on(step, context, host, job, Way.EXPORT)
    elif job.kind is WorkKind.DESCRIBE:
        handlers.send_collections(step, host, job, read.collections)
    elif read.commit and job.kind is WorkKind.HEAD:
        answers.send_head(step, host, job, "active", read.commit.rev, cid_text(read.commit.cid))
    else:
        return True
    return False


def _status_label(status: int) -> str:
    if status == 429:
        return "rate-limited"
    return {2: "ok", 3: "redirect", 4: "client-error"}.get(status // 100, "server-error")
