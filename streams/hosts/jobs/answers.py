"""What a host's 200 about a repo comes to: a `Described`, a `Head`, or a further question."""

from typing import Any

from streams import metrics
from streams.atproto.limits import MAX_COLLECTIONS
from streams.atproto.syntax import is_nsid, is_tid
from streams.hosts.context import HostsContext
from streams.hosts.crawl.parse import Unparsable, is_cid_text, json_object
from streams.hosts.jobs import fallback, handlers
from streams.hosts.model import queue
from streams.hosts.model.host_state import host_state_of
from streams.hosts.model.methods import INACTIVE, Way
from streams.hosts.model.queue import Work, WorkKind
from streams.messages import Head
from streams.runtime.api.step import Step


def on_answer(
    step: Step, context: HostsContext, host: str, job: Work, way: Way, body: bytes
) -> None:
    """Raises `Unparsable`, having changed nothing, if the body is not the answer that was due."""
    if way is Way.LISTING:
        fallback.on_listing(step, context, host, job, body)
        return
    answer = json_object(body)
    if way is Way.WITNESS:
        fallback.end(step, context, host, job, disowned=is_tid(answer.get("rev")))
    elif answer.get("did", job.name) != job.name:
        raise Unparsable("the answer is about another repo")
    elif way is Way.STATUS:
        _on_status(step, context, host, job, answer)
    elif way is Way.LATEST_COMMIT:
        rev, commit = answer.get("rev", ""), answer.get("cid", "")
        if not (is_tid(rev) and is_cid_text(commit)):
            raise Unparsable("the answer has no valid rev and cid")
        send_head(step, host, job, "active", rev, commit)
    elif job.kind is WorkKind.DESCRIBE:
        _on_described(step, context, host, job, _collections(answer))
    else:
        fallback.end(step, context, host, job)  # the host knows the repo, and cannot serve it


def send_head(
    step: Step, host: str, job: Work, status: str, rev: str = "", commit: str = ""
) -> None:
    head = Head(did=job.name, job=job.id, status=status, rev=rev, commit=commit)
    queue.remove(step, host, job)
    step.send("heads", job.name, head.encode())
    step.count(metrics.JOBS, job.kind, "done" if status == "active" else "inactive")


def _on_described(
    step: Step, context: HostsContext, host: str, job: Work, collections: list[str]
) -> None:
    if collections or Way.RANGES in job.tried:
        handlers.send_collections(step, host, job, collections)
    else:  # few repos are empty, and a server that keeps no such list says that all are
        job.said_empty = True
        fallback.go_on(step, context, host, job, Way.RANGES)


def _on_status(
    step: Step, context: HostsContext, host: str, job: Work, answer: dict[str, Any]
) -> None:
    if answer.get("active") is False:
        status, rev = answer.get("status", ""), answer.get("rev", "")
        # A relay's rev shows that it knew the account, which `RepoNotFound` does not.
        rev = rev if job.status_only and is_tid(rev) else ""
        send_head(step, host, job, status if status in INACTIVE else "deactivated", rev)
    elif answer.get("active") is not True:
        raise Unparsable("the answer does not say whether the repo is active")
    elif job.status_only:
        send_head(step, host, job, "active")
    elif job.kind is WorkKind.HEAD and Way.LATEST_COMMIT not in job.tried:
        job.known_active = True
        lacks = host_state_of(step, host).lacking(step.now)
        direct = Way.LATEST_COMMIT not in lacks or Way.RANGES in job.tried
        fallback.go_on(step, context, host, job, Way.LATEST_COMMIT if direct else Way.RANGES)
    else:
        fallback.end(step, context, host, job)


def _collections(answer: dict[str, Any]) -> list[str]:
    collections = answer.get("collections")
    if not isinstance(collections, list):
        raise Unparsable("the answer has no list of collections")
    if len(collections) > MAX_COLLECTIONS:
        raise Unparsable(f"the answer has over {MAX_COLLECTIONS:,} collections")
    return list(filter(is_nsid, collections))
