"""What a request's outcome means: first for its host, then for the work that it was made for."""

import logging
from typing import Any

from streams import metrics
from streams.atproto.errors import Fault
from streams.atproto.limits import MAX_COLLECTIONS
from streams.atproto.syntax import is_nsid, is_tid
from streams.hosts.context import HostsContext
from streams.hosts.crawl import pages
from streams.hosts.crawl.parse import Unparsable, is_cid_text, json_object
from streams.hosts.jobs import bans, handlers, refusals
from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.host_state import REVIEW, host_state_of, save
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Cause, Described, Head
from streams.net import throttle
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.throttle import Verdict
from streams.net.urls import xrpc
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step

log = logging.getLogger(__name__)

_REPO_ERRORS = {
    "RepoNotFound": "deleted",
    "RepoDeleted": "deleted",
    "RepoDeactivated": "deactivated",
    "RepoInactive": "deactivated",
    "RepoTakendown": "takendown",
    "RepoSuspended": "suspended",
}
_INACTIVE = (*_REPO_ERRORS.values(), "desynchronized", "throttled")
_BAD_BODIES = {
    Trouble.CUT: Fault.INCOMPLETE,
    Trouble.STALLED: Fault.INCOMPLETE,
    Trouble.TOO_LARGE: Fault.TOO_LARGE,
    Trouble.UNREADABLE: Fault.BAD_CAR,
}


def on_outcome(
    step: Step, context: HostsContext, attempt: Attempt, outcome: Outcome, ended: float
) -> bool:
    """Record the end of a request. True means a whole export that is still wanted: verify it.

    Work that is left in the queue is asked for again as soon as its host allows.
    """
    host = attempt.host
    label = outcome.kind.value if isinstance(outcome, Failure) else _status_label(outcome.status)
    step.count(metrics.REQUESTS, attempt.work.method, label)
    verdict = _update_throttle(step, context, attempt, outcome, ended)
    job = queue.current(step, host, attempt.work)
    if job is None or verdict in (Verdict.PAUSED, Verdict.BANNED):
        return False
    if verdict is Verdict.AGAIN:
        _try_again(step, context, host, job, outcome)
    elif job.kind is WorkKind.PROBE:
        bans.on_probe_answered(step, context, host, job)
    elif isinstance(outcome, Failure):
        _on_failure(step, context, host, job, outcome)
    else:
        bans.clear_suspect(step, host, job)
        if outcome.refused and not job.via:
            refusals.note_grant(step, host, attempt.grant)
        return _on_reply(step, context, host, job, outcome, ended)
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


def _on_failure(step: Step, context: HostsContext, host: str, job: Work, failure: Failure) -> None:
    if failure.kind is Trouble.DISK:
        return  # ours, not the repo's: downloads pause, and the job keeps its place
    fault = _BAD_BODIES.get(failure.kind)
    cause = Cause.OTHER if fault is None else Cause.UNREADABLE
    detail = f"{job.method} at {host}: {failure.detail}"
    if fault and job.kind is WorkKind.EXPORT:
        dead_letter(step, job.name, fault, detail)
        cause = Cause.CUT if fault is Fault.INCOMPLETE else cause
    handlers.fail(step, context, host, job, cause, detail)


def _on_reply(
    step: Step, context: HostsContext, host: str, job: Work, reply: Reply, at: float
) -> bool:
    if reply.redirect:
        handlers.redirect(step, context, host, job, reply.redirect)
    elif reply.refused and not pages.not_served(job.method, reply.status):
        refusals.refuse(step, context, host, job, reply.detail)
    elif job.kind is WorkKind.PAGE:
        queue.remove(step, host, job)
        page = handlers.fetched(job, at)
        page.status, page.body, page.detail = reply.status, reply.body, reply.detail
        handlers.deliver_page(step, context, page)
    elif reply.status in (400, 403, 404, 410) and reply.error in _REPO_ERRORS:
        _send_head(step, host, job, _REPO_ERRORS[reply.error])
    elif reply.status != 200:
        handlers.fail(
            step, context, host, job, Cause.OTHER, f"{job.method} at {host}: {reply.detail}"
        )
    elif job.kind is WorkKind.EXPORT:
        return True
    else:
        try:
            _on_answer(step, context, host, job, json_object(reply.body))
        except Unparsable as error:
            handlers.fail(
                step, context, host, job, Cause.BAD_JSON, f"{job.method} at {host}: {error}"
            )
    return False


def _on_answer(
    step: Step, context: HostsContext, host: str, job: Work, answer: dict[str, Any]
) -> None:
    if answer.get("did", job.name) != job.name:
        raise Unparsable("the answer is about another repo")
    if job.kind is WorkKind.DESCRIBE:
        _send_collections(step, host, job, answer.get("collections"))
    elif job.known_active:
        rev, commit = answer.get("rev", ""), answer.get("cid", "")
        if not (is_tid(rev) and is_cid_text(commit)):
            raise Unparsable("the answer has no valid rev and cid")
        _send_head(step, host, job, "active", rev, commit)
    elif answer.get("active") is True:
        job.known_active, job.timeouts, job.hops = True, 0, 0
        job.url = xrpc(host, "com.atproto.sync.getLatestCommit", did=job.name)
        queue.update(step, context, host, job)
    elif answer.get("active") is False:
        status = answer.get("status", "")
        _send_head(step, host, job, status if status in _INACTIVE else "deactivated")
    else:
        raise Unparsable("the answer does not say whether the repo is active")


def _send_collections(step: Step, host: str, job: Work, collections: object) -> None:
    if not isinstance(collections, list):
        raise Unparsable("the answer has no list of collections")
    if len(collections) > MAX_COLLECTIONS:
        raise Unparsable(f"the answer has over {MAX_COLLECTIONS:,} collections")
    described = Described(did=job.name, job=job.id, collections=list(filter(is_nsid, collections)))
    queue.remove(step, host, job)
    step.send("signals", job.name, described.encode())
    step.count(metrics.JOBS, job.kind, "done")


def _send_head(
    step: Step, host: str, job: Work, status: str, rev: str = "", commit: str = ""
) -> None:
    head = Head(did=job.name, job=job.id, status=status, rev=rev, commit=commit)
    queue.remove(step, host, job)
    step.send("heads", job.name, head.encode())
    step.count(metrics.JOBS, job.kind, "done" if status == "active" else "inactive")


def _status_label(status: int) -> str:
    if status == 429:
        return "rate-limited"
    return {2: "ok", 3: "redirect", 4: "client-error"}.get(status // 100, "server-error")
