"""The end of a job for records: its pages go out, or it is refused."""

from collections.abc import Sequence

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.atproto.errors import Fault
from streams.hosts.context import HostsContext
from streams.hosts.export.paging import ExportSpec, Report
from streams.hosts.jobs import bans, fallback
from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.methods import Way, refused_body
from streams.hosts.model.queue import WorkKind
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step


def spec_for(attempt: Attempt, now: float) -> ExportSpec:
    job, read = attempt.work, attempt.read
    order = ExportSpec(
        did=job.name, job=job.id, key=job.key, filter=job.filter, now=now, paths=job.paths
    )
    if read and read.commit:
        order.commit, order.size = cid_text(read.commit.cid), read.size
    return order


def send_pages(
    step: Step,
    context: HostsContext,
    attempt: Attempt,
    pages: Sequence[bytes],
    report: Report | None,
) -> bool:
    """Send verified pages, unless the job is gone. The `report` comes with the last ones."""
    job = queue.current(step, attempt.host, attempt.work)
    if job is None:
        return False
    queue.commit_soon_if_awaited(step, context, job)
    way = Way.EXPORT if attempt.export else Way.RANGES
    if report and report.fault:
        what = "The export" if attempt.export else "The range"
        setback = refused_body(
            report.fault, f"{what} from {attempt.host} is refused. {report.detail}"
        )
        fallback.on_setback(step, context, attempt.host, job, way, setback)
        return True
    for page in pages:
        step.send("snapshots", job.name, page)
    if report:
        for record in report.bad_records:
            dead_letter(step, job.name, record.fault, record.detail)
        if more := report.bad_record_count - len(report.bad_records):
            detail = f"{more:,} more records of this export cannot be read."
            dead_letter(step, job.name, Fault.BAD_RECORD, detail)
        queue.remove(step, attempt.host, job)
        step.count(metrics.JOBS, job.kind, "done")
        if job.kind is WorkKind.EXPORT:
            bans.forget_cut(step, attempt.host, job)
            step.count(metrics.BACKFILLS, "export" if attempt.export else "ranges")
    return True
