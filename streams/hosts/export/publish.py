"""The end of an export job: its pages go out, or it is refused."""

from collections.abc import Sequence

from streams import metrics
from streams.atproto.errors import Fault
from streams.hosts.context import HostsContext
from streams.hosts.export.paging import ExportSpec, Report
from streams.hosts.jobs import handlers
from streams.hosts.model import queue
from streams.hosts.model.attempt import Attempt
from streams.hosts.model.queue import Work
from streams.messages import Cause
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step

_CAUSES = {Fault.BAD_SIGNATURE: Cause.SIGNATURE, Fault.INCOMPLETE: Cause.CUT}


def spec_for(job: Work, now: float) -> ExportSpec:
    return ExportSpec(did=job.name, job=job.id, key=job.key, filter=job.filter, now=now)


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
    if report and report.fault:
        detail = f"The export from {attempt.host} is refused. {report.detail}"
        dead_letter(step, job.name, report.fault, detail)
        cause = _CAUSES.get(report.fault, Cause.UNREADABLE)
        handlers.fail(step, context, attempt.host, job, cause, detail)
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
    return True
